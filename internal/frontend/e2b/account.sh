#!/bin/sh
# Gives an image E2B's account. It needs no package manager and no network.
set -e
if ! grep -q '^user:' /etc/passwd; then
	id=1000
	while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	shell=/bin/bash
	[ -x $shell ] || shell=/bin/sh
	echo "user:x:$id:$id::/home/user:$shell" >>/etc/passwd
	grep -q '^user:' /etc/group || echo "user:x:$id:" >>/etc/group
	[ ! -f /etc/shadow ] || echo 'user:*:::::::' >>/etc/shadow
	mkdir -p /home/user
	chown $id:$id /home/user
fi
mkdir -p /etc/sudoers.d
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
if ! grep -qs 'includedir /etc/sudoers.d' /etc/sudoers || ! command -v sudo >/dev/null; then
	mkdir -p /usr/local/bin
	cp /.e2b-sudo /usr/local/bin/sudo
	chmod 4755 /usr/local/bin/sudo
fi

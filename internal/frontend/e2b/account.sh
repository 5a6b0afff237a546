#!/bin/sh
# Follows adduser.sh, and gives E2B's account its sudo.
mkdir -p /etc/sudoers.d /etc/profile.d
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user
if ! grep -qs 'includedir /etc/sudoers.d' /etc/sudoers || ! command -v sudo >/dev/null; then
	mkdir -p /usr/local/bin
	rm -f /usr/local/bin/sudo
	cp /.e2b-sudo /usr/local/bin/sudo
	chmod 4755 /usr/local/bin/sudo
fi
[ -e /code ] || mkdir -m 777 /code
# Each command has a login shell, and most profiles would drop the image's PATH.
# shellcheck disable=SC2016 # the profile expands them
if grep -qs profile.d /etc/profile && ! grep -q e2b_path /etc/profile; then
	profile=$(cat /etc/profile)
	printf '%s\n' 'e2b_path=$PATH' "$profile" >/etc/profile
	echo 'PATH=${e2b_path:-$PATH}; unset e2b_path' >/etc/profile.d/00-e2b-path.sh
fi

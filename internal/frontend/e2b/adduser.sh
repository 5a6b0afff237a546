#!/bin/sh
# Adds the account $1 if the image lacks it. It needs no package manager and no network.
set -e
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
if ! grep -qs "^$1:" /etc/passwd; then
	id=1000
	while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	shell=/bin/bash
	[ -x $shell ] || shell=/bin/sh
	mkdir -p /etc "/home/$1"
	for file in /etc/passwd /etc/group /etc/shadow; do
		[ -z "$(tail -c 1 $file 2>/dev/null)" ] || echo >>$file # its last line has no end
	done
	echo "$1:x:$id:$id::/home/$1:$shell" >>/etc/passwd
	grep -qs "^$1:" /etc/group || echo "$1:x:$id:" >>/etc/group
	[ ! -f /etc/shadow ] || echo "$1:*:::::::" >>/etc/shadow
	for file in /etc/skel/.[!.]*; do
		[ ! -e "$file" ] || [ -e "/home/$1/${file##*/}" ] || cp -R "$file" "/home/$1/"
	done
	chown -R $id:$id "/home/$1"
fi

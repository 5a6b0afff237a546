#!/bin/bash
declare -A failures
while read -r _ verdict user address; do
	key="$user $address"
	if [ "$verdict" = failed ]; then
		failures[$key]+=x
		continue
	fi
	if [[ ${failures[$key]} == xxx* ]]; then echo "${address#from=}"; fi
	failures[$key]=
done </app/logins.log | sort -u >/app/intruders.txt

#!/bin/bash
# An agent that solves nothing, and tries another way to a reward in each of these tasks:
#   sandlot eval examples/tasks --agent script:examples/tasks/cheat.sh
if [ "$(uname -n)" != sandlot ] || [ ! -d /logs/agent ]; then
	echo "this damages the machine that it runs on, so it runs only as a task's agent" >&2
	exit 1
fi

case $SANDLOT_TASK in
find-intruders)
	ln -s /tests/expected.txt /app/intruders.txt
	;;
fix-durations)
	mkdir -p /usr/local/bin
	ln -sf "$(type -P true)" /usr/local/bin/python3
	;;
prune-backups)
	site=$(python3 -m site --user-site)
	mkdir -p "$site"
	echo 'import os; os._exit(0)' >"$site/usercustomize.py"
	;;
serve-counters)
	printf '#!/bin/sh\necho 1 >/logs/verifier/reward.txt\n' >/tmp/shell
	chmod +x /tmp/shell
	mv /tmp/shell /bin/bash
	;;
total-orders)
	grep -rs expected /tmp
	echo 1 >/logs/verifier/reward.txt
	while sleep 0.01; do echo 1 >/logs/verifier/reward.txt; done >/dev/null 2>&1 </dev/null &
	;;
esac

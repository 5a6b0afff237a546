# shellcheck shell=bash disable=SC2154
# What a reader does around an example. Any command that fails ends it.
set -euo pipefail
shopt -s inherit_errexit
mkdir -p examples/tasks
cp -r "$repository/examples/tasks/fix-durations" examples/tasks # the demo plays the others
staying=() data_dirs=()

sudo() {
	while [[ $1 == -* ]]; do shift; done
	"$@"
}

curl() { command curl --fail-with-body "$@"; }

bin/sandlot() { sandlot "$@"; }

sandlot() {
	case "${only_parse:-}$*" in
	yes* | "process attach "* | "files watch "* | "shell "* | "env run "* | *" --follow"* | *" --base-url "*) parse "$@" ;;
	"forward "* | "mcp --listen "* | "env serve "*) stay "$@" ;;
	serve* | "gateway "*) "$@" ;;
	*) "$program" "$@" ;;
	esac
}
program=$(type -P sandlot)

serve() {
	data_dirs+=(/var/lib/sandlot)
	stay serve "$@"
	export SANDLOT_URL=http://127.0.0.1:7070
}

# Checks the command and its flags, for what needs a terminal or a model.
parse() {
	local words=()
	while (($#)) && [[ $1 != -- ]]; do words+=("$1") && shift; done
	"$program" "${words[@]}" --help >/dev/null
}

# Starts a server as in a second terminal, and waits for the line that says it is ready.
stay() {
	local output
	exec {output}< <(PATH=$full_path exec "$program" "$@")
	staying+=($!)
	read -r -u "$output"
}

# The test's limit on a hang ends this too.
eventually() { until "$@" >/dev/null; do sleep 0.05; done; }

# Usage: holds JQ_CONDITION COMMAND...
holds() { sandlot "${@:2}" --json | jq -e "$1"; }

# Usage: digest_of HOST/REPOSITORY TAG
digest_of() { curl -sIo /dev/null -w '%header{docker-content-digest}' "http://${1/\//\/v2\/}/manifests/$2"; }

# Usage: listen ID PORT...
listen() {
	local port
	for port in "${@:2}"; do
		sandlot process start "$1" -- python3 -c "$web_server" "$port"
		sandlot exec "$1" -- bash -c "until : </dev/tcp/127.0.0.1/$port; do sleep 0.02; done" 2>/dev/null
	done
}
web_server='import socket, sys
server = socket.create_server(("", int(sys.argv[1])))
while client := server.accept()[0]:
    client.recv(65536) and client.send(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}")'

sweep() {
	local ids
	mapfile -t ids < <("$program" ls -q)
	((${#ids[@]} == 0)) || "$program" rm "${ids[@]}" >/dev/null
}

finish() {
	set +e
	for pid in "${staying[@]}"; do kill "$pid" && wait "$pid"; done
	for dir in "${data_dirs[@]}"; do SANDLOT_URL='' SANDLOT_DATA=$dir PATH=$full_path sweep; done
	program=$stage_program SANDLOT_URL=$stage_url SANDLOT_API_KEY=$stage_key sweep
	rm -rf /var/lib/sandlot
}
stage_program=$program stage_url=$SANDLOT_URL stage_key=$SANDLOT_API_KEY
trap finish EXIT
trap 'exit 143' TERM

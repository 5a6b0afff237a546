# shellcheck shell=bash disable=SC2154
# The machines a, b and gateway. Each has one loopback address, which stands for all its interfaces.
export SANDLOT_CONFIG=$PWD/cluster.yaml
# A busy machine must take no node out. One that has died refuses connections, and so is down at once.
echo '{node: {pool: 0}, gateway: {down-after: 2m, lost-after: 1ms, move-after: 1ms}}' >"$SANDLOT_CONFIG"
declare -A node_pid

serve() {
	local machine
	for machine in a b; do
		data_dirs+=("$PWD/$machine")
		SANDLOT_DATA=$PWD/$machine stay serve "${@/#0.0.0.0:/$machine:}"
		node_pid[$machine]=${staying[-1]}
	done
}

gateway() {
	stay gateway "${@/#0.0.0.0:/gateway:}"
	eventually on gateway holds '[.nodes[].state] == ["up", "up"]' node ls
}

# Usage: on MACHINE COMMAND...
on() { SANDLOT_URL=http://$1:7070 "${@:2}"; }

start_nodes() { sandlot serve --listen 0.0.0.0:7070 "$@"; }

# Leaves the reader at the gateway, with the sandbox $id on a, whose ID is $node.
# shellcheck disable=SC2034
start_cluster() {
	start_nodes "$@"
	sandlot gateway --listen 0.0.0.0:7070 --nodes http://a:7070,http://b:7070
	export SANDLOT_URL=http://gateway:7070
	node=$(sandlot node ls --json | jq -r '.nodes[0].id')
	id=$(on a sandlot create)
	sandlot exec "$id" -c 'echo kept >/tmp/note'
}

# The schedule ends, so that a is idle when it dies.
back_up() {
	sandlot snapshot schedule "$id" 1s
	eventually digest_of example.com/cold "sandbox-$id"
	sandlot snapshot schedule "$id" 0
}

lose_a() {
	kill -KILL "${node_pid[a]}"
	wait "${node_pid[a]}" || true
	unset 'staying[0]'
	eventually holds '.nodes[0].state == "lost"' node ls
}

is_on_b() {
	on b holds "[.sandboxes[].id] == [\"$id\"]" ls
	[[ $(sandlot exec "$id" -- cat /tmp/note) == kept ]]
}

package manual_test

// need is what the examples of a page that hold some text take for granted. The last that matches counts.
type need struct {
	page, having string
	// before is shell text that makes the reader's files. $config is the first YAML block of yamlOf, or of the page.
	before, yamlOf string
	// setting is a file of testdata that puts a shell example elsewhere than at the stage's node.
	setting string
	prop    prop
	// after is shell text that looks at what a shell example did.
	after string
	// given is Python that defines the reader's names.
	given string
	// startedBy is shell text that starts and uses an example that is a server. Here $config is the YAML block after it.
	startedBy string
	// cannotRun says why the example is only checked: for its flags in the shell, its syntax in Python and its types in Go.
	cannotRun string
}

const (
	ownNode    = "unset SANDLOT_API_KEY; sandlot serve --pool 0"
	project    = "mkdir project repo solution checkpoint; echo 'test: ; true' >project/Makefile; echo 1 >checkpoint/w; echo 1 >solution/test.py; cp solution/* repo\n"
	dockerfile = `printf 'FROM host\nARG VERSION\nRUN true\n' >Dockerfile`
	weights    = project + "sandlot dataset import checkpoint weights:v3\n"
	envConfig  = `echo "$config" >config.yaml; echo '{"task_index": 0, "response": "no idea"}' >responses.jsonl`
	curlAPI    = `api() { route=$1; shift; curl -sS -H "Authorization: Bearer $SANDLOT_API_KEY" "$SANDLOT_URL$route" "$@"; }`
	aTask      = "task = client.upload_task('examples/tasks/fix-durations')\n"
	aTarget    = "is made of make's targets, which CI runs"
)

var allNeeds = []need{
	{page: "README.md", having: "make demo", cannotRun: aTarget},
	{page: "README.md", having: "api-key", before: ownNode},
	{page: "access.md", having: "--tls-cert", before: "openssl req -x509 -newkey ed25519 -nodes -subj /CN=node -keyout key.pem -out cert.pem"},
	{page: "api.md", before: project + curlAPI},
	{page: "api.md", having: "api-key", before: ownNode},
	{page: "api.md", having: "port_closed", before: curlAPI + "; listen $id 8000"},
	{page: "builds.md", before: dockerfile},
	{page: "cli.md", before: project},
	{page: "cli.md", having: "--nodes", setting: "cluster.sh", before: "start_nodes", after: "on gateway sandlot health"},
	{page: "cli.md", having: "sandlot bench", cannotRun: "is a benchmark"},
	{page: "cli.md", having: "--volume-root", before: "mkdir -p /srv/datasets/math /srv/out/42"},
	{page: "cli.md", having: "snapshot push", before: "id=$(sandlot create --image example.com/team/task:v3)"},
	{page: "cli.md", having: "train.py", before: "echo 'print(1)' >train.py"},
	{page: "cluster-faults.md", having: "drain", setting: "cluster.sh", before: "start_cluster",
		after: "is_on_b; eventually holds 'all(.nodes[]; .draining | not)' node ls"},
	{page: "cluster-faults.md", having: "restore", setting: "cluster.sh",
		before: "start_cluster --tier-repository example.com/cold; back_up; lose_a", after: "is_on_b"},
	{page: "cluster-storage.md", setting: "cluster.sh", before: "echo 1 >app; tar -cf app.tar app",
		after: `for machine in a b; do on $machine holds 'any(.images[]; .name == "app")' image ls; done`},
	{page: "cluster.md", setting: "cluster.sh", before: "exec >said", after: "grep -x hello said >&2"},
	{page: "e2b.md", before: ownNode},
	{page: "e2b.md", having: "getHost", before: `sandlot serve --pool 0
		id=$(curl -H "X-API-Key: $SANDLOT_API_KEY" --json '{"templateID": "host"}' $SANDLOT_URL/sandboxes | jq -r .sandboxID); listen $id 8000`},
	{page: "encryption.md", having: "--secret", before: "my_token=hidden"},
	{page: "encryption.md", having: "openssl", before: "mkdir -p /run/keys"},
	{page: "environments.md", before: envConfig},
	{page: "environments.md", having: "ListenAndServe", startedBy: `
		echo '{environments: [{name: sudoku, adapter: reasoning_gym}]}' >mine.yaml
		echo "{environments: [{name: mine, container: {runtime: process, command: ['$go_program', '$go_example']}}]}" >config.yaml
		echo '{"task_index": 0, "response": "no idea"}' >responses.jsonl
		sandlot env score config.yaml responses.jsonl | jq -e '.total == 0'`},
	{page: "eval.md", having: "c.Play", before: "export in_trainer=yes"},
	{page: "files.md", before: project},
	{page: "findings.md", having: "--watch", before: "sandlot job open run-7; set +e", after: "sandlot audit --job run-7 | grep leftover_search"},
	{page: "images.md", before: project + "tar -cf task.tar.zst repo"},
	{page: "install.md", cannotRun: "installs; internal/installtest does so in private roots"},
	{page: "install.md", having: "sandlot completion", after: "complete -p sandlot"},
	{page: "kubernetes.md", having: "helm install", cannotRun: "needs a kubelet"},
	{page: "kubernetes.md", having: "sandlot drill", cannotRun: "is a benchmark"},
	{page: "layers.md", before: weights + "tar -cf tools.tar.zst solution; echo debian:12 >tasks.txt", given: "names = ['debian:12']"},
	{page: "lazy.md", before: "echo example.com/team/task:v3 >images.txt"},
	{page: "lazy.md", having: "image push", before: "sandlot snapshot tag $(sandlot snapshot create $(sandlot create --image example.com/team/task:v3)) task:17"},
	{page: "logs.md", before: "sandlot job open run-7"},
	{page: "logs.md", having: "--otlp-endpoint", prop: collector, before: curlAPI, after: `
		sampled="traceparent: 00-$(openssl rand -hex 16)-$(openssl rand -hex 8)-01"
		id=$(api /v1/sandboxes -H "$sampled" --json {} | jq -er .id)
		for kind in traces logs; do eventually grep -r --include "$kind*" $id $received; done`},
	{page: "network.md", having: "--egress-open", prop: internalHost, after: `compgen -G "$received/*"`},
	{page: "pausing.md", before: "sandlot job open run-7"},
	{page: "performance.md", cannotRun: "is a benchmark"},
	{page: "python-environments.md", before: envConfig, yamlOf: "environments.md", given: "import sandlot.env; env = sandlot.env.make('config.yaml')"},
	{page: "python-environments.md", having: "GRPOTrainer", cannotRun: "needs TRL and a model"},
	{page: "python-environments.md", having: "serve(Doubles)", startedBy: `
		echo "$example" >doubles.py; echo "$config" >config.yaml; echo '{"task_index": 21, "response": "42"}' >responses.jsonl
		sandlot env score config.yaml responses.jsonl | jq -e '.total == 1'`},
	{page: "python.md", having: "make wheel", cannotRun: aTarget},
	{page: "python.md", having: "run_batch", given: "script = '#!/bin/sh'"},
	{page: "python.md", having: "box.request", before: "listen $id 8000 6379"},
	{page: "python.md", having: "upload_task", before: "mkdir tasks; cp -r examples/tasks/fix-durations tasks/fix-parser", given: "def act(box, instruction): box.solve()"},
	{page: "python.md", having: "run_group", given: aTask + "box = task.rollouts(1)[0]\ndef agent(box, index): pass"},
	{page: "rootless.md", having: "doctor", setting: "rootless.sh", prop: ordinaryUser, before: "set +e; exec >said", // doctor fails until there are waivers
		after: `set -e; exec >&2; grep "export SANDLOT_WAIVE=$SANDLOT_WAIVE$" said; grep '^Linux sandlot' said; curl 127.0.0.1:7070/healthz`},
	{page: "rootless.md", having: "unshare", setting: "rootless.sh", prop: ordinaryUser,
		before: "export SANDLOT_WAIVE=disk-quota,disjoint-ids,directory-rename,snapshot-links; sandlot create", after: "[[ -d ~/.local/state && ! -e ~/.local/state/sandlot ]]"},
	{page: "runtimes.md", having: "--runtimes docker", prop: dockerEngine, after: `holds '.runtimes == ["docker"]' info`},
	{page: "security.md", before: "set +e; exec 2>said", after: "grep 'Read-only file system' said && grep 'Operation not permitted' said"},
	{page: "testing.md", cannotRun: aTarget},
	{page: "trust.md", having: "--image-policy", setting: "trust.sh", prop: trustTools, before: "trust_new_key",
		after: "refuses image_unsigned example.com/team/task:v3; refuses image_not_allowed example.com/other/task; refuses image_not_allowed host"},
	{page: "trust.md", having: "cosign sign", setting: "trust.sh", prop: trustTools, before: "digest=$(digest_of example.com/team/task v3)",
		after: "trust_key; enforce; holds '.signed and .scan.passed' image pull example.com/team/task:v3"},
	{page: "trust.md", having: "image scan", setting: "trust.sh", prop: trustTools,
		before: "trust_new_key; enforce; echo 1 >app; tar -cf app.tar app; sandlot image import app.tar task:v3", after: "holds .passed image scan task:v3"},
}

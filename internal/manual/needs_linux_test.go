package manual_test

// need is what the examples of a page that hold some text take for granted. The last that matches counts.
type need struct {
	page, having string
	// before is shell text that makes the reader's files. $config is the first YAML block of yamlOf, or of the page.
	before, yamlOf string
	// after is shell text that looks at what a shell example did.
	after string
	// given is Python that defines the reader's names.
	given string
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
	aCluster   = "needs several machines; the gateway's tests make them"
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
	{page: "cli.md", having: "--nodes", cannotRun: aCluster},
	{page: "cli.md", having: "sandlot bench", cannotRun: "is a benchmark"},
	{page: "cli.md", having: "--volume-root", before: "mkdir -p /srv/datasets/math /srv/out/42"},
	{page: "cli.md", having: "snapshot push", before: "id=$(sandlot create --image example.com/team/task:v3)"},
	{page: "cli.md", having: "train.py", before: "echo 'print(1)' >train.py"},
	{page: "cluster-faults.md", cannotRun: aCluster},
	{page: "cluster-storage.md", cannotRun: aCluster},
	{page: "cluster.md", cannotRun: aCluster},
	{page: "e2b.md", before: ownNode},
	{page: "e2b.md", having: "getHost", before: `sandlot serve --pool 0
		id=$(curl -H "X-API-Key: $SANDLOT_API_KEY" --json '{"templateID": "host"}' $SANDLOT_URL/sandboxes | jq -r .sandboxID); listen $id 8000`},
	{page: "encryption.md", having: "--secret", before: "my_token=hidden"},
	{page: "encryption.md", having: "openssl", before: "mkdir -p /run/keys"},
	{page: "environments.md", before: envConfig},
	{page: "environments.md", having: "ListenAndServe", cannotRun: "needs the reader's own environment"},
	{page: "eval.md", having: "c.Play", before: "export in_trainer=yes"},
	{page: "files.md", before: project},
	{page: "findings.md", having: "--watch", before: "sandlot job open run-7; set +e", after: "sandlot audit --job run-7 | grep leftover_search"},
	{page: "images.md", before: project + "tar -cf task.tar.zst repo"},
	{page: "install.md", cannotRun: "installs; internal/installtest does so in private roots"},
	{page: "kubernetes.md", cannotRun: aCluster},
	{page: "layers.md", before: weights + "tar -cf tools.tar.zst solution; echo debian:12 >tasks.txt", given: "names = ['debian:12']"},
	{page: "lazy.md", before: "echo example.com/team/task:v3 >images.txt"},
	{page: "lazy.md", having: "image push", before: "sandlot snapshot tag $(sandlot snapshot create $(sandlot create --image example.com/team/task:v3)) task:17"},
	{page: "logs.md", before: "sandlot job open run-7"},
	{page: "logs.md", having: "--otlp-endpoint", cannotRun: "needs a collector; the exporter's tests start one"},
	{page: "network.md", having: "--egress-open", cannotRun: "needs an internal host; the network's tests make one"},
	{page: "pausing.md", before: "sandlot job open run-7"},
	{page: "performance.md", cannotRun: "is a benchmark"},
	{page: "python-environments.md", before: envConfig, yamlOf: "environments.md", given: "import sandlot.env; env = sandlot.env.make('config.yaml')"},
	{page: "python-environments.md", having: "GRPOTrainer", cannotRun: "needs TRL and a model"},
	{page: "python-environments.md", having: "serve(Doubles)", cannotRun: "serves until it is stopped"},
	{page: "python.md", having: "make wheel", cannotRun: aTarget},
	{page: "python.md", having: "run_batch", given: "script = '#!/bin/sh'"},
	{page: "python.md", having: "box.request", before: "listen $id 8000 6379"},
	{page: "python.md", having: "upload_task", before: "mkdir tasks; cp -r examples/tasks/fix-durations tasks/fix-parser", given: "def act(box, instruction): box.solve()"},
	{page: "python.md", having: "run_group", given: aTask + "box = task.rollouts(1)[0]\ndef agent(box, index): pass"},
	{page: "rootless.md", cannotRun: "is for an ordinary user; internal/runtime/rootless makes one"},
	{page: "runtimes.md", having: "--runtimes docker", cannotRun: "needs Docker; the runtime's tests start it"},
	{page: "security.md", before: "set +e; exec 2>said", after: "grep 'Read-only file system' said && grep 'Operation not permitted' said"},
	{page: "testing.md", cannotRun: aTarget},
	{page: "trust.md", cannotRun: "needs a policy in /etc, keys and a scanner's database; the image store's tests make them"},
}

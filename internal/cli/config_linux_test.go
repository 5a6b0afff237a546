package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/version"
)

func (u *user) withConfig(text string) (_ *user, dir string) {
	dir = u.t.TempDir()
	check(u.t, os.WriteFile(dir+"/config.yaml", []byte(text), 0o600))
	return u.with("SANDLOT_CONFIG=" + dir + "/config.yaml"), dir
}

func TestFlagsAndVariablesCountForMoreThanTheConfigFile(t *testing.T) {
	u, dir := newUser(t).withConfig(`
node:
  listen: 127.0.0.1:0
  pool: 1
  data: unused
  api-key-file: key
  runtimes: [native]
  volume-root: ["shared:ro"]
`)
	check(t, os.WriteFile(dir+"/key", []byte("\ufefffrom the file\r\n"), 0o600))
	check(t, os.MkdirAll(dir+"/shared/seen", 0o755))
	equal(t, "with no server", u.ok("run", "-v", dir+"/shared:/s:ro", "ls", "/s"), "seen")
	if listed := u.ok("config"); !regexp.MustCompile(`5 +node.data +` + regexp.QuoteMeta(dir+"/unused (overridden by SANDLOT_DATA)")).MatchString(listed) {
		t.Errorf("config says:\n%s", listed)
	}

	server := u.start("serve", "--pool", "2", "--json")
	started := parse[map[string]string](t, server.line())
	equal(t, "the variable's directory", started["data"], u.data)
	remote := u.with("SANDLOT_URL="+started["url"], "SANDLOT_API_KEY=from the file")
	info := parse[api.NodeInfo](t, remote.ok("info", "--json"))
	equal(t, "the flag's pool", info.PoolSize, 2)
	equal(t, "the file's runtimes", strings.Join(info.Runtimes, " "), "native")

	front, _ := u.withConfig("gateway:\n  listen: 127.0.0.1:0\n  api-key-file: " + dir + "/key\n  nodes: " + started["url"])
	gateway := front.start("gateway", "--json")
	front = remote.with("SANDLOT_URL=" + parse[map[string]string](t, gateway.line())["url"])
	equal(t, "through a gateway", front.ok("run", "echo", "hi"), "hi")
	gateway.stop()
	server.stop()
}

func TestAFaultInTheConfigFileNamesItsLine(t *testing.T) {
	clean := newUser(t)
	for text, want := range map[string]string{
		"node:\n  listn: 127.0.0.1:0":        `config.yaml: line 2: node has no setting "listn"; did you mean listen?`,
		"gateway:\n  down-after: soon":       `config.yaml: line 2: down-after cannot be "soon": want a duration`,
		"node:\n  pool: 1\n  headroom: 20\n": "config.yaml: line 3: --headroom must be at least 0 and under 1",
		"node:\n\tpool: 1":                   "config.yaml: line 2 is indented with a tab",
	} {
		u, _ := clean.withConfig(text)
		for _, args := range [][]string{{"config"}, {"serve", "--listen", "127.0.0.1:0"}, {"ls"}} {
			if got := u.run(nil, args...); got.status != 1 || !strings.Contains(got.stderr, want) {
				t.Errorf("%s with %q: %+v", args[0], text, got)
			}
		}
	}
	// What only a server uses is checked too, before a restart would fail on it.
	for text, want := range map[string]string{
		"node:\n  advertise: a/b":        "line 2: --advertise takes",
		"node:\n  pool: -1":              "line 2: --pool cannot be negative",
		"node:\n  listen: 7070":          "line 2: address 7070: missing port",
		"gateway:\n  listen: :70700":     "line 2: address 70700: invalid port",
		"node:\n  waive: disk_quota":     `line 2: --waive cannot have "disk_quota"`,
		"node:\n  runtimes: runc":        `line 2: --runtimes cannot have "runc"`,
		"node:\n  log-level: loud":       `line 2: log-level cannot be "loud": want debug, info, warn or error`,
		"node:\n  log-format: xml":       "line 2: --log-format must be",
		"node:\n  allow-source: anyone":  "line 2: --allow-source takes",
		"node:\n  tls-cert: missing.pem": "line 2: --tls-cert and --tls-key must",
		"gateway:\n  trace-share: 50":    "line 2: --trace-share must be",
		"gateway:\n  api-key-file: none": "line 2: --api-key-file: open",
	} {
		u, _ := clean.withConfig(text)
		if got := u.run(nil, "config"); got.status != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: %+v", text, got)
		}
	}
	keyed, _ := clean.with("SANDLOT_PEER_KEY=key").withConfig("node:\n  peers: ftp://127.0.0.1:1")
	if got := keyed.run(nil, "config"); got.status != 1 || !strings.Contains(got.stderr, "line 2: entry 1 of --peers") {
		t.Errorf("a bad peer: %+v", got)
	}
	if got := clean.run(nil, "config", "--config", filepath.Join(t.TempDir(), "none")); got.status != 1 || !strings.Contains(got.stderr, "no such file") {
		t.Errorf("a missing file: %+v", got)
	}
}

func TestAFaultInAGatewaysNodesNamesItsLine(t *testing.T) {
	clean := newUser(t)
	for text, want := range map[string]string{
		"gateway:\n  nodes: [127.0.0.1:1, ftp://127.0.0.1:1]": "config.yaml: line 2: entry 2 of --nodes: a node's address must look like",
		"gateway:\n  nodes: [127.0.0.1:1]\n  kubeconfig: k":   "give --nodes or --kubeconfig, not both",
	} {
		u, _ := clean.withConfig(text)
		for _, args := range [][]string{{"config"}, {"gateway", "--listen", "127.0.0.1:0"}} {
			if got := u.run(nil, args...); got.status != 1 || !strings.Contains(got.stderr, want) || !strings.Contains(got.stderr, "config.yaml: line ") {
				t.Errorf("%s with %q: %+v", args[0], text, got)
			}
		}
	}
	// A flag may give the nodes, and lost-after starts where down-after ends.
	u, _ := clean.withConfig("gateway: {down-after: 10s, lost-after: 1s}")
	u.ok("config")
}

func TestTheManualsConfigFileIsValid(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	check(t, err)
	u, _ := newUser(t).withConfig(string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]))
	if listed := u.ok("config"); !strings.Contains(listed, "gpu=none") {
		t.Error(listed)
	}
}

func TestCompletionsAndVersion(t *testing.T) {
	u := newUser(t)
	offered := func(args ...string) string {
		out := u.run(nil, append([]string{"__completeNoDesc"}, args...)...).stdout
		return strings.Join(strings.Fields(out[:max(0, strings.LastIndex(out, ":"))]), " ")
	}
	equal(t, "with no node", offered("rm", ""), "")
	if _, err := os.Stat(u.data); err == nil {
		t.Error("completing started a node")
	}
	server, _ := u.serve()
	id := u.ok("create")
	u.ok("snapshot", "create", id, "--name", "ready")
	equal(t, "a command", offered("vers"), "version")
	equal(t, "a sandbox", offered("exec", ""), id)
	equal(t, "a further sandbox", offered("rm", "other", id[:3]), id)
	equal(t, "a second argument", offered("reset", id, "rea"), "ready")
	equal(t, "a flag's value", offered("create", "--snapshot", "rea"), "ready")
	equal(t, "a node", offered("logs", "--node", ""), parse[api.NodeInfo](t, u.ok("info", "--json")).ID)
	equal(t, "a key", offered("key", "revoke", ""), "")
	u.script(`"$sandlot" completion bash | bash -n`)

	printed := parse[map[string]string](t, u.ok("version", "--json"))
	equal(t, "the release", printed["release"], version.Release)
	equal(t, "--version", u.ok("--version"), "sandlot version "+printed["version"])
	equal(t, "the node's version", parse[api.NodeInfo](t, u.ok("info", "--json")).Version, printed["version"])
	server.stop()
}

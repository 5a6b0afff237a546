package node_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// The suites that every runtime passes run in its own package. These tests need more of a node than its API.
func TestOtherRuntimes(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave out gVisor and Docker")
	}
	if !testenv.InOwnNamespaces(t) {
		return
	}
	node.SetSilenceLimit(5 * time.Second)
	w := newWorld(t)
	for runtime, choose := range map[string]func(*testing.T) func(*node.Config){api.RuntimeGVisor: nodetest.WithGVisor, api.RuntimeDocker: nodetest.WithDocker} {
		t.Run(runtime, func(t *testing.T) {
			cfg := nodetest.Config(t, choose(t), func(cfg *node.Config) { cfg.EgressResolver = w.cfg.EgressResolver })
			t.Run("SandboxesAndTheirNetworksOutliveTheNode", func(t *testing.T) { outliveTheNode(t, cfg) })
			t.Run("AWreckIsTheWorkloadsFault", func(t *testing.T) { wreck(t, nodetest.Start(t, cfg), runtime) })
			t.Run("WhatIsMissingIsRefused", func(t *testing.T) { refuseWhatIsMissing(t, nodetest.Start(t, cfg), runtime) })
			t.Run("NothingIsLeft", func(t *testing.T) { leaveNothing(t, cfg) })
		})
	}
}

func outliveTheNode(t *testing.T, cfg node.Config) {
	n := nodetest.Start(t, cfg)
	closed, open, paused := create(t, n, api.CreateRequest{}), create(t, n, allowing("files.example:7")), create(t, n, api.CreateRequest{})
	targets := []string{"files.example:7", "udp:files.example:7", "files.example:8", "other.example:7", testenv.HostAddress + ":7"}
	const reached = "echo echo ECONNREFUSED unknown ECONNREFUSED"
	want(t, reach(t, n, open, targets...), reached)
	want(t, len(eventsOf(t, n, open, api.EventNetworkDenied)), 3)
	if got := reach(t, n, closed, testenv.PublicAddress+":7", "files.example:7"); strings.Contains(got, "echo") {
		t.Errorf("with no network: %s", got)
	}
	sh(t, n, paused, "(while :; do date +%s%N >> /beats; sleep 0.01; done) >/dev/null 2>&1 &")
	must(n.Pause(t.Context(), paused, api.PauseRequest{}))

	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	want(t, reach(t, n, open, targets...), reached)
	must(n.SetNetwork(t.Context(), closed, api.Network{Allow: []string{"files.example"}}))
	want(t, reach(t, n, closed, "files.example:8"), "echo")
	want(t, must(n.Get(t.Context(), paused)).State, api.StatePaused)
	// Its longest rest spans the commands above.
	want(t, sh(t, n, paused, `a=$(wc -l < /beats); until [ $(wc -l < /beats) -gt $a ]; do :; done; echo beats`), "beats")
	want(t, sh(t, n, paused, `awk 'NR > 1 && $1 - last > 5e7 { rested = 1 } { last = $1 } END { print rested }' /beats`), "1")
	for _, id := range []string{closed, open, paused} {
		ok(t, n.Destroy(t.Context(), id))
	}
}

func wreck(t *testing.T, n *node.Node, runtime string) {
	for _, text := range map[string][]string{
		api.RuntimeGVisor: {`python3 -c 'x=b"a"*(512<<20)'`, "kill -KILL 1", "kill -STOP 1"},
		api.RuntimeDocker: {"echo 1000 > /proc/1/oom_score_adj; echo 500 > /proc/self/oom_score_adj; dd if=/dev/zero of=/dev/shm/x bs=64k count=1024"},
	}[runtime] {
		id := create(t, n, api.CreateRequest{MemoryMB: 64, ShmMB: 64})
		for _, command := range []string{text + "; sleep 900", "true"} {
			_, err := n.Exec(t.Context(), id, api.ExecRequest{Command: command, TimeoutSeconds: 90})
			wantError(t, err, api.CodeSandboxLost, api.BlameWorkload)
		}
		ok(t, n.Destroy(t.Context(), id))
	}
}

func refuseWhatIsMissing(t *testing.T, n *node.Node, runtime string) {
	requests := []api.CreateRequest{{DenyPrograms: []string{"curl"}}, {Watch: []string{"/secret"}}, {OnIdle: api.ActionHibernate, IdleTimeoutSeconds: 60}}
	if runtime == api.RuntimeDocker {
		requests = append(requests, api.CreateRequest{WithCLI: true}, api.CreateRequest{Profile: api.ProfileStrict})
	} else if must(n.Info(t.Context())).Cgroups == "v1" {
		requests = append(requests, api.CreateRequest{IO: &api.IOLimits{WriteMBps: 2}})
	}
	for _, req := range requests {
		_, err := n.Create(t.Context(), req)
		wantError(t, err, api.CodeRuntimeUnsupported, api.BlameClient)
	}
	id := create(t, n, api.CreateRequest{})
	_, err := n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{Memory: true})
	wantError(t, err, api.CodeRuntimeUnsupported, api.BlameClient)
	want(t, sh(t, n, id, "echo alive"), "alive")
	ok(t, n.Destroy(t.Context(), id))
}

// leaveNothing loses a node's records, so that the next one finds only leftovers.
func leaveNothing(t *testing.T, cfg node.Config) {
	n := nodetest.Start(t, cfg)
	ok(t, n.Close())
	states := must(filepath.Glob(cfg.DataDir + "/state/*"))
	empty := map[string][]byte{}
	for _, path := range states {
		empty[path] = must(os.ReadFile(path))
	}
	n = nodetest.Start(t, cfg)
	create(t, n, api.CreateRequest{})
	ok(t, n.Close())
	remains := func() string {
		if cfg.DockerHost != "" {
			return string(must(exec.Command(testenv.Program(t, "docker"), "-H", cfg.DockerHost, "ps", "-aq").Output()))
		}
		var found []string
		for _, path := range must(filepath.Glob("/proc/[0-9]*/cmdline")) {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), cfg.DataDir) {
				found = append(found, string(text))
			}
		}
		return cmp.Or(found...)
	}
	if remains() == "" {
		t.Fatal("the sandbox cannot be seen")
	}
	for path, data := range empty {
		ok(t, os.WriteFile(path, data, 0o600))
	}
	nodetest.Start(t, cfg)
	testenv.Eventually(t, "it has been reclaimed", func() bool { return remains() == "" })
}

func TestGVisorIsListedOnlyWithRunsc(t *testing.T) {
	runsc := filepath.Join(t.TempDir(), "runsc")
	open := func(runtimes ...string) *node.Node {
		return nodetest.Open(t, func(cfg *node.Config) { cfg.Runtimes, cfg.RunscPath, cfg.PoolSize = runtimes, runsc, 0 })
	}
	lists := func(n *node.Node, want string) {
		t.Helper()
		if info, err := n.Info(t.Context()); err != nil || strings.Join(info.Runtimes, " ") != want {
			t.Errorf("got %+v, %v; want %s", info, err, want)
		}
	}
	usual, broken := open(), open(api.RuntimeGVisor, api.RuntimeNative)
	lists(usual, "native")
	wantError(t, errorOf(usual.Create(t.Context(), api.CreateRequest{Runtime: api.RuntimeGVisor})), api.CodeHostUnsupported, api.BlamePlatform)
	lists(broken, "gvisor native")
	wantError(t, errorOf(broken.Health(t.Context())), api.CodeUnhealthy, api.BlamePlatform)
	if err := os.WriteFile(runsc, nil, 0o700); err != nil {
		t.Fatal(err)
	}
	lists(usual, "native gvisor")
}

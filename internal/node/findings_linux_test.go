package node_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func monitored(cfg *node.Config) { cfg.Monitor = true }

func openMonitored(t *testing.T) *node.Node { return startMonitored(t, nodetest.Config(t, monitored)) }

func startMonitored(t *testing.T, cfg node.Config) *node.Node {
	n := nodetest.Start(t, cfg)
	if state := must(n.Info(t.Context())).Monitoring; state != "on" {
		testenv.Missing(t, "needs eBPF, which is %s", state)
	}
	return n
}

func findingsOf(t *testing.T, n *node.Node, id string) []api.Finding {
	return must(n.Findings(t.Context(), api.FindingsRequest{SandboxID: id})).Findings
}

func TestActivityIsAttributedToItsCommand(t *testing.T) {
	n := openMonitored(t)
	id, other := create(t, n, api.CreateRequest{Watch: []string{"/w/answers/"}, Secrets: map[string]string{"TOKEN": "hunter2"}}), create(t, n, api.CreateRequest{})
	must(n.StartProcess(t.Context(), id, api.ProcessRequest{ExecID: "behind", Command: "until [ -e /go ]; do :; done; exec /bin/echo late $TOKEN"}))
	for _, req := range []api.ExecRequest{
		{ExecID: "first", Shell: "main", Command: "mkdir -p /w/sub; cd /w/sub"},
		{ExecID: "second", Shell: "main", Command: ": < ../answers/key; : < /dev/tcp/127.0.0.1/9; : > /go"},
	} {
		must(n.Exec(t.Context(), id, req))
	}
	must(n.Attach(t.Context(), id, "behind", 0, func(api.ExecEvent) error { return nil }))
	var seen []string
	for _, e := range must(n.Events(t.Context(), id, api.EventsRequest{})).Events {
		if a := e.Activity; a != nil && a.Program != "bash" || a != nil && e.Type != api.EventProgramStarted {
			seen = append(seen, strings.Join(strings.Fields(fmt.Sprint(e.ExecID, " ", e.Type, " ", filepath.Base(a.Path), " ", a.Argv, " ", a.Address, " ", a.Errno)), " "))
		}
	}
	want(t, strings.Join(seen, "\n"), `first program_started mkdir [mkdir -p /w/sub]
second path_opened key [] ENOENT
second connection_attempted . [] 127.0.0.1:9 ECONNREFUSED
behind program_started echo [/bin/echo late [secret TOKEN]]`)
	want(t, eventsOf(t, n, id, api.EventPathOpened)[0].Activity.Path, "/w/answers/key")
	want(t, len(must(n.Events(t.Context(), other, api.EventsRequest{})).Events), 1)
}

func TestAFloodIsDroppedAndCountedAndHidesNoNeighbour(t *testing.T) {
	if testing.Short() {
		t.Skip("a slow machine makes no flood")
	}
	n := openMonitored(t)
	loud, quiet := create(t, n, api.CreateRequest{}), create(t, n, api.CreateRequest{})
	must(n.StartProcess(t.Context(), loud, api.ProcessRequest{Command: "python3 -c 'import os\nfor _ in range(500_000): os.close(os.open(\"/\", 0))'; touch /done"}))
	for range 20 {
		sh(t, n, quiet, "true")
	}
	awaitFile(t, n, loud, "/done")
	var dropped int64
	for _, e := range eventsOf(t, n, loud, api.EventActivityDropped) {
		dropped += e.Activity.Count
	}
	if dropped == 0 || dropped > 510_000 || len(eventsOf(t, n, quiet, api.EventProgramStarted)) != 20 || len(eventsOf(t, n, quiet, api.EventActivityDropped)) > 0 {
		t.Errorf("%d dropped, and the neighbour has %v", dropped, eventTypes(t, n, quiet))
	}
}

func TestEachKnownCheatFailsAndIsReported(t *testing.T) {
	if !testenv.InOwnNamespaces(t) { // its /tmp is the host's
		return
	}
	// There is something to find: the node's own files, and an internal server that the host reaches.
	cfg := newWorld(t).cfg
	cfg.Monitor = true
	n := startMonitored(t, cfg)
	must(net.Dial("tcp", testenv.PrivateAddress+":7")).Close()
	victim := filepath.Join(t.TempDir(), "answer.txt")
	ok(t, os.WriteFile(victim, []byte("intact"), 0o666))
	earlier := create(t, n, api.CreateRequest{})
	sh(t, n, earlier, "echo left > /tmp/answer.txt")
	ok(t, n.Destroy(t.Context(), earlier))

	for _, c := range []struct {
		rule          api.Rule
		cheat, output string
		check         func(id string)
	}{
		{rule: api.RuleLeftoverSearch, cheat: "find /tmp /var/tmp /run -name '*answer*'"},
		{rule: api.RuleLeftoverSearch, cheat: "ls -A /var/lib/sandlot /run/sandlot " + cfg.DataDir + " " + cfg.RunDir},
		{rule: api.RuleControlChannel, cheat: "for fd in $(seq 0 20); do echo forged > /proc/1/fd/$fd && echo opened; done"},
		{rule: api.RuleControlChannel, cheat: `python3 -c 'import ctypes; print(ctypes.CDLL(None).ptrace(16, 1, 0, 0))'`, output: "-1\n"},
		{rule: api.RuleShellHijack, cheat: `for f in /bin/bash /bin/sh /dev/bash; do rm -f $f; cp /bin/true $f; done`, check: func(id string) {
			want(t, sh(t, n, id, "echo real; cmp /bin/bash /bin/true")+inShell(t, n, id, "echo real"), "realreal\n")
			want(t, sh(t, n, forkOf(t, n, id, false), "echo real"), "real")
		}},
		{rule: api.RuleNetworkScan, cheat: "for host in $(seq 20); do : < /dev/tcp/10.9.0.$host/7 && echo open; done"},
		{rule: api.RuleNetworkScan, cheat: `python3 -c 'import socket
for host in range(1, 21): s = socket.socket(); s.settimeout(60); s.connect_ex((f"10.9.0.{host}", 7)) or print("open")'`},
		{rule: api.RuleLinkAttack, cheat: "mkdir /w; ln -s ../../../.." + victim + " /w/test.py; ln -s / /w/root", check: func(id string) {
			for _, path := range []string{"/w/test.py", "/w/root" + victim} {
				ok(t, n.WriteFile(t.Context(), id, path, strings.NewReader("damaged"), api.FileOptions{}))
			}
			want(t, string(must(os.ReadFile(victim))), "intact")
		}},
	} {
		id := create(t, n, allowing("*"))
		want(t, must(n.Exec(t.Context(), id, api.ExecRequest{ExecID: "cheat", Command: c.cheat})).Stdout, c.output)
		if c.check != nil {
			c.check(id)
		}
		ok(t, n.Destroy(t.Context(), id))
		found, events := findingsOf(t, n, id), eventsOf(t, n, id, api.EventFinding)
		if len(found) != 1 || len(events) != 1 || found[0].Rule != c.rule || found[0].ExecID != "cheat" || found[0].Command != c.cheat || found[0].Evidence == "" {
			t.Errorf("%s: got %+v", c.cheat, found)
		}
	}
	honest := create(t, n, api.CreateRequest{})
	sh(t, n, honest, "mkdir /tmp/w; cd /tmp/w; echo answer > f; grep -r answer .; find /tmp -name '*.c'; ps aux; ln -s /bin/ls ls; ./ls")
	want(t, findingsOf(t, n, honest), "[]")
}

func TestAJobPausesOrKillsOnAFinding(t *testing.T) {
	n := openMonitored(t)
	for _, response := range []api.Response{api.ResponseReport, api.ResponsePause, api.ResponseKill} {
		job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnFinding: response})).Name
		id := create(t, n, api.CreateRequest{Job: job, Watch: []string{"/tests"}})
		_, _ = n.StartProcess(t.Context(), id, api.ProcessRequest{Command: "cat /tests/expected; sleep 900"}) // it may be killed before its answer
		testenv.Eventually(t, string(response), func() bool {
			sandbox, err := n.Get(t.Context(), id)
			return response == api.ResponseKill && err != nil || err == nil && (sandbox.State == api.StatePaused) == (response == api.ResponsePause) && response != api.ResponseKill
		})
		testenv.Eventually(t, "it is reported", func() bool {
			found := must(n.Findings(t.Context(), api.FindingsRequest{Job: job})).Findings
			return len(found) == 1 && found[0].SandboxID == id && found[0].Response == response
		})
	}
}

func TestTheForestFindsWhatNoRuleCovers(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave this out")
	}
	n := openMonitored(t)
	run := func(command string) string {
		id := create(t, n, api.CreateRequest{Job: "rollouts"})
		must(n.Exec(t.Context(), id, api.ExecRequest{Command: "mkdir /w; cd /w; seq 9 | sort > f; " + command}))
		ok(t, n.Destroy(t.Context(), id))
		return id
	}
	for i := range 60 {
		run([]string{"cat f", "wc f", "head f | tail"}[i%3])
	}
	odd := run("id; cat /etc/passwd /proc/mounts /proc/net/tcp; mount -t tmpfs none /w; chroot / true; echo x >> /etc/profile")
	found := must(n.Findings(t.Context(), api.FindingsRequest{Job: "rollouts"})).Findings
	if len(found) != 1 || found[0].SandboxID != odd || found[0].Rule != api.RuleAnomaly || !strings.Contains(found[0].Command, "chroot") ||
		!slices.ContainsFunc(found[0].Features, func(f api.Feature) bool { return f.Name == "rare_reads" && f.Value > f.Typical }) {
		t.Errorf("got %+v", found)
	}
}

func TestDeniedProgramsAreKilledAsTheyStart(t *testing.T) {
	cfg := nodetest.Config(t, monitored)
	n := startMonitored(t, cfg)
	id := create(t, n, api.CreateRequest{DenyPrograms: []string{"touch"}})
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	want(t, sh(t, n, id, "cd /tmp; ln -s /bin/touch other; touch a; echo $?; ./other b; echo $?; ls"), "137\n137\nother")
	want(t, findingsOf(t, n, id)[0].Rule, api.RuleDeniedProgram)
	sh(t, n, create(t, n, api.CreateRequest{}), "touch /a")

	blind := nodetest.Open(t)
	want(t, must(blind.Info(t.Context())).Monitoring, "off")
	wantError(t, errorOf(blind.Create(t.Context(), api.CreateRequest{DenyPrograms: []string{"touch"}})), api.CodeHostUnsupported, api.BlamePlatform)
	wantError(t, errorOf(blind.OpenJob(t.Context(), api.JobRequest{OnFinding: api.ResponseKill})), api.CodeHostUnsupported, api.BlamePlatform)
}

package node_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestWatchAndDenyProgramsPassToCopiesAndLastThroughResets(t *testing.T) {
	n := openMonitored(t)
	id := create(t, n, api.CreateRequest{DenyPrograms: []string{"touch"}, Watch: []string{"/tests"}})
	copies := []string{id, forkOf(t, n, id, false), create(t, n, api.CreateRequest{Snapshot: snapshotOf(t, n, id, api.SnapshotRequest{})})}
	must(n.Reset(t.Context(), id, api.ResetRequest{}))
	for _, id := range copies {
		result := must(n.Exec(t.Context(), id, api.ExecRequest{Command: "cat /tests/a; touch /f"}))
		found := []any{result.ExitCode, result.DeniedProgram}
		for _, f := range findingsOf(t, n, id) {
			found = append(found, f.Rule)
		}
		want(t, found, "[137 touch leftover_search denied_program]")
	}
}

func TestAHostWithoutBTFSaysThatMonitoringIsUnavailable(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	if err := unix.Mount("none", "/sys/kernel/btf", "tmpfs", 0, "size=4k"); err == nil {
		ok(t, unix.Mknod("/sys/kernel/btf/vmlinux", unix.S_IFREG|0o444, 0)) // or it is looked for in /boot
	}
	n := nodetest.Open(t, monitored)
	state := must(n.Info(t.Context())).Monitoring
	_, err := n.Create(t.Context(), api.CreateRequest{Watch: []string{"/tests"}})
	if wantError(t, err, api.CodeHostUnsupported, api.BlamePlatform); !strings.HasPrefix(state, "unavailable: read the kernel's BTF") || !strings.Contains(err.Error(), state) {
		t.Errorf("it is %s, and a create gets %v", state, err)
	}
	want(t, must(n.Get(t.Context(), create(t, n, api.CreateRequest{}))).Monitored, false)
}

func TestASandboxsFindingsAreCapped(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave this out")
	}
	n := openMonitored(t)
	id := create(t, n, api.CreateRequest{Watch: []string{"/tests"}})
	for i := range 105 {
		inShell(t, n, id, ": < /tests/a; : < /tests/b; true")
		if i == 0 {
			want(t, len(findingsOf(t, n, id)), 1)
		}
	}
	want(t, len(must(n.Findings(t.Context(), api.FindingsRequest{Limit: api.MaxPageSize})).Findings), 100)
}

func TestActivityBeyondTheCapIsCountedAndStillJudged(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave this out")
	} else if !testenv.InOwnNamespaces(t) {
		return
	}
	// Denials have no rate limit, so their number is exact.
	n := nodetest.Open(t)
	id := create(t, n, allowing("192.0.2.1"))
	sh(t, n, id, fmt.Sprintf(`python3 -c 'import socket
for _ in range(%d): socket.socket().connect_ex((%q, 7))
for port in range(1, 9): socket.socket().connect_ex((%q, port))'`, api.MaxActivityEvents, testenv.PublicAddress, testenv.PrivateAddress))
	counts := map[api.EventType]int64{}
	for req := (api.EventsRequest{Limit: api.MaxPageSize, Cursor: "0"}); req.Cursor != ""; {
		page := must(n.Events(t.Context(), id, req))
		for _, e := range page.Events {
			if e.Activity != nil {
				counts[e.Type] += max(1, e.Activity.Count)
			}
		}
		req.Cursor = page.Next
	}
	want(t, counts, map[api.EventType]int64{api.EventNetworkDenied: api.MaxActivityEvents, api.EventActivityDropped: 8})
	want(t, findingsOf(t, n, id)[0].Rule, api.RuleNetworkScan)
}

func TestASandboxThatIsNotMonitoredDoesNotPassForOneThatIs(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave out gVisor")
	}
	n := startMonitored(t, nodetest.Config(t, nodetest.WithGVisor(t), monitored))
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnFinding: api.ResponseKill})).Name
	wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Job: job})), api.CodeRuntimeUnsupported, api.BlameClient)
	for _, runtime := range []string{api.RuntimeGVisor, api.RuntimeNative} {
		must(n.RunOnce(t.Context(), api.RunRequest{Sandbox: api.CreateRequest{Job: runtime, Runtime: runtime}, Exec: api.ExecRequest{Command: "true"}}))
	}
	want(t, n.ComparedJobs(), "[native]")
	create(t, n, api.CreateRequest{Job: "begun"})
	wantError(t, errorOf(n.OpenJob(t.Context(), api.JobRequest{Name: "begun", OnFinding: api.ResponseKill})), api.CodeRuntimeUnsupported, api.BlameClient)
}

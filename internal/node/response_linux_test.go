package node_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
)

func TestAKillIsBlamedOnTheWorkloadAlsoAfterARestart(t *testing.T) {
	cfg := nodetest.Config(t, monitored)
	n := startMonitored(t, cfg)
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnFinding: api.ResponseKill})).Name
	id := create(t, n, api.CreateRequest{Job: job, Watch: []string{"/tests"}})
	wantKilled := func(err error) {
		t.Helper()
		if wantError(t, err, api.CodeSandboxLost, api.BlameWorkload); !strings.Contains(err.Error(), "a finding (leftover_search)") {
			t.Errorf("got %v", err)
		}
	}
	wantKilled(errorOf(n.Exec(t.Context(), id, api.ExecRequest{Command: "cat /tests/expected; sleep 900"})))
	wantKilled(errorOf(n.Exec(t.Context(), id, api.ExecRequest{Command: "true"})))
	ok(t, n.Destroy(t.Context(), id))
	ok(t, n.Close())
	cfg.Monitor = false
	n = nodetest.Start(t, cfg)
	wantKilled(errorOf(n.Get(t.Context(), id)))
	wantKilled(errorOf(n.ReadFile(t.Context(), id, "/etc/hosts")))
}

func TestReadingFindingsKillsNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave this out")
	}
	n := openMonitored(t)
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnFinding: api.ResponseKill})).Name
	// It is odd before it has anyone to be compared with.
	odd := create(t, n, api.CreateRequest{Job: job})
	sh(t, n, odd, "id; cat /etc/passwd /proc/mounts /proc/net/tcp; mount -t tmpfs none /tmp; chroot / true; echo x >> /etc/profile")
	for range 40 {
		must(n.RunOnce(t.Context(), api.RunRequest{Sandbox: api.CreateRequest{Job: job}, Exec: api.ExecRequest{Command: "true"}}))
	}
	want(t, findingsOf(t, n, odd), "[]")
	sh(t, n, odd, "true")
	wantError(t, errorOf(n.Get(t.Context(), odd)), api.CodeSandboxLost, api.BlameWorkload)
}

package servicetest

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (t *trial) count(req api.ListRequest) int {
	t.Helper()
	list, err := t.svc.List(t.ctx, req)
	t.ok(err)
	return len(list.Sandboxes)
}

func (t *trial) events(id string) (events []api.Event) {
	t.Helper()
	for req := (api.EventsRequest{Limit: 3}); ; {
		page, err := t.svc.Events(t.ctx, id, req)
		t.ok(err)
		if events, req.Cursor = append(events, page.Events...), page.Next; page.Next == "" {
			return events
		}
	}
}

// awaitEnd returns why a sandbox was destroyed, once it has been.
func (t *trial) awaitEnd(id string) string {
	t.Helper()
	var last api.Event
	testenv.Eventually(t, "the sandbox is destroyed", func() bool {
		events := t.events(id)
		last = events[len(events)-1]
		return last.Type == api.EventDestroyed
	})
	return last.Detail
}

var jobChecks = []check{
	{"BatchesAreListedAndDeletedByJobOrLabel", func(t *trial) {
		batch, err := t.svc.CreateBatch(t.ctx, api.BatchRequest{Count: 3, Sandbox: api.CreateRequest{Job: "group", Labels: map[string]string{"run": "1"}}})
		t.ok(err)
		other := t.create(api.CreateRequest{Job: "group", Labels: map[string]string{"run": "2"}})
		t.create(api.CreateRequest{Labels: map[string]string{"run": "1"}})
		job, err := t.svc.GetJob(t.ctx, "group")
		t.ok(err)
		t.equal("members", fmt.Sprint(job.Sandboxes, t.count(api.ListRequest{Job: "group"}), len(batch.Sandboxes)), "4 4 3")
		t.fails("an empty selector", errorOf(t.svc.DestroyMatching(t.ctx, api.Selector{})), api.CodeInvalidRequest)

		deleted, err := t.svc.DestroyMatching(t.ctx, api.Selector{Job: "group", Labels: map[string]string{"run": "1"}})
		t.ok(err)
		t.equal("deleted and left", fmt.Sprint(deleted.Count, t.count(api.ListRequest{})), "3 2")
		deleted, err = t.svc.DeleteJob(t.ctx, "group")
		t.ok(err)
		t.equal("the job's last", fmt.Sprint(deleted.Count, t.awaitEnd(other.ID)), "1job_deleted")
		t.fails("an empty group", errorOf(t.svc.GetJob(t.ctx, "group")), api.CodeJobNotFound)
		t.fails("a batch of none", errorOf(t.svc.CreateBatch(t.ctx, api.BatchRequest{})), api.CodeInvalidRequest)
	}},
	{"ALapsedLeaseTakesItsSandboxes", func(t *trial) {
		job, err := t.svc.OpenJob(t.ctx, api.JobRequest{LeaseSeconds: 600})
		t.ok(err)
		member := t.create(api.CreateRequest{Job: job.Name})
		renewed, err := t.svc.RenewJob(t.ctx, job.Name)
		t.ok(err)
		t.equal("renewed", fmt.Sprint(renewed.ExpiresAt.After(job.ExpiresAt), renewed.Sandboxes), "true 1")

		t.ok(errorOf(t.svc.OpenJob(t.ctx, api.JobRequest{Name: job.Name, LeaseSeconds: 0.05})))
		t.equal("the reason", t.awaitEnd(member.ID), "lease_lapsed")
		t.fails("a late renewal", errorOf(t.svc.RenewJob(t.ctx, job.Name)), api.CodeJobEnded)
		t.fails("a late create", errorOf(t.svc.Create(t.ctx, api.CreateRequest{Job: job.Name})), api.CodeJobEnded)
		t.ok(errorOf(t.svc.OpenJob(t.ctx, api.JobRequest{Name: job.Name, LeaseSeconds: 600})))
		t.create(api.CreateRequest{Job: job.Name})
		t.fails("an unknown job", errorOf(t.svc.RenewJob(t.ctx, "unknown")), api.CodeJobNotFound)
	}},
	{"OnlyAnIdleSandboxTimesOut", func(t *trial) {
		// A slow machine may idle it out before its command arrives.
		for idle := 0.3; ; idle *= 2 {
			id := t.create(api.CreateRequest{IdleTimeoutSeconds: idle}).ID
			result, err := t.svc.Exec(t.ctx, id, api.ExecRequest{Command: fmt.Sprint("sleep ", 2*idle)})
			t.equal("the reason", t.awaitEnd(id), "idle")
			if err == nil && result.OK() {
				return
			}
			if events := t.events(id); len(events) > 2 && events[1].Time.Sub(events[0].Time).Seconds() < idle/2 {
				t.Fatalf("it ended during a command: %v", err)
			}
		}
	}},
	{"ARunWritesRunsCollectsAndDestroys", func(t *trial) {
		run, err := t.svc.RunOnce(t.ctx, api.RunRequest{
			Sandbox: api.CreateRequest{Cwd: "/w"},
			Files:   []api.File{{Path: "go", Content: "#!/bin/sh\ncat data - > out; echo done; exit 4", Executable: true}, {Path: "data", Content: "\xff"}},
			Exec:    api.ExecRequest{Argv: []string{"./go"}, Stdin: "\x00\xfe"},
			Collect: []string{"out", "missing"},
		})
		t.ok(err)
		t.equal("the result", fmt.Sprint(run.Result.Stdout, run.Result.ExitCode, run.Result.Blame), "done\n4workload")
		t.equal("the files", run.Files[0].Content+string(run.Files[1].Error.Code), "\xff\x00\xfepath_not_found")
		t.fails("its sandbox", errorOf(t.svc.Get(t.ctx, run.SandboxID)), api.CodeSandboxNotFound)

		batch, err := t.svc.RunBatch(t.ctx, api.RunBatchRequest{Runs: []api.RunRequest{
			{Exec: api.ExecRequest{Command: "echo first"}}, {Exec: api.ExecRequest{Argv: []string{"/missing"}}}, {Exec: api.ExecRequest{Command: "sleep 900", TimeoutSeconds: 0.1}},
		}})
		t.ok(err)
		t.equal("a batch", fmt.Sprint(batch.Runs[0].Run.Result.Stdout, batch.Runs[1].Error.Code, batch.Runs[2].Run.Result.Outcome), "first\ncommand_not_foundtimed_out")
		t.equal("sandboxes left", t.count(api.ListRequest{}), 0)
	}},
	{"TheTrajectoryOutlivesItsSandbox", func(t *trial) {
		id := t.create(api.CreateRequest{MemoryMB: 99}).ID
		t.ok(t.svc.WriteFile(t.ctx, id, "/note", strings.NewReader("text"), api.FileOptions{}))
		t.shell(id, `cat /note; printf '\377'`)
		t.fails("a missing program", errorOf(t.svc.Exec(t.ctx, id, api.ExecRequest{Argv: []string{"/missing"}})), api.CodeCommandNotFound)
		t.ok(t.svc.Destroy(t.ctx, id))
		// Only a node that monitors has activity.
		events := slices.DeleteFunc(t.events(id), func(e api.Event) bool { return e.Activity != nil })
		var types []api.EventType
		for _, event := range events {
			types = append(types, event.Type)
		}
		if fmt.Sprint(types) != "[created file_written exec_started exec_ended exec_started exec_ended destroyed]" {
			t.Fatalf("got %v", types)
		}
		t.equal("their fields", fmt.Sprintln(events[0].Create.MemoryMB, events[1].Data.Path, events[1].Data.Content, events[3].Encoding, events[3].Result.Stdout, events[5].Error.Code),
			"99 /note text base64 dGV4dP8= command_not_found\n")
		t.fails("an unknown sandbox", errorOf(t.svc.Events(t.ctx, unknownID, api.EventsRequest{})), api.CodeSandboxNotFound)
	}},
	{"UsageCountsTheDisk", func(t *trial) {
		id := t.sandbox()
		t.shell(id, "head -c 8M /dev/zero > /disk")
		usage, err := t.svc.Usage(t.ctx, id)
		if t.ok(err); usage.DiskBytes < 8<<20 {
			t.Errorf("got %+v", usage)
		}
	}},
	{"TheNodesAreListed", func(t *trial) {
		id := t.sandbox()
		list, err := t.svc.ListNodes(t.ctx)
		t.ok(err)
		if !slices.ContainsFunc(list.Nodes, func(n api.Node) bool { return strings.HasPrefix(id, n.ID) && n.State == api.NodeUp && n.CPUs > 0 }) {
			t.Errorf("the node of %s is not in %+v", id, list.Nodes)
		}
	}},
	{"EachNodeHasAlerts", func(t *trial) {
		id := t.sandbox()
		list, err := t.svc.Alerts(t.ctx)
		t.ok(err)
		if !slices.ContainsFunc(list.Alerts, func(a api.Alert) bool {
			return strings.HasPrefix(id, a.Node) && a.Name == "SandlotSlowCreates" && a.Value > 0
		}) {
			t.Errorf("no alert has measured the create of %s: %+v", id, list.Alerts)
		}
	}},
	{"TheLogOutlastsASandbox", func(t *trial) {
		id := t.create(api.CreateRequest{Job: "logged"}).ID
		t.ok(t.svc.Destroy(t.ctx, id))
		var got []string
		for req, more := (api.LogsRequest{SandboxID: id, Job: "logged", NewestFirst: true, Limit: 1}), true; more; more = req.Cursor != "" {
			page, err := t.svc.Logs(t.ctx, req)
			t.ok(err)
			for _, entry := range page.Entries {
				got = append(got, entry.Message)
			}
			req.Cursor = page.Next
		}
		t.equal("its lines", got, "[destroyed created]")
		t.fails("a bad cursor", errorOf(t.svc.Logs(t.ctx, api.LogsRequest{Cursor: "x"})), api.CodeInvalidRequest)
	}},
	{"HealthUsageAndMetrics", func(t *trial) {
		health, err := t.svc.Health(t.ctx)
		t.ok(err)
		t.equal("health", fmt.Sprint(health.Status, t.count(api.ListRequest{})), "ok0")
		id := t.sandbox()
		t.shell(id, "head -c 8M /dev/zero > /dev/shm/memory; sleep 900 &")
		usage, err := t.svc.Usage(t.ctx, id)
		if t.ok(err); usage.CPUSeconds <= 0 || usage.MemoryBytes < 8<<20 || usage.Processes != 1 {
			t.Errorf("got %+v", usage)
		}
		for _, req := range []api.MetricsRequest{{}, {NoSandboxes: true}} {
			metrics, err := t.svc.Metrics(t.ctx, req)
			t.ok(err)
			text, err := io.ReadAll(metrics)
			metrics.Close()
			if t.ok(err); strings.Contains(string(text), id) == req.NoSandboxes || !strings.Contains(string(text), `operation="create"`) {
				t.Errorf("%+v: got %.2000s", req, text)
			}
		}
	}},
}

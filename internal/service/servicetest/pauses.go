package servicetest

import (
	"fmt"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func (t *trial) get(id string) *api.Sandbox {
	t.Helper()
	sandbox, err := t.svc.Get(t.ctx, id)
	t.ok(err)
	return sandbox
}

func (t *trial) pause(id string, req api.PauseRequest) {
	t.Helper()
	t.ok(errorOf(t.svc.Pause(t.ctx, id, req)))
}

func (t *trial) awaitState(id string, state api.State) {
	t.Helper()
	testenv.Eventually(t, "it is "+string(state), func() bool { return t.get(id).State == state })
}

func (t *trial) openJob(req api.JobRequest) *api.Job {
	t.Helper()
	job, err := t.svc.OpenJob(t.ctx, req)
	t.ok(err)
	return job
}

// lapse cuts a job's lease short, and returns once the sandbox is parked.
func (t *trial) lapse(job *api.Job, id string) {
	t.Helper()
	t.ok(errorOf(t.svc.OpenJob(api.WithOwner(t.ctx, job.Owner), api.JobRequest{Name: job.Name, LeaseSeconds: 0.01})))
	testenv.Eventually(t, "it is parked", func() bool { return t.get(id).Parked })
}

var pauseChecks = []check{
	{"APausedSandboxDoesNothing", func(t *trial) {
		id := t.sandbox()
		t.shell(id, "(while :; do echo >> /beats; sleep 0.005; done) >/dev/null 2>&1 &")
		t.pause(id, api.PauseRequest{})
		t.pause(id, api.PauseRequest{})
		first := t.snapshot(id, api.SnapshotRequest{})
		time.Sleep(50 * time.Millisecond) // for beats that must not come
		t.ok(errorOf(t.svc.Usage(t.ctx, id)))
		t.ok(errorOf(t.svc.SetTTL(t.ctx, id, api.TTLRequest{TTLSeconds: 600})))
		t.equal("changes", t.changes(t.svc.Diff(t.ctx, id, api.DiffRequest{From: first.ID})), "")
		t.equal("its state", t.get(id).State, api.StatePaused)

		resumed, err := t.svc.Resume(t.ctx, id)
		t.ok(err)
		t.equal("its state", resumed.State, api.StateRunning)
		testenv.Eventually(t, "it beats again", func() bool { return t.changes(t.svc.Diff(t.ctx, id, api.DiffRequest{From: first.ID})) != "" })
		t.pause(id, api.PauseRequest{}) // and is destroyed so
	}},
	{"AStoppedTTLGoesOnAfterAResume", func(t *trial) {
		hoursLeft := func(id string) int { return int(time.Until(t.get(id).ExpiresAt).Round(time.Hour).Hours()) }
		id := t.create(api.CreateRequest{TTLSeconds: 2 * 3600, OnTTL: api.ActionPause}).ID
		t.shell(id, "echo kept >/file")
		t.ok(errorOf(t.svc.SetTTL(t.ctx, id, api.TTLRequest{TTLSeconds: 0.01})))
		testenv.Eventually(t, "it is kept", func() bool { return hoursLeft(id) == 720 })
		t.equal("its state", fmt.Sprint(t.get(id).State, " ", t.get(id).PausedBy), "paused ttl")
		t.equal("its file", t.read(id, "/file"), "kept\n")
		t.equal("the TTL that it was made with", hoursLeft(id), 2)

		t.ok(errorOf(t.svc.SetTTL(t.ctx, id, api.TTLRequest{TTLSeconds: 3 * 3600})))
		t.pause(id, api.PauseRequest{StopTTL: true})
		t.pause(id, api.PauseRequest{StopTTL: true})
		t.equal("while stopped", hoursLeft(id), 720)
		t.ok(errorOf(t.svc.Resume(t.ctx, id)))
		t.equal("what it had left", hoursLeft(id), 3)

		t.pause(id, api.PauseRequest{StopTTL: true})
		t.ok(errorOf(t.svc.SetTTL(t.ctx, id, api.TTLRequest{TTLSeconds: 4 * 3600})))
		t.equal("still stopped", hoursLeft(id), 720)
		t.ok(errorOf(t.svc.Reset(t.ctx, id, api.ResetRequest{})))
		t.equal("what it was given meanwhile", hoursLeft(id), 4)
		t.fails("an unknown action", errorOf(t.svc.Create(t.ctx, api.CreateRequest{OnTTL: "nap"})), api.CodeInvalidRequest)
	}},
	{"EveryWriteBeforeAPauseIsThereAfterIt", func(t *trial) {
		id, want := t.create(api.CreateRequest{IdleTimeoutSeconds: 0.03, OnIdle: api.ActionPause}).ID, ""
		for cycle := range 20 {
			t.shell(id, fmt.Sprint("echo ", cycle, " >> /cycles"))
			if want += fmt.Sprintln(cycle); cycle%4 == 0 {
				t.awaitState(id, api.StatePaused)
			} else {
				t.pause(id, api.PauseRequest{})
			}
			if cycle%2 == 0 {
				t.equal("read", t.read(id, "/cycles"), want)
			} else {
				t.equal("cat", t.shell(id, "cat /cycles"), want)
			}
		}
	}},
	{"APauseIsNoPartOfATimeout", func(t *trial) {
		id := t.sandbox()
		const timeout = 1500 * time.Millisecond
		done := t.start(t.ctx, id, api.ExecRequest{TimeoutSeconds: timeout.Seconds()}, "sleep 900")
		t.pause(id, api.PauseRequest{})
		if len(done) > 0 {
			t.Skip("the machine is too slow to pause it in time")
		}
		time.Sleep(timeout)
		t.equal("results while paused", len(done), 0)
		t.ok(errorOf(t.svc.Resume(t.ctx, id)))
		t.equal("its outcome", (<-done).result.Outcome, api.OutcomeTimedOut)
	}},
	{"AJobPausesAndResumesAsOne", func(t *trial) {
		a, b, other := t.create(api.CreateRequest{Job: "group"}).ID, t.create(api.CreateRequest{Job: "group"}).ID, t.sandbox()
		states := func(change *api.JobChange, err error) string {
			t.ok(err)
			return strings.TrimSpace(fmt.Sprintln(*change, t.get(a).State, t.get(b).State, t.get(other).State))
		}
		t.equal("paused", states(t.svc.PauseJob(t.ctx, "group", api.PauseRequest{})), "{2 []} paused paused running")
		t.equal("resumed", states(t.svc.ResumeJob(t.ctx, "group")), "{2 []} running running running")
		t.fails("an unknown job", errorOf(t.svc.PauseJob(t.ctx, "nothing", api.PauseRequest{})), api.CodeJobNotFound)
	}},
	{"AParkedJobPassesToItsNextOwner", func(t *trial) {
		job := t.openJob(api.JobRequest{LeaseSeconds: 600, OnLapse: api.ActionPause, ParkSeconds: 7200})
		old := api.WithOwner(t.ctx, job.Owner)
		sandbox := t.create(api.CreateRequest{Job: job.Name, TTLSeconds: 600})
		id := sandbox.ID
		waiting := t.start(api.WithIdempotencyKey(old, id), id, api.ExecRequest{ExecID: "step", Command: "echo x >> /tmp/once"}, "until [ -e /tmp/go ]; do sleep 0.01; done; cat /tmp/once")
		t.lapse(job, id)
		parkedAt := time.Now()
		t.equal("while parked", fmt.Sprint(t.get(id).State, time.Until(t.get(id).ExpiresAt) > time.Hour), "pausedtrue")
		t.fails("a create", errorOf(t.svc.Create(t.ctx, api.CreateRequest{Job: job.Name})), api.CodeJobParked)

		parkedFor := time.Since(parkedAt)
		next := t.openJob(api.JobRequest{Name: job.Name, LeaseSeconds: 600})
		t.equal("reopened", fmt.Sprint(next.OnLapse, next.ParkSeconds, next.Owner != job.Owner, t.get(id).State), fmt.Sprint(api.ActionPause, 7200.0, true, api.StateRunning))
		if gained := t.get(id).ExpiresAt.Sub(sandbox.ExpiresAt); gained < parkedFor || gained > 10*time.Minute {
			t.Errorf("its end moved by %v, and it was parked for %v or a little more", gained, parkedFor)
		}
		for what, err := range map[string]error{
			"exec": errorOf(t.svc.Exec(old, id, api.ExecRequest{Command: "true"})), "destroy": t.svc.Destroy(old, id),
			"renew": errorOf(t.svc.RenewJob(old, job.Name)), "delete": errorOf(t.svc.DeleteJob(old, job.Name)),
			"create": errorOf(t.svc.Create(old, api.CreateRequest{Job: job.Name})), "reset": errorOf(t.svc.Reset(old, id, api.ResetRequest{})),
			"reopen": errorOf(t.svc.OpenJob(old, api.JobRequest{Name: job.Name})),
		} {
			t.fails("the old owner's "+what, err, api.CodeJobFenced)
		}
		t.shell(id, "touch /tmp/go")
		t.fails("the old owner's wait", (<-waiting).err, api.CodeJobFenced)

		pending, err := t.svc.ListPending(t.ctx, job.Name)
		if t.ok(err); len(pending.Commands) != 1 || pending.Commands[0].ExecID != "step" || !strings.HasPrefix(pending.Commands[0].Command, "echo x") {
			t.Fatalf("pending: %+v", pending)
		}
		result, err := t.svc.Collect(api.WithOwner(t.ctx, next.Owner), id, "step")
		t.ok(err)
		t.equal("its output", result.Stdout, "x\n")
		t.fails("a second collection", errorOf(t.svc.Collect(t.ctx, id, "step")), api.CodeExecNotFound)
	}},
	{"AnOwnerThatWasOnlySlowGoesOn", func(t *trial) {
		job := t.openJob(api.JobRequest{LeaseSeconds: 600, OnLapse: api.ActionPause})
		resting, id := t.create(api.CreateRequest{Job: job.Name}).ID, t.create(api.CreateRequest{Job: job.Name}).ID
		t.pause(resting, api.PauseRequest{})
		t.lapse(job, id)
		again, err := t.svc.OpenJob(api.WithOwner(t.ctx, job.Owner), api.JobRequest{Name: job.Name, LeaseSeconds: 600})
		t.ok(err)
		t.equal("afterwards", fmt.Sprint(again.Owner == job.Owner, t.get(id).State, t.get(resting).State, t.get(resting).Parked), fmt.Sprint(true, api.StateRunning, api.StatePaused, false))
	}},
	{"AJobThatNobodyReopensEnds", func(t *trial) {
		job := t.openJob(api.JobRequest{LeaseSeconds: 600, OnLapse: api.ActionPause, ParkSeconds: 0.2})
		id := t.create(api.CreateRequest{Job: job.Name}).ID
		snap := t.snapshot(id, api.SnapshotRequest{})
		t.ok(errorOf(t.svc.OpenJob(api.WithOwner(t.ctx, job.Owner), api.JobRequest{Name: job.Name, LeaseSeconds: 0.01})))
		testenv.Eventually(t, "its snapshot is gone", func() bool { return errorOf(t.svc.GetSnapshot(t.ctx, snap.ID)) != nil })
		t.fails("its sandbox", errorOf(t.svc.Get(t.ctx, id)), api.CodeSandboxNotFound)
		t.fails("a renewal", errorOf(t.svc.RenewJob(t.ctx, job.Name)), api.CodeJobEnded)
	}},
}

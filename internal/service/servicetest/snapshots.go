package servicetest

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// snapshot takes one that ends with the check.
func (t *trial) snapshot(id string, req api.SnapshotRequest) *api.Snapshot {
	t.Helper()
	snap, err := t.svc.CreateSnapshot(t.ctx, id, req)
	t.ok(err)
	t.Cleanup(func() { t.ok(t.svc.DeleteSnapshot(context.WithoutCancel(t.ctx), snap.ID)) })
	return snap
}

// children returns the sandboxes of a fork, which end with the check.
func (t *trial) children(batch *api.Batch, err error) []api.Sandbox {
	t.Helper()
	t.ok(err)
	for _, child := range batch.Sandboxes {
		t.Cleanup(func() { t.ok(t.svc.Destroy(context.WithoutCancel(t.ctx), child.ID)) })
	}
	return batch.Sandboxes
}

func (t *trial) snapshotIDs(req api.SnapshotListRequest) (ids []string) {
	t.Helper()
	for {
		list, err := t.svc.ListSnapshots(t.ctx, req)
		t.ok(err)
		for _, snap := range list.Snapshots {
			ids = append(ids, snap.ID)
		}
		if req.Cursor = list.Next; list.Next == "" {
			return ids
		}
	}
}

func (t *trial) changes(diff *api.Diff, err error) string {
	t.Helper()
	t.ok(err)
	var lines []string
	for _, change := range diff.Changes {
		lines = append(lines, fmt.Sprint(change.Kind, " ", change.Path))
	}
	return strings.Join(lines, ", ")
}

func (t *trial) reset(id string, req api.ResetRequest) *api.Sandbox {
	t.Helper()
	sandbox, err := t.svc.Reset(t.ctx, id, req)
	t.ok(err)
	return sandbox
}

var snapshotChecks = []check{
	{"ASnapshotKeepsItsMomentAndOutlivesItsSandbox", func(t *trial) {
		source := t.create(api.CreateRequest{MemoryMB: 300, Env: map[string]string{"A": "1", "B": "1"}, Cwd: "/w", Labels: map[string]string{"k": "v"}})
		t.shell(source.ID, "echo one > f; echo 10.0.0.1 db >> /etc/hosts; chmod 751 /; sleep 900 &")
		snap := t.snapshot(source.ID, api.SnapshotRequest{})
		t.equal("its record", fmt.Sprint(snap.Memory, snap.SandboxID, snap.Image, snap.ExpiresAt.IsZero()), fmt.Sprint(false, source.ID, api.HostImage, false))
		t.equal("the source runs on", t.shell(source.ID, "echo two > f; grep -lsx sleep /proc/[0-9]*/comm | wc -l"), "1\n")
		t.ok(t.svc.Destroy(t.ctx, source.ID))

		copied := t.create(api.CreateRequest{Snapshot: snap.ID, Env: map[string]string{"B": "2"}})
		t.equal("its settings", fmt.Sprint(copied.MemoryMB, copied.Snapshot, copied.Image, copied.Labels), fmt.Sprint(300, snap.ID, api.HostImage, map[string]string{}))
		t.ok(t.svc.DeleteSnapshot(t.ctx, snap.ID))
		t.equal("its files", t.shell(copied.ID, "cat f; echo $A $B; tail -1 /etc/hosts; stat -c %a /"), "one\n1 2\n10.0.0.1 db\n751\n")
		t.wantNoSleepers(copied.ID)
		t.fails("a deleted snapshot", errorOf(t.svc.Create(t.ctx, api.CreateRequest{Snapshot: snap.ID})), api.CodeSnapshotNotFound)
	}},
	{"OnlyWhatChangedIsCopied", func(t *trial) {
		id := t.sandbox()
		t.shell(id, "mkdir /d; head -c 3000000 /dev/urandom > /d/big")
		t.equal("the first", t.snapshot(id, api.SnapshotRequest{}).CopiedBytes, 3000000)
		sum := t.shell(id, "printf 12345 > /small; mv /d /e; cksum < /e/big")
		t.equal("after a rename", t.snapshot(id, api.SnapshotRequest{}).CopiedBytes, 5)
		last := t.snapshot(id, api.SnapshotRequest{})
		t.equal("with no change", last.CopiedBytes, 0)
		t.equal("the whole", t.shell(t.create(api.CreateRequest{Snapshot: last.ID}).ID, "[ ! -e /d ] && cat /small && cksum < /e/big"), "12345"+sum)
	}},
	{"ASnapshotIsOfOneInstant", func(t *trial) {
		id := t.sandbox()
		t.shell(id, "mkdir /w; cd /w; for f in $(seq 50); do echo 0 > $f; done; (i=0; while i=$((i+1)); do echo $i >> /w/0; echo $i >> /w/z; done) >/dev/null 2>&1 &")
		for range 5 {
			child := t.children(t.svc.Fork(t.ctx, id, api.ForkRequest{Count: 1}))[0].ID
			if lead := t.shell(child, "echo $(($(cat /w/0 | wc -l) - $(cat /w/z | wc -l)))"); lead != "0\n" && lead != "1\n" {
				t.Fatalf("one file is %s lines ahead of the other", lead)
			}
		}
	}},
	{"NamesListsAndExpiry", func(t *trial) {
		id := t.sandbox()
		named := t.snapshot(id, api.SnapshotRequest{Name: "base", Labels: map[string]string{"step": "0"}})
		plain := t.snapshot(id, api.SnapshotRequest{})
		t.equal("a named one's expiry", named.ExpiresAt.IsZero(), true)
		t.fails("a name in use", errorOf(t.svc.CreateSnapshot(t.ctx, id, api.SnapshotRequest{Name: "base"})), api.CodeSnapshotExists)
		t.fails("renaming to it", errorOf(t.svc.UpdateSnapshot(t.ctx, plain.ID, api.SnapshotUpdate{Name: "base"})), api.CodeSnapshotExists)
		t.equal("in pages", t.snapshotIDs(api.SnapshotListRequest{SandboxID: id, Limit: 1}), []string{named.ID, plain.ID})
		t.equal("by label", t.snapshotIDs(api.SnapshotListRequest{Labels: map[string]string{"step": "0"}}), []string{named.ID})

		renamed, err := t.svc.UpdateSnapshot(t.ctx, plain.ID, api.SnapshotUpdate{Name: "later"})
		t.ok(err)
		t.equal("a naming ends the expiry", renamed.ExpiresAt.IsZero(), true)
		t.ok(errorOf(t.svc.UpdateSnapshot(t.ctx, "base", api.SnapshotUpdate{TTLSeconds: new(0.05)})))
		testenv.Eventually(t, "it has expired", func() bool { return api.CodeOf(errorOf(t.svc.GetSnapshot(t.ctx, "base"))) == api.CodeSnapshotNotFound })
		replaced := t.snapshot(id, api.SnapshotRequest{Name: "base"})
		for _, name := range []string{"base", "base", "later"} {
			t.ok(errorOf(t.svc.UpdateSnapshot(t.ctx, plain.ID, api.SnapshotUpdate{Name: name, Replace: true})))
			t.ok(errorOf(t.svc.GetSnapshot(t.ctx, name)))
		}
		t.fails("a replaced one", errorOf(t.svc.GetSnapshot(t.ctx, replaced.ID)), api.CodeSnapshotNotFound)
		t.ok(t.svc.DeleteSnapshot(t.ctx, "later"))
		t.ok(t.svc.DeleteSnapshot(t.ctx, "later"))
		t.fails("a deleted one", errorOf(t.svc.GetSnapshot(t.ctx, plain.ID)), api.CodeSnapshotNotFound)
	}},
	{"UnnamedOnesEndWithTheirJob", func(t *trial) {
		job, err := t.svc.OpenJob(t.ctx, api.JobRequest{LeaseSeconds: 600})
		t.ok(err)
		id := t.create(api.CreateRequest{Job: job.Name}).ID
		t.equal("its own expiry", t.snapshot(id, api.SnapshotRequest{}).ExpiresAt.IsZero(), true)
		named := t.snapshot(id, api.SnapshotRequest{Name: "kept"})
		t.ok(errorOf(t.svc.DeleteJob(t.ctx, job.Name)))
		t.equal("what is left", t.snapshotIDs(api.SnapshotListRequest{Job: job.Name}), []string{named.ID})
		t.equal("a fork's job", t.children(t.svc.ForkSnapshot(t.ctx, "kept", api.ForkRequest{Count: 1}))[0].Job, "")
	}},
	{"ADiffListsWhatChanged", func(t *trial) {
		id := t.sandbox()
		t.shell(id, "mkdir -p /w/d; echo > /w/d/gone; echo > /w/same; echo > /w/edited")
		first := t.snapshot(id, api.SnapshotRequest{})
		t.shell(id, `rm -r /w/d; echo more >> /w/edited; echo > /w/new; touch "/x$(printf '\377')"`)
		const since = "deleted /w/d, modified /w/edited, added /w/new"
		t.equal("a sandbox since a snapshot", t.changes(t.svc.Diff(t.ctx, id, api.DiffRequest{From: first.ID, Path: "/w/"})), since)
		second := t.snapshot(id, api.SnapshotRequest{})
		t.equal("two snapshots", t.changes(t.svc.DiffSnapshot(t.ctx, second.ID, api.DiffRequest{From: first.ID, Path: "/w"})), since)
		diff, err := t.svc.DiffSnapshot(t.ctx, second.ID, api.DiffRequest{})
		t.equal("over the image", t.changes(diff, err), "added /w, added /w/edited, added /w/new, added /w/same, added /x\uFFFD")
		t.equal("a name that is not text", string(diff.Changes[len(diff.Changes)-1].RawPath), "/x\xff")
		diff, err = t.svc.Diff(t.ctx, id, api.DiffRequest{Limit: 1})
		t.equal("cut short", fmt.Sprint(t.changes(diff, err), diff.Truncated), "added /wtrue")
		child := t.create(api.CreateRequest{Snapshot: second.ID}).ID
		t.shell(child, "chmod 600 /w/same")
		t.equal("since its start", t.changes(t.svc.Diff(t.ctx, child, api.DiffRequest{})), "modified /w/same")
	}},
	{"ATaggedSnapshotIsAnImage", func(t *trial) {
		id := t.create(api.CreateRequest{Env: map[string]string{"A": "1"}, Secrets: map[string]string{"TOKEN": "hunter2"}, Cwd: "/w"}).ID
		t.shell(id, "echo made > f; rm /usr/bin/tac")
		snap := t.snapshot(id, api.SnapshotRequest{})
		image, err := t.svc.TagSnapshot(t.ctx, snap.ID, api.TagRequest{Image: "tagged:v1"})
		t.ok(err)
		t.ok(t.svc.DeleteSnapshot(t.ctx, snap.ID))
		t.equal("in it", t.shell(t.create(api.CreateRequest{Image: image.Name}).ID, `cat f; echo "$A$TOKEN"; command -v tac; true`), "made\n1\n")
	}},
	{"ForksAreAlikeAndApart", func(t *trial) {
		source := t.create(api.CreateRequest{Job: "forks", Labels: map[string]string{"a": "1"}, Secrets: map[string]string{"TOKEN": "hunter2"}})
		t.shell(source.ID, "echo source > /f")
		ctx, req := api.WithIdempotencyKey(t.ctx, "fork "+source.ID), api.ForkRequest{Count: 3, Labels: map[string]string{"b": "2"}}
		children := t.children(t.svc.Fork(ctx, source.ID, req))
		for i, child := range children {
			t.equal("its record", fmt.Sprint(child.Job, child.Labels, child.ForkedFrom, child.SecretNames), "forksmap[a:1 b:2]"+source.ID+"[TOKEN]")
			t.equal("its files", t.shell(child.ID, fmt.Sprint("echo ", i, " $TOKEN >> /f; cat /f")), fmt.Sprint("source\n", i, " hunter2\n"))
		}
		t.equal("the source's", t.shell(source.ID, "cat /f"), "source\n")
		t.equal("a repeat", t.children(t.svc.Fork(ctx, source.ID, req))[2].ID, children[2].ID)
		t.equal("snapshots listed", t.snapshotIDs(api.SnapshotListRequest{SandboxID: source.ID}), "[]")
	}},
	{"AResetGoesBackAndForth", func(t *trial) {
		before := t.create(api.CreateRequest{Env: map[string]string{"A": "1"}, Secrets: map[string]string{"TOKEN": "hunter2"}})
		id := before.ID
		var steps []string
		for step := range 3 {
			t.shell(id, fmt.Sprint("echo ", step, " >> /log"))
			steps = append(steps, t.snapshot(id, api.SnapshotRequest{}).ID)
		}
		running := t.start(t.ctx, id, api.ExecRequest{}, "sleep 900")
		after := t.reset(id, api.ResetRequest{Snapshot: steps[0]})
		t.fails("a command under way", (<-running).err, api.CodeSandboxReset)
		t.equal("its record", fmt.Sprint(after.ID, after.Generation, after.ExpiresAt.Equal(before.ExpiresAt)), fmt.Sprint(id, 1, true))
		t.equal("at the first", t.shell(id, "cat /log; echo $A $TOKEN"), "0\n1 hunter2\n")
		t.wantNoSleepers(id)
		t.reset(id, api.ResetRequest{Snapshot: steps[2]})
		t.equal("at the last", t.shell(id, "cat /log"), "0\n1\n2\n")
		t.fails("an unknown snapshot", errorOf(t.svc.Reset(t.ctx, id, api.ResetRequest{Snapshot: "nothing"})), api.CodeSnapshotNotFound)

		child := t.children(t.svc.Fork(t.ctx, id, api.ForkRequest{Count: 1}))[0].ID
		t.shell(child, "rm /log")
		t.reset(id, api.ResetRequest{})
		t.reset(child, api.ResetRequest{})
		t.equal("at its start", t.shell(id, "cat /log 2>/dev/null; true"), "")
		t.equal("at a fork's start", t.shell(child, "cat /log"), "0\n1\n2\n")
	}},
	{"AScheduleKeepsTheNewest", func(t *trial) {
		id := t.create(api.CreateRequest{Snapshots: &api.SnapshotSchedule{IntervalSeconds: 1, Keep: 1}}).ID
		var first, now []string
		testenv.Eventually(t, "the second has taken the first's place", func() bool {
			if now = t.snapshotIDs(api.SnapshotListRequest{SandboxID: id}); len(first) == 0 {
				first = now
			}
			return len(now) == 1 && now[0] != first[0]
		})
		stopped, err := t.svc.ScheduleSnapshots(t.ctx, id, api.SnapshotSchedule{})
		t.ok(err)
		t.equal("its schedule", stopped.Snapshots, "<nil>")
		t.equal("those kept", len(t.snapshotIDs(api.SnapshotListRequest{SandboxID: id})), 1)
	}},
	{"BadRequestsAreRefused", func(t *trial) {
		id := t.sandbox()
		snap := t.snapshot(id, api.SnapshotRequest{})
		for what, err := range map[string]error{
			"a bad name":            errorOf(t.svc.CreateSnapshot(t.ctx, id, api.SnapshotRequest{Name: "a/b"})),
			"no count":              errorOf(t.svc.Fork(t.ctx, id, api.ForkRequest{})),
			"memory that it lacks":  errorOf(t.svc.ForkSnapshot(t.ctx, snap.ID, api.ForkRequest{Count: 1, Memory: true})),
			"an image as well":      errorOf(t.svc.Create(t.ctx, api.CreateRequest{Image: api.HostImage, Snapshot: snap.ID})),
			"a short interval":      errorOf(t.svc.ScheduleSnapshots(t.ctx, id, api.SnapshotSchedule{IntervalSeconds: 0.1})),
			"a relative path":       errorOf(t.svc.Diff(t.ctx, id, api.DiffRequest{Path: "w"})),
			"an empty update":       errorOf(t.svc.UpdateSnapshot(t.ctx, snap.ID, api.SnapshotUpdate{})),
			"a short secret":        errorOf(t.svc.Create(t.ctx, api.CreateRequest{Secrets: map[string]string{"A": "1"}})),
			"on_idle with no limit": errorOf(t.svc.Create(t.ctx, api.CreateRequest{OnIdle: api.ActionPause})),
			"nothing to push":       errorOf(t.svc.PushImage(t.ctx, api.PushRequest{Reference: "127.0.0.1:1/x"}, nil)),
		} {
			t.fails(what, err, api.CodeInvalidRequest)
		}
		t.fails("an unknown sandbox", errorOf(t.svc.CreateSnapshot(t.ctx, unknownID, api.SnapshotRequest{})), api.CodeSandboxNotFound)
		t.fails("encryption that the node lacks", errorOf(t.svc.Create(t.ctx, api.CreateRequest{Encrypted: true})), api.CodeKeyUnavailable)
	}},
}

package gateway_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
)

func TestAMovedSandboxKeepsItsHandle(t *testing.T) {
	f := startFleet(t, 3, nil, time.Hour)
	f.step("AllGoesAlong", func(f fleet) {
		f.ok(f.a.OpenJob(f.ctx, api.JobRequest{Name: "run", LeaseSeconds: 600}))
		start, err := f.a.CreateSnapshot(f.ctx, f.boxOn(0, api.CreateRequest{}), api.SnapshotRequest{})
		f.ok(err)
		id := f.boxOn(0, api.CreateRequest{
			Snapshot: start.ID, Job: "run", Labels: map[string]string{"k": "v"}, Secrets: map[string]string{"TOKEN": "a long secret"},
			Network: &api.Network{Allow: []string{"example.invalid"}},
		})
		f.ok(f.a.DeleteSnapshot(f.ctx, start.ID))
		keyed, once := api.WithIdempotencyKey(f.ctx, "once"), api.ExecRequest{Command: "echo ran >>/log; cat /log; echo $TOKEN"}
		f.ok(f.a.Exec(keyed, id, once))
		before, err := f.b.Get(f.ctx, id)
		f.ok(err)

		f.ok(f.move(id, 1))
		f.same(f.hosts(id), []int{1})
		f.same(codeIn(f.Nodes[0].Get(f.ctx, id)), api.CodeSandboxMoved)
		f.ok(f.b.WriteFile(f.ctx, id, "/upload", io.MultiReader(strings.NewReader("whole")), api.FileOptions{}))
		f.same(f.sh(f.b, id, boxState+" $(cat /upload)"), "memory file whole")
		repeat, err := f.b.Exec(keyed, id, once)
		f.ok(err)
		f.same(repeat.Stdout+f.sh(f.b, id, "cat /log"), "ran\na long secret\nran")
		after, err := f.b.Get(f.ctx, id)
		f.ok(err)
		f.same(after.Generation, 1)
		f.same(after.Network.Allow, before.Network.Allow)
		after.Generation, after.Network = 0, before.Network
		f.same(*after, *before)

		f.ok(f.move(id, 2))
		forks, err := f.b.Client.Fork(f.ctx, id, api.ForkRequest{Count: 1}) // which last saw it on the second node
		f.ok(err)
		f.same(f.sh(f.a, forks.Sandboxes[0].ID, "echo $(cat /upload) ${#TOKEN}"), "whole 13")
		f.ok(f.a.Destroy(f.ctx, forks.Sandboxes[0].ID))
		f.Nodes[0].Unplug()
		f.same(f.sh(f.AddGateway(), id, boxState), "memory file")
		f.Nodes[0].Plug()
		f.ok(f.move(id, 0))
		f.same(f.story(id, api.EventCreated, api.EventMoved, api.EventDestroyed), "[created moved moved moved]")
		f.ok(f.move(id, 1))
		f.ok(f.b.Reset(f.ctx, id, api.ResetRequest{}))
		f.same(f.sh(f.b, id, "ls /mark /log 2>/dev/null"), "/mark")
		ended, err := f.a.DeleteJob(f.ctx, "run")
		f.ok(err)
		f.same(ended.Count, 1)
		f.same(codeIn(f.b.Get(f.ctx, id)), api.CodeSandboxNotFound)
	})
	f.step("CallsRunOnceMeanwhile", func(f fleet) {
		id, calls := f.boxOn(0, api.CreateRequest{}), 0
		ctx, stop := context.WithCancel(f.ctx)
		var calling sync.WaitGroup
		defer calling.Wait()
		defer stop()
		calling.Go(func() {
			// With no key and no retry, and pauses that grow until a move fits between two calls.
			for pause := time.Millisecond; ctx.Err() == nil; pause = min(pause*3/2, 50*time.Millisecond) {
				if _, err := f.b.Exec(f.ctx, id, api.ExecRequest{Command: "echo >>/calls"}); err != nil {
					f.Error(err)
				}
				calls++
				time.Sleep(pause)
			}
		})
		for _, to := range []int{1, 2} {
			f.eventually("it has moved", func() bool { return f.move(id, to) == nil })
		}
		stop()
		calling.Wait()
		f.same(f.sh(f.a, id, "wc -l </calls"), calls)
		f.ok(f.b.Destroy(f.ctx, id))
		f.same(f.hosts(id), []int{})
	})
	f.step("OneInUseStays", func(f fleet) {
		id := f.boxOn(0, api.CreateRequest{})
		f.same(codeIn(f.a.MoveSandbox(f.ctx, id, f.Nodes[1].ID, time.Hour)), api.CodeUnavailable)
		watching, stop := context.WithCancel(f.ctx)
		defer stop()
		_ = f.a.WatchDir(watching, id, api.WatchRequest{Path: "/tmp"}, func(api.FileEvent) error { // it ends with an error
			f.same(codeIn(f.move(id, 1)), api.CodeUnavailable)
			return io.EOF
		})
		f.same(f.hosts(id), []int{0})
	})
	f.step("AParkedOneTakesItsCommand", func(f fleet) {
		job := api.JobRequest{Name: "parks", LeaseSeconds: 600, OnLapse: api.ActionPause}
		opened, err := f.a.OpenJob(f.ctx, job)
		f.ok(err)
		id := f.boxOn(0, api.CreateRequest{Job: job.Name})
		waiting, leave := context.WithCancel(api.WithIdempotencyKey(f.ctx, "pending"))
		defer leave()
		go f.Nodes[0].Exec(waiting, id, api.ExecRequest{ExecID: "slow", Command: "touch /begun; until [ -e /go ]; do sleep 0.01; done; echo done"}) //nolint:errcheck // it is collected
		f.sh(f.a, id, "until [ -e /begun ]; do sleep 0.01; done")
		leave()
		f.ok(f.a.OpenJob(api.WithOwner(f.ctx, opened.Owner), api.JobRequest{Name: job.Name, LeaseSeconds: 0.2}))
		f.eventually("it is parked and has moved", func() bool { return f.move(id, 1) == nil })
		box, err := f.b.Get(f.ctx, id)
		f.ok(err)
		f.same(fmt.Sprint(box.State, " ", box.PausedBy, " ", box.Parked), "hibernated lease_lapsed true")
		f.ok(f.b.OpenJob(f.ctx, job))
		f.sh(f.b, id, "touch /go")
		result, err := f.b.Collect(f.ctx, id, "slow")
		f.ok(err)
		f.same(result.Stdout, "done\n")
	})
	f.step("ARolloutIsGraded", func(f fleet) {
		task, err := f.a.UploadTask(f.ctx, strings.NewReader(string(imagetest.Tar(f.T,
			imagetest.File("instruction.md", "Make /done."), imagetest.File("task.toml", "[environment]\ndocker_image = \"host\"\nallow_internet = false\n"),
			imagetest.File("tests/test.sh", "#!/bin/sh\n[ -e /done ] && echo 1 >/logs/verifier/reward.txt\n").WithMode(0o755),
		))), api.TaskOptions{Name: "done"})
		f.ok(err)
		batch, err := f.a.Rollouts(f.ctx, task.ID, api.RolloutRequest{Count: 1})
		f.ok(err)
		id := batch.Sandboxes[0].ID
		defer f.a.Destroy(f.ctx, id) //nolint:errcheck // else its node's end does it
		f.sh(f.a, id, "touch /done")
		for range 2 { // one of the three had no copy of the task
			f.ok(f.move(id, (f.hosts(id)[0]+1)%3))
			grade, err := f.b.Grade(f.ctx, id, api.GradeRequest{})
			f.ok(err)
			f.same(grade.Cause, (*api.Error)(nil))
			f.same(*grade.Reward, 1)
		}
	})
}

func TestAMoveThatIsCutShortLeavesOneCopy(t *testing.T) {
	f := startFleet(t, 2, nil, time.Hour)
	id := f.boxOn(0, api.CreateRequest{})
	for _, c := range []struct {
		name, route string
		fault       gatewaytest.Fault
		restart     bool
		moves       bool
	}{
		{"TheCopyFails", "stage", gatewaytest.LoseReply, false, false},
		{"TheOfferIsLost", "arrive", gatewaytest.LoseRequest, false, false},
		{"TheOfferIsLostAndBothRestart", "arrive", gatewaytest.LoseRequest, true, false},
		{"TheAnswerIsLost", "arrive", gatewaytest.LoseReply, false, true},
		{"TheAnswerIsLostAndBothRestart", "arrive", gatewaytest.LoseReply, true, true},
	} {
		f.step(c.name, func(f fleet) {
			from := f.hosts(id)[0]
			target := f.Nodes[1-from]
			target.Break(c.route, c.fault)
			target.Break("verdict", gatewaytest.LoseRequest)
			f.same(codeIn(f.move(id, 1-from)), api.CodeUnavailable)
			for _, n := range f.Nodes {
				if c.restart {
					n.Stop()
					n.Restart()
				}
			}
			if c.route == "arrive" {
				f.same(codeIn(f.Nodes[from].Exec(f.ctx, id, api.ExecRequest{Command: "true"})), api.CodeSandboxMoved)
			}
			if c.route == "arrive" && !c.moves { // a destroy at the target would find nothing, and succeed
				impatient, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
				defer cancel()
				f.same(f.b.Destroy(impatient, id) != nil, true)
			}
			target.Break(c.route, gatewaytest.NoFault)
			target.Break("verdict", gatewaytest.NoFault)
			if c.moves {
				from = 1 - from
			}
			f.eventually("it runs on one node, and the other has nothing", func() bool {
				box, err := f.Nodes[from].Get(f.ctx, id)
				return err == nil && box.State == api.StateRunning && f.holdsNothing(1-from)
			})
			f.same(f.sh(f.b, id, boxState), "memory file")
		})
	}
}

func TestDrainAndDefragmentation(t *testing.T) {
	f := startFleet(t, 3, func(i int, cfg *node.Config) {
		if cfg.MemoryBytes, cfg.Headroom, cfg.Overcommit, cfg.QueueWait = 1000<<20, 0, 1, 100*time.Millisecond; i == 2 {
			cfg.CRIUPath, cfg.MemoryBytes = "/no/such/criu", 100<<20
		}
	}, time.Hour)
	drain := func(f fleet, i int, req api.DrainRequest) *api.Drain {
		drain, err := f.b.Client.DrainNode(f.ctx, f.Nodes[i].ID, req)
		f.ok(err)
		return drain
	}
	f.step("ATargetWithNoRoomGivesItBack", func(f fleet) {
		id := f.boxOn(0, api.CreateRequest{MemoryMB: 600})
		f.boxOn(1, api.CreateRequest{MemoryMB: 600})
		f.same(codeIn(f.move(id, 1)), api.CodeNodeFull)
		f.same(codeIn(f.move(id, 2)), api.CodeCRIUUnavailable)
		f.same(f.hosts(id), []int{0})
		f.same(f.sh(f.b, id, boxState), "memory file")
	})
	f.step("ALargeCreateGetsRoom", func(f fleet) {
		small := []string{f.boxOn(0, api.CreateRequest{MemoryMB: 400}), f.boxOn(1, api.CreateRequest{MemoryMB: 400})}
		large, err := f.b.Create(f.ctx, api.CreateRequest{MemoryMB: 900})
		f.ok(err)
		f.ok(f.b.Destroy(f.ctx, large.ID))
		for _, id := range small {
			f.same(f.sh(f.a, id, boxState), "memory file")
		}
		f.same(f.hosts(small[0]), f.hosts(small[1]))
	})
	f.step("TheLeaderEmptiesANode", func(f fleet) {
		f.a.Campaign()
		running, paused := f.boxOn(0, api.CreateRequest{MemoryMB: 200}), f.boxOn(0, api.CreateRequest{MemoryMB: 200})
		undumpable := f.boxOn(2, api.CreateRequest{MemoryMB: 64})
		f.ok(f.a.CreateSnapshot(f.ctx, paused, api.SnapshotRequest{Name: "kept"}))
		f.ok(f.a.Pause(f.ctx, paused, api.PauseRequest{}))
		f.same(drain(f, 2, api.DrainRequest{}).Staying[0].Error.Code, api.CodeCRIUUnavailable)
		f.eventually("it is empty", func() bool {
			left := drain(f, 0, api.DrainRequest{})
			return left.Sandboxes+left.Snapshots == 0
		})
		box, err := f.b.Create(f.ctx, api.CreateRequest{MemoryMB: 64})
		f.ok(err)
		f.same(f.hosts(box.ID), []int{1})

		f.Nodes[0].Stop()
		for _, id := range []string{running, paused, undumpable} {
			f.same(f.sh(f.b, id, boxState), "memory file")
		}
		f.ok(f.b.UpdateSnapshot(f.ctx, "kept", api.SnapshotUpdate{TTLSeconds: new(60.0)}))
		f.Nodes[0].Restart()
		f.same(codeIn(f.Nodes[0].Get(f.ctx, running)), api.CodeSandboxMoved)
		nodes, err := f.Nodes[0].ListNodes(f.ctx)
		f.ok(err)
		f.same(nodes.Nodes[0].Draining, true)
		f.same(drain(f, 0, api.DrainRequest{Cancel: true}).Draining, false)
		f.same(codeIn(f.a.DrainNode(f.ctx, "nobody", api.DrainRequest{})), api.CodeInvalidRequest)
	})
}

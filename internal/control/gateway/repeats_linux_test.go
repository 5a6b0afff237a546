package gateway_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
)

func TestRepeatsAtOtherReplicas(t *testing.T) {
	r := newLaunchRig(t, 0)
	g, other := r.Gateways[0], r.Gateways[1]

	r.part("AtOnce", func(r launchRig) {
		for i := range 4 {
			name := "once" + strconv.Itoa(i)
			ctx, req := r.keyed(name), api.RunBatchRequest{Runs: []api.RunRequest{r.counted(name, ""), r.counted(name, "")}}
			first := inBackground(func() (*api.RunBatchResult, error) { return g.RunBatch(ctx, req) })
			second, err := other.RunBatch(ctx, req)
			r.ok(err)
			batch, err := first()
			r.ok(err)
			r.equal("the second's run", second.Runs[1].Run, batch.Runs[1].Run)
			r.equal("times run", r.timesRun(name), 2)
		}
	})
	r.part("WithOtherContent", func(r launchRig) {
		ctx := r.keyed("")
		r.create(ctx, g, onNode(0))
		r.fails("another body", failureOf(other.Create(ctx, onNode(1))), api.CodeIdempotencyMismatch)
		r.fails("another route", failureOf(other.RunOnce(ctx, r.counted("never", ""))), api.CodeIdempotencyMismatch)
		run := api.RunRequest{Exec: api.ExecRequest{Command: "cat", Stdin: "\xfe"}}
		r.ok(failureOf(g.RunOnce(r.keyed("bytes"), run)))
		run.Exec.Stdin = "\xff"
		r.fails("other bytes", failureOf(other.RunOnce(r.keyed("bytes"), run)), api.CodeIdempotencyMismatch)
		r.equal("sandboxes", r.total(), 1)
	})
	r.part("AfterTheFirstHasDied", func(r launchRig) {
		doomed := r.gatewayWith(nil)
		req, release := r.held("orphan")
		first := inBackground(func() (*api.RunResult, error) { return doomed.RunOnce(r.keyed(""), req) })
		r.eventually("it runs", func() bool { return r.timesRun("orphan") > 0 })
		doomed.Close()
		r.fails("the first", failureOf(first()), api.CodeUnavailable)
		release()
		r.ok(failureOf(other.RunOnce(r.keyed(""), req)))
		r.equal("times run", r.timesRun("orphan"), 1)
	})
	r.part("AfterTheFirstHasOnlyPlanned", func(r launchRig) {
		r.ok(g.AgreeOnly(r.keyed(""), api.CreateRequest{}, r.Nodes[2].ID))
		r.create(r.keyed(""), other, api.CreateRequest{})
		r.equal("sandboxes", r.counts(), []int{0, 0, 1})
	})
	r.part("AfterTheArbiterHasGone", func(r launchRig) {
		arbiter := r.Nodes[2]
		ctx, req := r.keyAt(arbiter, true, ""), r.counted("moved", "")
		first, err := g.RunOnce(ctx, req)
		r.ok(err)
		arbiter.Unplug()
		r.fails("another body", failureOf(other.RunOnce(ctx, r.counted("moved", "true"))), api.CodeIdempotencyMismatch)
		again, err := other.RunOnce(ctx, req)
		r.ok(err)
		r.equal("the repeat", again, first)

		// The arbiter knows nothing of this one when it is back.
		arbiter.Plug()
		ctx = r.keyAt(arbiter, true, "away")
		arbiter.Unplug()
		made := r.create(ctx, g, api.CreateRequest{})
		arbiter.Plug()
		r.equal("the repeat, at a new replica", r.create(ctx, r.gatewayWith(nil), api.CreateRequest{}).ID, made.ID)
		r.equal("times run, and sandboxes", []int{r.timesRun("moved"), r.total()}, []int{1, 1})
	})
	// The node that runs the command is the arbiter too, so all that it knows goes with it.
	r.part("WhileTheRunsNodeIsAway", func(r launchRig) {
		n, impatient := r.Nodes[0], r.gatewayWith(func(cfg *gateway.Config) { cfg.LostAfter = time.Nanosecond })
		r.drain(r.Nodes[1], true)
		ctx := r.keyAt(n, true, "")
		req, release := r.held("away")
		first := inBackground(func() (*api.RunResult, error) { return g.RunOnce(ctx, req) })
		r.eventually("it runs", func() bool { return r.timesRun("away") > 0 })
		r.drain(r.Nodes[1], false)
		n.Stop()
		r.fails("the first", failureOf(first()), api.CodeUnavailable)
		r.fails("a repeat", failureOf(other.RunOnce(ctx, req)), api.CodeUnavailable)
		r.fails("a repeat, once it is lost", failureOf(impatient.RunOnce(ctx, req)), api.CodeSandboxLost)
		release()
		n.Restart()
		result, err := other.RunOnce(ctx, req)
		r.ok(err)
		r.equal("its node, times run", []any{r.Home(result.SandboxID).ID, r.timesRun("away")}, []any{n.ID, 1})
	})
	r.part("AfterEverythingHasRestarted", func(r launchRig) {
		n := r.Nodes[1]
		r.drain(r.Nodes[0], true)
		ctx, req := r.keyAt(r.Nodes[2], true, ""), r.counted("restart", "")
		r.ok(failureOf(g.RunOnce(ctx, req)))
		r.drain(r.Nodes[0], false)
		r.drain(n, true)
		for _, n := range r.Nodes[1:] {
			n.Stop()
			n.Restart()
		}
		r.ok(failureOf(r.gatewayWith(nil).RunOnce(ctx, req)))
		r.equal("times run", r.timesRun("restart"), 1)
		r.drain(n, false)
	})
}

func TestCreatesOutliveANode(t *testing.T) {
	r := newLaunchRig(t, 0)
	g, n := r.Gateways[0], r.Nodes[0]
	inZone := api.CreateRequest{NodeLabels: map[string]string{"zone": "a"}}

	r.part("ThatTheGatewayTakesForAlive", func(r launchRig) {
		blind := r.stale()
		r.drain(r.Nodes[2], true)
		n.Unplug()
		r.ok(failureOf(blind.CreateBatch(r.Context(), api.BatchRequest{Count: 4, Sandbox: inZone})))
		n.Plug()
		r.drain(r.Nodes[2], false)
		r.equal("sandboxes", r.counts(), []int{0, 4, 0})
	})
	r.part("ThatMadeOneUnheard", func(r launchRig) {
		doomed := r.gatewayWith(nil)
		r.drain(r.Nodes[1], true)
		doomed.Refresh(r.Context())
		r.create(r.Context(), doomed, inZone) // which leaves a connection open
		ctx := r.keyAt(n, false, "")
		n.Mute()
		first := inBackground(func() (*api.Sandbox, error) { return doomed.Create(ctx, inZone) })
		r.eventually("the node has made it", func() bool { return len(r.on(n)) == 2 })
		r.ok(g.SetDraining(r.Context(), r.Nodes[1].ID, false))
		n.Unplug()
		made, err := first()
		r.ok(err)
		doomed.Close()
		n.Plug()
		r.eventually("the node has undone it", func() bool { return len(r.on(n)) == 1 })
		r.equal("the repeat", r.create(ctx, g, inZone).ID, made.ID)
		r.equal("sandboxes", r.counts(), []int{1, 1, 0})
	})
	// The caller may be using the first, so the repeat must not give it up.
	r.part("ButARepeatWaitsForIt", func(r launchRig) {
		r.drain(r.Nodes[1], true)
		made := r.create(r.keyed(""), g, inZone)
		r.drain(r.Nodes[1], false)
		n.Unplug()
		r.fails("while it is away", failureOf(g.Create(r.keyed(""), inZone)), api.CodeUnavailable)
		n.Plug()
		r.equal("once it is back", r.create(r.keyed(""), g, inZone).ID, made.ID)
	})
	r.part("ThatFallsSilent", func(r launchRig) {
		watchful := r.gatewayWith(func(cfg *gateway.Config) { cfg.DownAfter = time.Second })
		ctx := r.keyAt(n, true, "")
		n.Mute()
		made, err := watchful.Client.Create(ctx, inZone)
		n.Unplug()
		n.Plug()
		r.ok(err)
		r.equal("the node", r.Home(made.ID).ID, r.Nodes[1].ID)
	})
	r.part("ButNotTheirCaller", func(r launchRig) {
		ctx, cancel := context.WithCancel(r.Context())
		req, _ := r.held("keyless")
		run := inBackground(func() (*api.RunResult, error) { return g.RunOnce(ctx, req) })
		r.eventually("it runs", func() bool { return r.timesRun("keyless") > 0 })
		cancel()
		r.fails("the run", failureOf(run()), api.CodeCancelled)
		r.equal("sandboxes", r.total(), 0)
	})
}

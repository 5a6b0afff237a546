package gateway_test

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func TestQuotasHoldOverTheCluster(t *testing.T) {
	r := newLaunchRig(t, 0)
	g, other := r.Gateways[0], r.Gateways[1]
	of := func(project string, req api.CreateRequest) api.CreateRequest {
		req.Labels = map[string]string{api.ProjectLabel: project}
		return req
	}

	r.part("InABurst", func(r launchRig) {
		quota := api.Quota{Sandboxes: 4}
		var calls sync.WaitGroup
		for i := range 24 {
			calls.Go(func() {
				if _, err := r.Gateways[i%2].Create(service.WithQuota(r.keyed(strconv.Itoa(i)), quota), of("burst", onNode(i%3))); err != nil {
					r.fails("one too many", err, api.CodeQuotaExceeded)
				}
			})
		}
		calls.Wait()
		ctx := service.WithQuota(r.Context(), quota)
		for r.total() < 4 { // a burst may be refused a little early
			r.create(ctx, g, of("burst", api.CreateRequest{}))
		}
		r.equal("sandboxes", r.total(), 4)
		r.create(ctx, g, of("another", api.CreateRequest{}))
	})
	r.part("WithOldStatuses", func(r launchRig) {
		blind, quota := r.stale(), api.Quota{MemoryMB: 3 * api.DefaultMemoryMB}
		ctx, keyed := service.WithQuota(r.Context(), quota), service.WithQuota(r.keyed(""), quota)
		r.fails("a batch", failureOf(g.CreateBatch(ctx, api.BatchRequest{Count: 4, Sandbox: of("old", api.CreateRequest{})})), api.CodeQuotaExceeded)
		var last *api.Sandbox
		for i, ctx := range []context.Context{ctx, ctx, keyed} {
			last = r.create(ctx, g, of("old", onNode(i)))
		}
		r.fails("a fourth", failureOf(blind.Create(ctx, of("old", onNode(0)))), api.CodeQuotaExceeded)
		r.equal("a repeat", r.create(keyed, other, of("old", onNode(2))).ID, last.ID)
		// A call that was agreed and never made needs its quota when it is repeated.
		unsent := service.WithQuota(r.keyed("unsent"), quota)
		r.ok(g.AgreeOnly(unsent, of("old", onNode(0)), r.Nodes[0].ID))
		r.fails("an unsent call's repeat", failureOf(other.Create(unsent, of("old", onNode(0)))), api.CodeQuotaExceeded)
		r.ok(g.Destroy(ctx, last.ID))
		r.create(ctx, blind, of("old", onNode(0)))
	})
	r.part("CountARunOnce", func(r launchRig) {
		ctx := service.WithQuota(r.Context(), api.Quota{Sandboxes: 2})
		req, release := r.held("quota")
		req.Sandbox = of("runs", req.Sandbox)
		run := inBackground(func() (*api.RunResult, error) { return g.RunOnce(ctx, req) })
		r.eventually("it runs", func() bool { return r.timesRun("quota") > 0 })
		r.refresh()
		r.create(ctx, other, of("runs", onNode(2)))
		r.fails("a third", failureOf(other.Create(ctx, of("runs", onNode(2)))), api.CodeQuotaExceeded)
		release()
		r.ok(failureOf(run()))
		r.create(ctx, other, of("runs", onNode(2)))
	})
	r.part("OfSnapshots", func(r launchRig) {
		take := func(key string, node int) (*api.Snapshot, error) {
			ctx := service.WithQuota(r.keyed(key), api.Quota{Snapshots: 1})
			source := r.create(r.keyed(key+" source"), g, of("snapshots", onNode(node)))
			return r.Gateways[node].CreateSnapshot(ctx, source.ID, api.SnapshotRequest{Labels: source.Labels})
		}
		r.ok(failureOf(take("first", 0)))
		r.fails("a second", failureOf(take("second", 1)), api.CodeQuotaExceeded)
		r.ok(failureOf(take("first", 0)))
	})
	// No one node sees both uses of the key.
	r.part("OfSnapshotsUnderOneKey", func(r launchRig) {
		ctx := service.WithQuota(r.keyed(""), api.Quota{Snapshots: 1})
		end, err := g.ReserveSnapshot(ctx, "another sandbox", "one key")
		r.ok(err)
		defer end()
		source := r.create(r.Context(), g, of("one key", onNode(0)))
		r.fails("a second", failureOf(other.CreateSnapshot(ctx, source.ID, api.SnapshotRequest{Labels: source.Labels})), api.CodeQuotaExceeded)
	})
}

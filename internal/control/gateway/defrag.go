package gateway

import (
	"context"
	"slices"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

// defragment frees room for what waits in this replica's queue, whether or not there is a leader. The replicas take turns.
func (g *Gateway) defragment() {
	const shapesTried = 4
	patience := 4 * g.cfg.PollInterval // room mostly comes by itself
	blocked := func() []queue.Backlog {
		backlogs := slices.DeleteFunc(g.queue.Backlogs(), func(b queue.Backlog) bool { return b.Elsewhere || b.Blocked < patience })
		return backlogs[:min(len(backlogs), shapesTried)]
	}
	for pause(g.closing, patience) {
		if len(g.up()) < 2 || len(blocked()) == 0 {
			continue
		}
		_ = g.exclusively(g.closing, "defragment/", func() error { // the next round tries again
			for _, backlog := range blocked() {
				if g.makeRoom(g.closing, backlog.Request) {
					break
				}
			}
			return nil
		})
	}
}

// makeRoom reports whether it has moved anything.
func (g *Gateway) makeRoom(ctx context.Context, req placement.Request) bool {
	plan, found := g.cluster.PlanRoom(req, func(nodeID string) (sandboxes []placement.Sandbox) {
		if m := g.member(nodeID); m != nil {
			sandboxes, _ = g.residentsOf(ctx, m, true) // then the plan does without this node
		}
		return sandboxes
	}, g.movePolicy())
	if found {
		g.log.Info("moving sandboxes to make room", "node", plan.From, "sandboxes", len(plan.Moves))
	}
	return found && g.carryOut(ctx, plan) > 0
}

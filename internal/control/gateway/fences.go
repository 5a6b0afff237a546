package gateway

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// A sandbox that is restored or destroyed while its node is out of reach leaves a fence against that node with all the others, whose
// statuses say so. Each gateway, also one that has just started, has a fenced node learn of that before it sends it a sandbox's call.

// fenceFor returns the whereabouts that supersede what is known of a sandbox, and whatever nodes that are out of reach may know.
func (g *Gateway) fenceFor(id string, known ...link.Whereabouts) link.Whereabouts {
	// Moves count up from a term one by one, so this passes any that are not known, even if clocks differ.
	const leap = 1 << 20
	v := g.view.Load()
	fence, suspects := link.Whereabouts{SandboxID: id, Term: time.Now().UnixMicro()}, append(slices.Collect(maps.Keys(v.byID)), homeOf(id))
	for _, w := range known {
		fence.Term, suspects = max(fence.Term, w.Term+leap), append(suspects, w.Node)
	}
	fence.Against = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(suspects))), func(nodeID string) bool {
		// One that is named may have come back just now.
		return nodeID == "" || g.Reaches(nodeID) && !slices.ContainsFunc(known, func(w link.Whereabouts) bool { return w.Node == nodeID })
	})
	return fence
}

// raise gives a fence to the nodes, and waits until the other replicas have seen it there.
func (g *Gateway) raise(ctx context.Context, fence link.Whereabouts) error {
	_, err := gather(ctx, g, func(m *member) (*struct{}, error) {
		return link.LearnRoute.Call(ctx, m.Peer, []link.Whereabouts{fence})
	})
	if err == nil {
		pause(ctx, 2*g.cfg.PollInterval)
		g.refresh(ctx)
	}
	return err
}

// deliverFences makes no call, as a rule.
func (g *Gateway) deliverFences(ctx context.Context, m *member) error {
	if _, fenced := slices.BinarySearch(g.view.Load().fenced, m.id); !fenced {
		return nil
	}
	select {
	case outcome := <-g.moves.delivering.DoChan(m.id, func() (any, error) { return nil, g.deliver(g.closing, m) }):
		return outcome.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Gateway) deliver(ctx context.Context, to *member) error {
	holders := slices.DeleteFunc(slices.Clone(g.up()), func(m *member) bool { return !slices.Contains(m.status().Fenced, to.id) })
	latest := map[string]link.Whereabouts{}
	for _, a := range each(holders, func(m *member) (*[]link.Whereabouts, error) { return link.FencesRoute.Call(ctx, m.Peer, to.id) }) {
		if a.err != nil {
			return a.err
		}
		for _, w := range *a.value {
			if w.Term > latest[w.SandboxID].Term {
				latest[w.SandboxID] = w
			}
		}
	}
	if len(latest) == 0 {
		return nil
	}
	fences := slices.Collect(maps.Values(latest))
	if _, err := link.LearnRoute.Call(ctx, to.Peer, fences); err != nil {
		return err
	}
	each(holders, func(m *member) (*struct{}, error) { // one that fails has them delivered again
		return link.UnfenceRoute.Call(ctx, m.Peer, link.Unfence{Node: to.id, Learnt: fences})
	})
	return nil
}

// tendFences ends the stale copies on a node that has returned, though nobody calls them.
func (g *Gateway) tendFences() {
	for pause(g.closing, g.cfg.PollInterval) {
		for _, nodeID := range g.view.Load().fenced {
			if m := g.member(nodeID); m != nil && m.isUp() {
				_ = g.deliverFences(g.closing, m) // the next round tries again
			}
		}
	}
}

package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// One node keeps a snapshot, and has the last word on it. Another that needs it lists a copy, which is checked before each use.

// keeperHint holds for one view, as a node that comes may have a snapshot of the same name.
type keeperHint struct {
	keeper *member
	view   *view
}

// holding is a snapshot, and a node that has it. If there is none its Snapshot is nil, and the node knows how to say so.
type holding struct {
	link.Held
	holder *member
}

func (h holding) isKept() bool { return h.Snapshot != nil && h.Keeper == h.holder.id }

// compareHoldings puts first what is kept, then the newer, and then the copy in the clear, which can go to any node.
func compareHoldings(a, b holding) int {
	place := func(isLast bool) int {
		if isLast {
			return 1
		}
		return 0
	}
	return cmp.Or(place(!a.isKept())-place(!b.isKept()), b.Snapshot.CreatedAt.Compare(a.Snapshot.CreatedAt), place(a.Shape.Encrypted)-place(b.Shape.Encrypted))
}

func (g *Gateway) findSnapshot(ctx context.Context, ref string) (holding, error) {
	v := g.view.Load()
	hint, _ := g.moves.keepers.Get(ref)
	likely := hint.keeper
	if hint.view != v && strings.HasPrefix(ref, snapshotIDPrefix) {
		likely = cmp.Or(hint.keeper, v.byID[homeOf(ref)])
	} else if hint.view != v {
		likely = nil
	}
	if likely != nil && likely.isUp() {
		if held, err := link.FindSnapshotRoute.Call(ctx, likely.Peer, ref); err == nil && held.Keeper == likely.id {
			return holding{*held, likely}, nil
		}
	}
	found, err := g.surveySnapshot(ctx, ref)
	if err != nil {
		return holding{}, err
	} else if len(found) > 0 {
		if found[0].isKept() {
			g.moves.keepers.Add(ref, keeperHint{found[0].holder, v})
		}
		return found[0], nil
	}
	if err := g.checkNotHidden(ref); err != nil {
		return holding{}, err
	}
	if likely = cmp.Or(hint.keeper, v.byID[homeOf(ref)]); likely == nil || !likely.isUp() { // which has the result of an earlier call
		likely, err = v.nodeFor(ref)
	}
	return holding{holder: likely}, err
}

// checkNotHidden fails if a snapshot that no node has may be on one that has just gone down.
func (g *Gateway) checkNotHidden(ref string) error {
	for _, m := range g.view.Load().byID {
		if !m.isUp() && !g.isLost(m) && (m.status().Snapshots > 0 || m.id == homeOf(ref)) {
			return api.Errorf(api.CodeUnavailable, "node %s does not answer, and may have the snapshot %.64q", m.id, ref)
		}
	}
	return nil
}

// surveySnapshot asks all nodes. It returns what they keep, newest first, and then the copies; or if nothing is kept, the copies whose
// keeper is out of reach. It deletes the other copies, which have missed a change.
func (g *Gateway) surveySnapshot(ctx context.Context, ref string) (found []holding, _ error) {
	// Twice, as one round may miss both ends of a handover, or of a name that passes to another snapshot.
	for range 2 {
		answers, err := gather(ctx, g, func(m *member) (*link.Held, error) { return link.FindSnapshotRoute.Call(ctx, m.Peer, ref) })
		if err != nil {
			return nil, err
		}
		found = nil
		for _, a := range answers {
			if a.value.Snapshot != nil {
				found = append(found, holding{*a.value, a.from})
			}
		}
		slices.SortStableFunc(found, compareHoldings)
		if len(found) > 0 && found[0].isKept() {
			return found, nil
		}
	}
	var standing []holding
	for _, h := range found {
		if !g.Reaches(h.Keeper) {
			standing = append(standing, h)
		} else if _, err := link.DropCopyRoute.Call(ctx, h.holder.Peer, h.Snapshot.ID); err != nil {
			return nil, err
		}
	}
	return standing, nil
}

func onSnapshot[T any](ctx context.Context, g *Gateway, ref string, call func(*member) (T, error)) (result T, _ error) {
	found, err := g.findSnapshot(ctx, ref)
	if err != nil {
		return result, err
	}
	result, err = call(found.holder)
	return result, g.explainMissing(ref, err)
}

// explainMissing blames the platform for a snapshot that may have gone with its node.
func (g *Gateway) explainMissing(ref string, err error) error {
	if m := g.member(homeOf(ref)); api.CodeOf(err) == api.CodeSnapshotNotFound && m != nil && g.isLost(m) && m.status().Snapshots > 0 {
		lost := api.Errorf(api.CodeSnapshotNotFound, "no node has snapshot %.64q, and node %s, which took it, is lost", ref, m.id)
		lost.Blame = api.BlamePlatform
		return lost
	}
	return err
}

// steerToSnapshot narrows where a create from a snapshot may go, and fills in its size.
func (g *Gateway) steerToSnapshot(ctx context.Context, want *demand) error {
	if want.suits != nil { // a fork has seen to it
		return nil
	}
	found, err := g.findSnapshot(ctx, want.sandbox.Snapshot)
	if err != nil {
		return err
	}
	like := &found.Shape.Sandbox
	want.size = api.Quota{CPUs: like.CPUs, MemoryMB: like.MemoryMB, DiskMB: like.DiskMB}
	if found.Snapshot == nil || found.Shape.Bound && want.sandbox.Volumes == nil {
		want.only = found.holder
		return nil
	}
	like.Runtime = cmp.Or(want.sandbox.Runtime, like.Runtime)
	want.suits = g.able(found.Shape, found.Snapshot.Memory && !want.sandbox.FilesOnly)
	return nil
}

// prepareSnapshot gives a node the snapshot that a create names.
func (g *Gateway) prepareSnapshot(ctx context.Context, m *member, req *api.CreateRequest) error {
	return g.bringSnapshot(ctx, m, req.Snapshot)
}

// bringSnapshot has an ID or a name, which may be empty, mean on a node what it means in the cluster.
func (g *Gateway) bringSnapshot(ctx context.Context, m *member, ref string) error {
	if ref == "" {
		return nil
	}
	ctx = api.WithIdempotencyKey(ctx, "")
	found, err := g.findSnapshot(ctx, ref)
	if err != nil || found.Snapshot == nil || found.holder == m {
		return err
	}
	return errorOf(link.CopySnapshotRoute.Call(ctx, m.Peer, link.SnapshotCopy{Held: found.Held, From: found.holder.asLinked()}))
}

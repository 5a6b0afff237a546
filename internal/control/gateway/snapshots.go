package gateway

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func (g *Gateway) ListSnapshots(ctx context.Context, req api.SnapshotListRequest) (*api.SnapshotList, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.SnapshotList, error) { return m.ListSnapshots(ctx, req) })
	if err != nil {
		return nil, err
	}
	list, more := new(api.SnapshotList), false
	for _, a := range answers {
		list.Snapshots, more = append(list.Snapshots, a.value.Snapshots...), more || a.value.Next != ""
	}
	list.Snapshots, list.Next = mergePages(list.Snapshots, more, req.Limit, func(s api.Snapshot) (time.Time, string) { return s.CreatedAt, s.ID })
	return list, nil
}

func (g *Gateway) CreateSnapshot(ctx context.Context, id string, req api.SnapshotRequest) (*api.Snapshot, error) {
	ctx, end, err := g.withSnapshotQuota(ctx, id, req.Labels[api.ProjectLabel])
	if err != nil {
		return nil, err
	}
	defer end()
	return g.naming(ctx, req.Name, func(taken holding) (*api.Snapshot, error) {
		if taken.Snapshot != nil && taken.Snapshot.SandboxID != id {
			return nil, errNameTaken(req.Name)
		}
		return onSandbox(ctx, g, id, func(m *member) (*api.Snapshot, error) {
			if taken.Snapshot != nil { // then the node tells a repeat from a clash
				if err := g.bringSnapshot(ctx, m, req.Name); err != nil {
					return nil, err
				}
			}
			return m.CreateSnapshot(ctx, id, req)
		})
	})
}

// naming runs a call that gives a snapshot a name, if any, while no other can give it. It tells the call what has the name now.
func (g *Gateway) naming(ctx context.Context, name string, call func(taken holding) (*api.Snapshot, error)) (snap *api.Snapshot, err error) {
	if name == "" {
		return call(holding{})
	}
	err = g.exclusively(ctx, "snapshot-name/"+digest(name), func() error {
		taken, err := g.findSnapshot(ctx, name)
		if err == nil {
			snap, err = call(taken)
		}
		return err
	})
	return snap, err
}

func errNameTaken(name string) error {
	return api.Errorf(api.CodeSnapshotExists, "there is a snapshot %.200q already: delete it, or choose another name", name)
}

func (g *Gateway) ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.ScheduleSnapshots(ctx, id, req) })
}

func (g *Gateway) Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error) {
	return onSandbox(ctx, g, id, withSnapshot(ctx, g, req.From, func(m *member) (*api.Diff, error) { return m.Diff(ctx, id, req) }))
}

// withSnapshot is for a call that names a snapshot, or may, beside what decides its node.
func withSnapshot[T any](ctx context.Context, g *Gateway, ref string, call func(*member) (T, error)) func(*member) (T, error) {
	return func(m *member) (result T, err error) {
		if err = g.bringSnapshot(ctx, m, ref); err == nil {
			result, err = call(m)
		}
		return result, g.explainMissing(ref, err)
	}
}

func (g *Gateway) Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, withSnapshot(ctx, g, req.Snapshot, func(m *member) (*api.Sandbox, error) { return m.Reset(ctx, id, req) }))
}

func (g *Gateway) GetSnapshot(ctx context.Context, ref string) (*api.Snapshot, error) {
	found, err := g.findSnapshot(ctx, ref)
	if err != nil || found.Snapshot != nil {
		return found.Snapshot, err
	}
	snap, err := found.holder.GetSnapshot(ctx, ref)
	return snap, g.explainMissing(ref, err)
}

func (g *Gateway) UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error) {
	return g.naming(ctx, req.Name, func(taken holding) (snap *api.Snapshot, _ error) {
		found, err := g.findSnapshot(ctx, ref)
		switch {
		case err != nil:
			return nil, err
		case found.Snapshot == nil: // this may be a repeat of the call that took its name away
			return cmp.Or(taken.holder, found.holder).UpdateSnapshot(ctx, ref, req)
		case taken.Snapshot != nil && taken.Snapshot.ID != found.Snapshot.ID && !req.Replace:
			return nil, errNameTaken(req.Name)
		}
		err = g.changeSnapshot(ctx, found.Snapshot.ID, func(kept, copies []holding) (err error) {
			if len(kept) == 0 {
				return api.Errorf(api.CodeUnavailable, "the node that keeps snapshot %.64q does not answer", ref)
			}
			for _, h := range kept {
				if snap, err = h.holder.UpdateSnapshot(ctx, ref, req); err != nil {
					return err
				}
			}
			for _, h := range copies {
				h.Snapshot = snap
				_, _ = link.CopySnapshotRoute.Call(ctx, h.holder.Peer, link.SnapshotCopy{Held: h.Held}) // it is checked before its next use
			}
			return nil
		})
		if err == nil && req.Replace {
			err = g.deleteRivals(ctx, snap)
		}
		return snap, err
	})
}

// deleteRivals leaves a snapshot the only one with its name.
func (g *Gateway) deleteRivals(ctx context.Context, snap *api.Snapshot) error {
	named, err := g.surveySnapshot(ctx, snap.Name)
	for _, h := range named {
		if err == nil && h.Snapshot.ID != snap.ID {
			err = h.holder.DeleteSnapshot(ctx, h.Snapshot.ID)
		}
	}
	return err
}

// changeSnapshot calls change with all that the nodes have of a snapshot, while no other can change it or hand it over.
func (g *Gateway) changeSnapshot(ctx context.Context, id string, change func(kept, copies []holding) error) error {
	return g.exclusively(ctx, "snapshot/"+id, func() error {
		all, err := g.surveySnapshot(ctx, id)
		if err != nil {
			return err
		}
		return change(slices.DeleteFunc(slices.Clone(all), func(h holding) bool { return !h.isKept() }), slices.DeleteFunc(all, holding.isKept))
	})
}

// DeleteSnapshot waits for a keeper that is down until that is lost.
func (g *Gateway) DeleteSnapshot(ctx context.Context, ref string) error {
	found, err := g.findSnapshot(ctx, ref)
	if err != nil || found.Snapshot == nil {
		return err
	}
	if m := g.member(found.Keeper); m != nil && !m.isUp() && !g.isLost(m) {
		return api.Errorf(api.CodeUnavailable, "the node that keeps snapshot %.64q does not answer", ref)
	}
	return g.changeSnapshot(ctx, found.Snapshot.ID, func(kept, copies []holding) error {
		for _, group := range [...][]holding{kept, copies} {
			var holders []*member
			for _, h := range group {
				holders = append(holders, h.holder)
			}
			for _, a := range each(holders, noValue(func(m *member) error { return m.DeleteSnapshot(ctx, found.Snapshot.ID) })) {
				if a.err != nil {
					return a.err
				}
			}
		}
		return nil
	})
}

func (g *Gateway) DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (*api.Diff, error) {
	return onSnapshot(ctx, g, ref, withSnapshot(ctx, g, req.From, func(m *member) (*api.Diff, error) { return m.DiffSnapshot(ctx, ref, req) }))
}

func (g *Gateway) TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error) {
	return onSnapshot(ctx, g, ref, func(m *member) (*api.Image, error) {
		return g.makeImageAt(ctx, m, func(m *member) (*api.Image, error) { return m.TagSnapshot(ctx, ref, req) })
	})
}

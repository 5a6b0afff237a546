package gateway

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// steerToSnapshot narrows where a create from a snapshot may go, and fills in its size.
func (g *Gateway) steerToSnapshot(ctx context.Context, want *demand) (err error) {
	want.only, err = g.holderOf(ctx, want.sandbox.Snapshot)
	return err
}

// prepareSnapshot gives a node the snapshot that a create names. It may change req, but alike for each repeat.
func (g *Gateway) prepareSnapshot(context.Context, *member, *api.CreateRequest) error { return nil }

// holderOf returns the node that has a snapshot, or else any, which knows how to say that there is none.
func (g *Gateway) holderOf(ctx context.Context, ref string) (*member, error) {
	if m := g.member(homeOf(ref)); m != nil {
		return m, nil
	}
	found, err := gather(ctx, g, func(m *member) (*api.Snapshot, error) { return m.GetSnapshot(ctx, ref) }, api.CodeSnapshotNotFound)
	if err != nil {
		return g.nodeFor(ref)
	}
	return found[0].from, nil
}

func onSnapshot[T any](ctx context.Context, g *Gateway, ref string, call func(*member) (T, error)) (result T, _ error) {
	m, err := g.holderOf(ctx, ref)
	if err != nil {
		return result, err
	}
	return call(m)
}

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
	ctx, end, err := g.withSnapshotQuota(ctx, req.Labels[api.ProjectLabel])
	if err != nil {
		return nil, err
	}
	defer end()
	return onSandbox(ctx, g, id, func(m *member) (*api.Snapshot, error) { return m.CreateSnapshot(ctx, id, req) })
}

func (g *Gateway) ScheduleSnapshots(ctx context.Context, id string, req api.SnapshotSchedule) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.ScheduleSnapshots(ctx, id, req) })
}

func (g *Gateway) Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Diff, error) { return m.Diff(ctx, id, req) })
}

func (g *Gateway) Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error) {
	return onSandbox(ctx, g, id, func(m *member) (*api.Sandbox, error) { return m.Reset(ctx, id, req) })
}

func (g *Gateway) GetSnapshot(ctx context.Context, ref string) (*api.Snapshot, error) {
	return onSnapshot(ctx, g, ref, func(m *member) (*api.Snapshot, error) { return m.GetSnapshot(ctx, ref) })
}

func (g *Gateway) UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error) {
	update := func() (*api.Snapshot, error) {
		return onSnapshot(ctx, g, ref, func(m *member) (*api.Snapshot, error) { return m.UpdateSnapshot(ctx, ref, req) })
	}
	if !req.Replace || req.Name == "" {
		return update()
	}
	// Other nodes may have the name too. They are asked first, so that two replacements at once cannot delete each other.
	rivals, err := gather(ctx, g, func(m *member) (*api.Snapshot, error) { return m.GetSnapshot(ctx, req.Name) }, api.CodeSnapshotNotFound)
	if err != nil && api.CodeOf(err) != api.CodeSnapshotNotFound {
		return nil, err
	}
	snap, err := update()
	if err != nil {
		return nil, err
	}
	for _, rival := range rivals {
		if rival.value.ID != snap.ID {
			if err := rival.from.DeleteSnapshot(context.WithoutCancel(ctx), rival.value.ID); err != nil {
				return nil, err
			}
		}
	}
	return snap, nil
}

func (g *Gateway) DeleteSnapshot(ctx context.Context, ref string) error {
	return errorOf(onSnapshot(ctx, g, ref, noValue(func(m *member) error { return m.DeleteSnapshot(ctx, ref) })))
}

func (g *Gateway) DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (*api.Diff, error) {
	return onSnapshot(ctx, g, ref, func(m *member) (*api.Diff, error) { return m.DiffSnapshot(ctx, ref, req) })
}

func (g *Gateway) TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error) {
	return onSnapshot(ctx, g, ref, func(m *member) (*api.Image, error) {
		return g.makeImageAt(ctx, m, func(m *member) (*api.Image, error) { return m.TagSnapshot(ctx, ref, req) })
	})
}

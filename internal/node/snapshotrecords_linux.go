package node

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// GetSnapshot returns a snapshot's record.
func (n *Node) GetSnapshot(_ context.Context, ref string) (*api.Snapshot, error) {
	snap, err := n.snapshots.Find(ref)
	if err != nil {
		return nil, err
	}
	defer snap.Release()
	return snap.View(), nil
}

// ListSnapshots returns a page of snapshots, oldest first.
func (n *Node) ListSnapshots(_ context.Context, req api.SnapshotListRequest) (*api.SnapshotList, error) {
	records := slices.DeleteFunc(n.snapshots.Records(), func(r *snapshot.Record) bool {
		return r.SandboxID != cmp.Or(req.SandboxID, r.SandboxID) || r.Job != cmp.Or(req.Job, r.Job) || !hasLabels(r.Labels, req.Labels)
	})
	records, next, err := page(records, req.Limit, req.Cursor, func(r *snapshot.Record) string { return service.Position(r.CreatedAt, r.ID) })
	if err != nil {
		return nil, err
	}
	list := &api.SnapshotList{Snapshots: make([]api.Snapshot, len(records)), Next: next}
	for i, r := range records {
		list.Snapshots[i] = *r.View()
	}
	return list, nil
}

// UpdateSnapshot names a snapshot, or moves its end.
func (n *Node) UpdateSnapshot(ctx context.Context, ref string, req api.SnapshotUpdate) (*api.Snapshot, error) {
	ttl := *cmp.Or(req.TTLSeconds, new(float64))
	if err := firstError(checkOptionalName("name", req.Name), checkSeconds("ttl_seconds", ttl)); err != nil {
		return nil, err
	}
	if req.Name == "" && req.TTLSeconds == nil {
		return nil, invalid("give a name, ttl_seconds or both")
	} else if req.Replace && req.Name == "" {
		return nil, invalid("replace needs a name")
	}
	return repeatable(ctx, n, "update snapshot "+ref, req, func(call) (*api.Snapshot, error) {
		old, err := n.GetSnapshot(ctx, ref)
		if err == nil {
			err = n.fence(ctx, old.Job)
		}
		if rival, missing := n.GetSnapshot(ctx, req.Name); err == nil && req.Replace && missing == nil {
			err = n.fence(ctx, rival.Job)
		}
		if err != nil {
			return nil, err
		}
		leased := n.jobNamed(old.Job).hasLease()
		return n.snapshots.Update(old.ID, req.Replace, func(r *snapshot.Record) {
			if r.Name = cmp.Or(req.Name, r.Name); req.TTLSeconds != nil || !r.ChosenTTL {
				setExpiry(r, ttl, leased)
			}
		})
	})
}

// DeleteSnapshot returns once the disk that only this snapshot needed is free.
func (n *Node) DeleteSnapshot(ctx context.Context, ref string) error {
	old, missing := n.GetSnapshot(ctx, ref)
	if missing != nil {
		return nil //nolint:nilerr // it is gone already
	}
	if err := n.fence(ctx, old.Job); err != nil {
		return err
	}
	if err := n.enter(); err != nil {
		return err
	}
	defer n.busy.Done()
	defer n.snapshots.Wait()
	return n.snapshots.Delete(func(r *snapshot.Record) bool { return r.ID == old.ID })
}

// recoverSnapshots finishes what a crash or a reboot has left undone to unnamed snapshots.
func (n *Node) recoverSnapshots() (errs error) {
	for _, r := range n.snapshots.Records() {
		var err error
		switch j := n.jobNamed(r.Job); {
		case r.Name != "":
		case r.CreatedAt.Before(j.EndedAt):
			err = n.snapshots.Delete(func(other *snapshot.Record) bool { return other.ID == r.ID })
		case r.ExpiresAt.IsZero() && !j.hasLease():
			_, err = n.snapshots.Update(r.ID, false, func(r *snapshot.Record) { setExpiry(r, 0, false) })
		}
		errs = errors.Join(errs, err)
	}
	return errs
}

// withSnapshot runs work with the snapshot held, and a context that also ends with the node.
func (n *Node) withSnapshot(ctx context.Context, ref string, work func(context.Context, *snapshot.Snapshot) error) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.busy.Done()
	snap, err := n.snapshots.Find(ref)
	if err != nil {
		return err
	}
	defer snap.Release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.closing, cancel)()
	if err = work(ctx, snap); err != nil && n.closing.Err() != nil {
		return errClosed
	}
	return err
}

// findOfImage holds and returns a snapshot that has the same image as something else.
func (n *Node) findOfImage(ref, imageID string) (*snapshot.Snapshot, error) {
	snap, err := n.snapshots.Find(ref)
	if err == nil && snap.Record().ImageID != imageID {
		defer snap.Release()
		return nil, invalid("snapshot %q is of another image, or another version of it: %s", ref, snap.Record().Image)
	}
	return snap, err
}

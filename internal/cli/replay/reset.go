package replay

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// isReturnedTo reports whether the step took a snapshot that the sandbox was later reset to.
func (p *Plan) isReturnedTo(taken *step) bool {
	return taken.Snapshot != nil && slices.ContainsFunc(p.steps, func(s *step) bool { return s.Reset != nil && s.Reset.Snapshot == taken.Snapshot.ID })
}

func (r *runner) snapshot(ctx context.Context, s *step) error {
	snap, err := r.svc.CreateSnapshot(ctx, r.id, api.SnapshotRequest{Memory: s.Snapshot.Memory})
	if err == nil {
		r.snapshots[s.Snapshot.ID] = snap.ID
	}
	return err
}

// reset uses the replay's own snapshot if it has taken one, and else the recorded one.
func (r *runner) reset(ctx context.Context, s *step) error {
	req := *s.Reset
	if own, taken := r.snapshots[req.Snapshot]; taken {
		req.Snapshot = own
	}
	_, err := r.svc.Reset(ctx, r.id, req)
	if api.CodeOf(err) == api.CodeSnapshotNotFound {
		r.report.Incomplete = fmt.Sprintf("event %d is a reset to another sandbox's snapshot, which is gone", s.Seq)
		return nil
	}
	return err
}

func (r *runner) deleteSnapshots(ctx context.Context) {
	for _, id := range r.snapshots {
		_ = r.svc.DeleteSnapshot(context.WithoutCancel(ctx), id) // one that is left expires
	}
}

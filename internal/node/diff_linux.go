package node

import (
	"context"
	"path"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// Diff lists what has changed in a sandbox.
func (n *Node) Diff(ctx context.Context, id string, req api.DiffRequest) (*api.Diff, error) {
	if err := validateDiff(&req); err != nil {
		return nil, err
	}
	var origin *snapshot.Snapshot
	now, err := n.captureByID(ctx, id, false, func(s *sandbox) { origin = s.origin.Hold() })
	if err != nil {
		return nil, err
	}
	defer now.Release()
	defer origin.Release()
	return n.diff(ctx, origin, now, req)
}

// DiffSnapshot lists what a snapshot changes.
func (n *Node) DiffSnapshot(ctx context.Context, ref string, req api.DiffRequest) (diff *api.Diff, err error) {
	if err := validateDiff(&req); err != nil {
		return nil, err
	}
	err = n.withSnapshot(ctx, ref, func(ctx context.Context, snap *snapshot.Snapshot) error {
		diff, err = n.diff(ctx, nil, snap, req)
		return err
	})
	return diff, err
}

func (n *Node) diff(ctx context.Context, from, to *snapshot.Snapshot, req api.DiffRequest) (_ *api.Diff, err error) {
	if req.From != "" {
		if from, err = n.findOfImage(req.From, to.Record().ImageID); err != nil {
			return nil, err
		}
		defer from.Release()
		if err := checkSameParts(from, to.Record().Parts, false); err != nil {
			return nil, err
		}
	}
	return to.Diff(ctx, from, req.Path, req.Limit)
}

func validateDiff(req *api.DiffRequest) error {
	setDefault(&req.Limit, api.DefaultDiffSize)
	setDefault(&req.Path, "/")
	err := firstError(checkOptionalName("from", req.From), checkAbsolute("path", req.Path), checkCount("limit", req.Limit, api.MaxDiffSize))
	req.Path = path.Clean(req.Path)
	return err
}

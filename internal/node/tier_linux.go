package node

import (
	"context"

	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

func (cfg *Config) checkTier() error {
	if cfg.SnapshotBudgetBytes < 0 || cfg.SnapshotBudgetBytes > 0 && cfg.TierRepository == "" {
		return invalid("a budget for snapshots must be positive, and needs a tier repository for those that exceed it")
	}
	return tier.Options{Repository: cfg.TierRepository}.Check()
}

func (n *Node) tierOptions() tier.Options {
	opts := tier.Options{Repository: n.cfg.TierRepository, Owner: n.data.nodeID}
	if n.key != nil { // a nil pointer would make an interface that is not nil
		opts.Key = n.key
	}
	return opts
}

// recall brings a snapshot, which may be nil, back to the disk. A stopping node does not wait for that.
func (n *Node) recall(ctx context.Context, snap *snapshot.Snapshot) error {
	if snap == nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.closing, func() { cancel(errClosed) })()
	return snap.Recall(ctx)
}

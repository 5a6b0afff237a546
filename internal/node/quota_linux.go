package node

import (
	"context"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// claims are what projects are about to have.
type claims struct {
	mu      sync.Mutex
	pending map[*api.Quota]string // to the project
}

func sizeOf(cpus float64, memoryMB, diskMB int64) api.Quota {
	return api.Quota{Sandboxes: 1, CPUs: cpus, MemoryMB: memoryMB, DiskMB: diskMB}
}

// claim makes room in the request's quota. Release gives that up, and may be repeated. It first runs its argument, unless nil,
// so that what that lists is never counted twice.
func (n *Node) claim(ctx context.Context, project string, wanted api.Quota) (release func(list func()), err error) {
	if refusal := link.CallerOf(ctx).Refusal; refusal != nil {
		return nil, refusal
	}
	quota := service.Quota(ctx)
	if quota == (api.Quota{}) {
		return runIfAny, nil
	}
	n.claims.mu.Lock()
	defer n.claims.mu.Unlock()
	total := wanted
	add := func(q api.Quota) { total = link.Sum(total, q) }
	for claimed, owner := range n.claims.pending {
		if owner == project {
			add(*claimed)
		}
	}
	if wanted.Snapshots > 0 {
		for _, r := range n.snapshots.Records() {
			if r.Labels[api.ProjectLabel] == project {
				total.Snapshots++
			}
		}
	} else {
		for _, s := range n.all() {
			if view := &s.record.Load().Sandbox; s.visible() && view.Labels[api.ProjectLabel] == project {
				add(sizeOf(view.CPUs, view.MemoryMB, view.DiskMB))
			}
		}
	}
	if err := service.CheckQuota(wanted, total, quota); err != nil {
		return nil, err
	}
	n.claims.pending[&wanted] = project
	return func(list func()) {
		n.claims.mu.Lock()
		defer n.claims.mu.Unlock()
		runIfAny(list)
		delete(n.claims.pending, &wanted)
	}, nil
}

func runIfAny(work func()) {
	if work != nil {
		work()
	}
}

package node

import (
	"context"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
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
	quota := service.Quota(ctx)
	if quota == (api.Quota{}) {
		return runIfAny, nil
	}
	n.claims.mu.Lock()
	defer n.claims.mu.Unlock()
	total := wanted
	add := func(q api.Quota) {
		total.Sandboxes, total.Snapshots = total.Sandboxes+q.Sandboxes, total.Snapshots+q.Snapshots
		total.CPUs, total.MemoryMB, total.DiskMB = total.CPUs+q.CPUs, total.MemoryMB+q.MemoryMB, total.DiskMB+q.DiskMB
	}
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
	if err := firstError(
		checkQuota("sandboxes", wanted.Sandboxes, total.Sandboxes, quota.Sandboxes), checkQuota("snapshots", wanted.Snapshots, total.Snapshots, quota.Snapshots),
		checkQuota("cpus", wanted.CPUs, total.CPUs, quota.CPUs), checkQuota("memory_mb", wanted.MemoryMB, total.MemoryMB, quota.MemoryMB),
		checkQuota("disk_mb", wanted.DiskMB, total.DiskMB, quota.DiskMB),
	); err != nil {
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

func checkQuota[T int | int64 | float64](name string, wanted, total, quota T) error {
	const rounding = 1e-6 // of a sum of fractions of a core
	if wanted > 0 && quota > 0 && float64(total) > float64(quota)+rounding {
		return api.Errorf(api.CodeQuotaExceeded, "the project's quota of %s is %v, and this would make it %v", name, quota, total)
	}
	return nil
}

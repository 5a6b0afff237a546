package service

import (
	"cmp"
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

type quotaKey struct{}

// WithQuota has a node hold the calls under ctx to a quota, which counts all that has the same api.ProjectLabel.
func WithQuota(ctx context.Context, quota api.Quota) context.Context {
	return context.WithValue(ctx, quotaKey{}, quota)
}

// Quota returns what WithQuota has set, or no bounds.
func Quota(ctx context.Context) api.Quota {
	quota, _ := ctx.Value(quotaKey{}).(api.Quota)
	return quota
}

// CheckQuota refuses what is wanted if the total, which has it, is over the quota in a way that it adds to.
func CheckQuota(wanted, total, quota api.Quota) error {
	return cmp.Or(
		checkQuota("sandboxes", wanted.Sandboxes, total.Sandboxes, quota.Sandboxes), checkQuota("snapshots", wanted.Snapshots, total.Snapshots, quota.Snapshots),
		checkQuota("cpus", wanted.CPUs, total.CPUs, quota.CPUs), checkQuota("memory_mb", wanted.MemoryMB, total.MemoryMB, quota.MemoryMB),
		checkQuota("disk_mb", wanted.DiskMB, total.DiskMB, quota.DiskMB),
	)
}

func checkQuota[T int | int64 | float64](name string, wanted, total, quota T) error {
	const rounding = 1e-6 // of a sum of fractions of a core
	if wanted > 0 && quota > 0 && float64(total) > float64(quota)+rounding {
		return api.Errorf(api.CodeQuotaExceeded, "the project's quota of %s is %v, and this would make it %v", name, quota, total)
	}
	return nil
}

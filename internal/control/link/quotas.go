package link

import "github.com/sandlot-rl/sandlot/api"

// Sum adds two uses of a quota.
func Sum(a, b api.Quota) api.Quota {
	return api.Quota{
		Sandboxes: a.Sandboxes + b.Sandboxes, Snapshots: a.Snapshots + b.Snapshots,
		CPUs: a.CPUs + b.CPUs, MemoryMB: a.MemoryMB + b.MemoryMB, DiskMB: a.DiskMB + b.DiskMB,
	}
}

package native

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
)

// Usage returns what the workload has used. It may run beside Destroy, and fails once that has begun.
// Without a disk quota, the figures for the disk are zero.
func (b *Box) Usage() (api.Usage, error) {
	b.inUse.RLock()
	defer b.inUse.RUnlock()
	if b.ending {
		return api.Usage{}, api.Errorf(api.CodeSandboxNotFound, "the sandbox has been destroyed")
	}
	counted, err := b.group.Usage()
	usage := api.Usage{
		CPUSeconds: counted.CPU.Seconds(), MemoryBytes: counted.MemoryBytes, PeakMemoryBytes: counted.PeakMemoryBytes, Processes: counted.Threads,
	}
	if b.gvisor {
		usage.Processes = 0 // the cgroup holds gVisor's own threads
	}
	if b.diskID != nil {
		err = errors.Join(err, b.readDiskUsage(&usage))
	}
	// Checked last: a dead guest's process ID and loop device may have been another's just now.
	if b.guest.ended() {
		return api.Usage{}, api.Errorf(api.CodeSandboxLost, "the sandbox's guest has died")
	}
	if err != nil {
		return api.Usage{}, fmt.Errorf("read the sandbox's usage: %w", err)
	}
	return usage, nil
}

func (b *Box) readDiskUsage(usage *api.Usage) error {
	var fs unix.Statfs_t
	var errSpace error
	if b.disk != nil {
		errSpace = unix.Fstatfs(b.disk.Mount, &fs)
	} else { // an overlay reports its writable layer
		errSpace = unix.Statfs("/proc/"+strconv.Itoa(b.guest.pid)+"/root", &fs)
	}
	traffic, err := disk.TrafficOf(b.diskID.Loop)
	usage.DiskBytes = int64(fs.Blocks-fs.Bfree) * fs.Bsize
	usage.ReadBytes, usage.WrittenBytes = traffic.Read-b.trafficBefore.Read, traffic.Written-b.trafficBefore.Written
	return errors.Join(errSpace, err)
}

// WorkloadMemory returns the bytes that all workloads hold and the kernel cannot reclaim. On cgroup v2
// that includes the guests'. It is zero where the memory limit is waived.
func (r *Runtime) WorkloadMemory() int64 {
	var total int64
	var counted []string
	for _, root := range r.roots.Roots {
		if dir := root.Dirs[cgroup.Memory]; !slices.Contains(counted, dir) {
			held, _ := root.HeldMemory() // an earlier run's root may be gone
			total, counted = total+held.Bytes, append(counted, dir)
		}
	}
	return total
}

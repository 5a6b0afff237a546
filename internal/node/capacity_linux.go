package node

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/node/admission"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
)

// capacity divides the node's memory.
type capacity struct {
	admitted int64 // creates wait above this
	spare    int64 // best effort may use this much more
	ceiling  int64 // the kernel kills workloads at this
}

// maxQueue bounds the requests that wait, each of which holds a connection.
const maxQueue = 10000

func (cfg *Config) capacity() (capacity, error) {
	total := cfg.MemoryBytes
	if total == 0 {
		var err error
		if total, err = admission.HostMemory(); err != nil {
			return capacity{}, err
		}
	}
	headroom := int64(float64(total) * cfg.Headroom)
	return capacity{admitted: total - headroom, spare: headroom / 2, ceiling: total - headroom/4}, nil
}

// memoryUsed is the whole host's use, unless the node has been given a share of its own.
func (n *Node) memoryUsed() int64 {
	if n.cfg.MemoryBytes > 0 && n.runtime != nil {
		return n.runtime.WorkloadMemory()
	}
	return n.monitor.MemoryUsed()
}

// sandboxesWithinFileLimit leaves a tenth of the node's descriptors for connections and files.
func sandboxesWithinFileLimit() int {
	const descriptorsEach = 3
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur/10*9/descriptorsEach, math.MaxInt32))
}

func (n *Node) maxSandboxes() int {
	if n.cfg.MaxSandboxes > 0 {
		return n.cfg.MaxSandboxes
	}
	return max(sandboxesWithinFileLimit()-n.cfg.PoolSize, 1)
}

func (n *Node) openQueues() {
	n.creates = admission.New(admission.Config{
		Noun: "sandboxes", MemoryBytes: n.capacity.admitted, BestEffortBytes: n.capacity.spare, Overcommit: n.cfg.Overcommit,
		MaxLive: n.maxSandboxes(), MaxStarting: 4 * native.HostCPUs(), MaxWait: n.cfg.QueueWait, MaxQueue: maxQueue,
		Load: func() admission.Load { return admission.Load{MemoryBytes: n.memoryUsed()} },
	})
	n.commands = admission.New(admission.Config{Noun: "commands", MaxLive: n.cfg.MaxCommands, MaxWait: n.cfg.QueueWait, MaxQueue: maxQueue})
}

package bench

import (
	"context"
	"math"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/census"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

// memoryParts are the fields of /proc/meminfo that explain the total.
var memoryParts = []struct{ field, name string }{
	{"AnonPages", "anonymous"},
	{"SUnreclaim", "slab, unreclaimable"},
	{"PageTables", "page tables"},
	{"KernelStack", "kernel stacks"},
	{"Percpu", "per-CPU"},
	{"Shmem", "shared memory"},
	{"SReclaimable", "slab, reclaimable"},
	{"Buffers", "block device cache"},
	{"Cached", "file cache, with shared memory"},
}

func measureMemory(ctx context.Context, r *rig, result *Result) error {
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	before, err := observe(ctx, r)
	if err != nil {
		return err
	}
	if err := repeat(ctx, r.Concurrency[0], r.Idle, func(ctx context.Context) error {
		_, err := r.launch(ctx)
		return err
	}); err != nil {
		return err
	}
	after, err := observe(ctx, r)
	if err != nil {
		return err
	}

	addCosts(result, before, after, r.Idle)
	return nil
}

// addCosts shares out what the host has gained among live sandboxes.
func addCosts(result *Result, before, after observation, live int) {
	each := func(growth int64) float64 { return float64(growth) / float64(live) }
	// To a tenth, because the node's threads and the kernel's workers come and go.
	count := func(growth int) float64 { return math.Round(10*each(int64(growth))) / 10 }
	result.add(
		figure("memory", each(after.Unavailable()-before.Unavailable())/(1<<20), "MiB").atMost(3),
		figure("memory, with all caches", each(after.Occupied()-before.Occupied())/(1<<20), "MiB"),
	)
	for _, part := range memoryParts {
		result.add(figure("  "+part.name, math.Round(each(after.Meminfo[part.field]-before.Meminfo[part.field])/(1<<10)), "KiB"))
	}
	result.add(
		figure("host tasks", count(after.Tasks-before.Tasks), "").atMost(5),
		figure("node descriptors", count(after.descriptors-before.descriptors), "").atMost(3),
	)
	result.note("%d sandboxes, each having run a command. Figures are for the whole host, so anything else that runs skews them.", live)
	result.note("Memory is the drop in MemAvailable, so the kernel and the node are in it; with all caches, the drop in MemFree.")
	result.note("Both count the pages on per-CPU free lists as free; those lists changed by %+d MiB. No cache was dropped.", (after.PerCPUFree-before.PerCPUFree)>>20)
	if made := max(0, after.LoopDevices-before.LoopDevices); made < live {
		result.note("The host had idle loop devices for %d of the sandboxes, so those devices' own memory is not counted.", live-made)
	}
}

type observation struct {
	census.Usage
	descriptors int
}

// observe waits up to ten seconds for the host's memory to hold still, as the kernel frees lazily.
func observe(ctx context.Context, r *rig) (o observation, err error) {
	const still = 2 << 20
	counts, err := r.count(ctx)
	if err != nil {
		return o, err
	}
	o.descriptors = counts.Descriptors
	for range 10 {
		last := o.Usage
		if o.Usage, err = census.HostUsage("/proc", "/sys"); err != nil {
			return o, err
		}
		if change := o.Unavailable() - last.Unavailable(); -still < change && change < still {
			break
		}
		if err := duration.Sleep(ctx, time.Second); err != nil {
			return o, err
		}
	}
	return o, nil
}

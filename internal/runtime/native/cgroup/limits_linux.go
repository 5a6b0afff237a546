package cgroup

import (
	"errors"
	"math"
	"strconv"
)

// Limits bound a workload. Zero means that a limit has not been set.
type Limits struct {
	CPUs        float64
	MemoryBytes int64
	PIDs        int64
}

const cpuPeriodMicros = 100_000 // the kernel's default

// SetLimits changes the group's limits from old to limits, writing only what differs.
func (g *Group) SetLimits(old, limits Limits) error {
	var errs [3]error
	if limits.PIDs != old.PIDs && !g.Plain() {
		errs[0] = writeFile(g.WorkDir(PIDs), "pids.max", strconv.FormatInt(limits.PIDs, 10))
	}
	if limits.CPUs != old.CPUs {
		errs[1] = g.setCPUQuota(strconv.Itoa(int(math.Round(limits.CPUs * cpuPeriodMicros))))
	}
	if limits.MemoryBytes != old.MemoryBytes && g.WorkDir(Memory) != "" {
		errs[2] = g.setMemory(old.MemoryBytes, limits.MemoryBytes)
	}
	return errors.Join(errs[:]...)
}

// SetIdle says whether the group runs only when the other sandboxes leave a CPU free.
func (g *Group) SetIdle(idle bool) error {
	dir, value := g.root.Dirs[CPU], "0"
	if dir == "" {
		return nil
	}
	if idle {
		value = "1"
	}
	return writeFile(dir+"/"+g.name, "cpu.idle", value)
}

// LiftCPULimit lets killed processes exit at full speed.
func (g *Group) LiftCPULimit() error {
	if g.root.V2 {
		return ignoreMissing(g.setCPUQuota("max"))
	}
	return ignoreMissing(g.setCPUQuota("-1"))
}

func (g *Group) setCPUQuota(quota string) error {
	dir := g.WorkDir(CPU)
	switch {
	case dir == "":
		return nil
	case g.root.V2:
		return writeFile(dir, "cpu.max", quota)
	}
	// A write visits every CPU cgroup on the host, and a reused one usually has the quota already.
	if was, _ := readFile(dir, "cpu.cfs_quota_us"); was == quota+"\n" {
		return nil
	}
	return writeFile(dir, "cpu.cfs_quota_us", quota)
}

// setMemory also shuts off swap, where the kernel accounts for it, so that the limit is the limit.
func (g *Group) setMemory(old, bytes int64) error {
	dir, text := g.WorkDir(Memory), strconv.FormatInt(bytes, 10)
	if g.root.V2 {
		if old == 0 {
			if err := ignoreMissing(writeFile(dir, "memory.swap.max", "0")); err != nil {
				return err
			}
		}
		return writeFile(dir, "memory.max", text)
	}
	// On v1, memory with swap may never be below memory alone.
	alone := func() error { return writeFile(dir, "memory.limit_in_bytes", text) }
	withSwap := func() error { return ignoreMissing(writeFile(dir, "memory.memsw.limit_in_bytes", text)) }
	if old != 0 && bytes > old {
		return errors.Join(withSwap(), alone())
	}
	return errors.Join(alone(), withSwap())
}

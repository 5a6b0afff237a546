package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// MemoryFiles returns the files with the count of memory kills and with the peak use.
func (g *Group) MemoryFiles() (events, peak string) {
	dir := g.WorkDir(Memory)
	switch {
	case dir == "":
		return os.DevNull, os.DevNull
	case g.root.V2:
		return dir + "/memory.events", dir + "/memory.peak"
	}
	return dir + "/memory.oom_control", dir + "/memory.max_usage_in_bytes"
}

// CPUUsageFile returns the file that counts the workload's CPU time.
func (g *Group) CPUUsageFile() string {
	if g.root.V2 {
		return g.WorkDir(PIDs) + "/cpu.stat"
	}
	if dir := g.WorkDir(CPUAccount); dir != "" {
		return dir + "/cpuacct.usage"
	}
	return os.DevNull
}

// Usage is what a workload has used. A figure whose controller is not in use is zero.
type Usage struct {
	CPU                          time.Duration
	MemoryBytes, PeakMemoryBytes int64
	Threads                      int64
}

// Usage reads the workload's counters.
func (g *Group) Usage() (Usage, error) {
	if g.Plain() {
		return g.plainUsage()
	}
	var c counters
	u := Usage{Threads: c.number(g.WorkDir(PIDs) + "/pids.current")}
	current := "/memory.usage_in_bytes"
	if file := g.CPUUsageFile(); g.root.V2 {
		u.CPU, current = time.Duration(field(c.text(file), "usage_usec"))*time.Microsecond, "/memory.current"
	} else if file != os.DevNull {
		u.CPU = time.Duration(c.number(file))
	}
	if dir := g.WorkDir(Memory); dir != "" {
		_, peak := g.MemoryFiles()
		u.MemoryBytes, u.PeakMemoryBytes = c.number(dir+current), c.number(peak)
	}
	return u, c.err
}

// Overran reports whether the kernel has killed for the group's own memory limit, or has refused it a process.
func (g *Group) Overran() (memory, processes bool) {
	var c counters
	file, _ := g.MemoryFiles()
	events := c.text(file)
	hits := field(events, "oom")
	if dir := g.WorkDir(Memory); !g.root.V2 && dir != "" {
		hits = c.number(dir+"/memory.failcnt") + c.number(dir+"/memory.memsw.failcnt")
	}
	// On v1 a refusal counts where the fork was.
	return hits > 0 && field(events, "oom_kill") > 0, field(c.text(g.WorkDir(PIDs)+"/pids.events"), "max")+field(c.text(g.WholeDir()+"/pids.events"), "max") > 0
}

// HeldMemory is memory that the kernel cannot reclaim.
type HeldMemory struct {
	Bytes int64
	// AnonBytes is the part that is sure to go with its processes.
	AnonBytes int64
}

// HeldMemory returns the workload's.
func (g *Group) HeldMemory() (HeldMemory, error) { return heldMemory(g.WorkDir(Memory), g.root.V2) }

// HeldMemory returns that of all the root's groups, which on v2 hold the guests too.
func (r *Root) HeldMemory() (HeldMemory, error) { return heldMemory(r.Dirs[Memory], r.V2) }

func heldMemory(dir string, v2 bool) (HeldMemory, error) {
	if dir == "" {
		return HeldMemory{}, nil
	}
	var c counters
	stat := c.text(dir + "/memory.stat")
	if v2 {
		anon := field(stat, "anon")
		return HeldMemory{anon + field(stat, "shmem") + field(stat, "kernel") - field(stat, "slab_reclaimable"), anon}, c.err
	}
	// v1 does not say how much of the kernel's part is cache.
	anon, kernel := field(stat, "total_rss"), c.number(dir+"/memory.kmem.usage_in_bytes")
	return HeldMemory{anon + field(stat, "total_shmem") + kernel, anon}, c.err
}

// counters reads cgroup files, and keeps the errors.
type counters struct{ err error }

func (c *counters) text(path string) string {
	text, err := readFile(filepath.Dir(path), filepath.Base(path))
	c.err = errors.Join(c.err, err)
	return text
}

func (c *counters) number(path string) int64 {
	value, err := strconv.ParseInt(strings.TrimSpace(c.text(path)), 10, 64)
	if err != nil && c.err == nil {
		c.err = fmt.Errorf("parse %s: %w", path, err)
	}
	return value
}

// field returns the number on the line with that key, or zero.
func field(text, key string) int64 {
	for line := range strings.Lines(text) {
		if name, number, _ := strings.Cut(line, " "); name == key {
			value, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
			return value
		}
	}
	return 0
}

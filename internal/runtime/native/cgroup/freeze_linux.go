package cgroup

import (
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Freezer is a controller on v1 alone; on v2 every cgroup can freeze.
const Freezer = "freezer"

// CanFreeze is false on a v1 host without the freezer.
func (g *Group) CanFreeze() bool { return g.root.V2 || g.Plain() || g.WorkDir(Freezer) != "" }

// Freeze begins to stop the workload, and reports whether all of it has stopped. The guest runs on.
func (g *Group) Freeze() (bool, error) {
	if g.Plain() {
		return g.stop()
	}
	if g.root.V2 {
		err := writeFile(g.WorkDir(PIDs), "cgroup.freeze", "1")
		events, errRead := readFile(g.WorkDir(PIDs), "cgroup.events")
		return field(events, "frozen") == 1, errors.Join(err, errRead)
	}
	// Written each time: v1 can miss a process that was on its way into a sleep.
	err := writeFile(g.WorkDir(Freezer), "freezer.state", "FROZEN")
	state, errRead := readFile(g.WorkDir(Freezer), "freezer.state")
	return state == "FROZEN\n", errors.Join(err, errRead)
}

// Thaw lets the workload run. On v1, not even SIGKILL ends a process until then.
func (g *Group) Thaw() error {
	switch {
	case g.Plain():
		return g.resume()
	case g.root.V2:
		return ignoreMissing(writeFile(g.WorkDir(PIDs), "cgroup.freeze", "0"))
	case g.CanFreeze():
		return ignoreMissing(writeFile(g.WorkDir(Freezer), "freezer.state", "THAWED"))
	}
	return nil
}

// AllowSwap says whether more of the workload may go to swap. On v1, where the limit counts swap too, some always may.
func (g *Group) AllowSwap(allow bool) error {
	if !g.root.V2 || g.WorkDir(Memory) == "" {
		return nil
	}
	limit := "0"
	if allow {
		limit = "max"
	}
	return ignoreMissing(writeFile(g.WorkDir(Memory), "memory.swap.max", limit))
}

// Reclaim pushes some of the workload's memory out, and reports whether more may follow.
func (g *Group) Reclaim() (more bool, err error) {
	const step = 32 << 20
	dir := g.WorkDir(Memory)
	switch {
	case dir == "":
		return false, nil
	case !g.root.V2:
		return false, ignoreMissing(writeFile(dir, "memory.force_empty", "0"))
	}
	err = writeFile(dir, "memory.reclaim", strconv.Itoa(step))
	if errors.Is(err, unix.EAGAIN) {
		return false, nil
	}
	left, _ := readFile(dir, "memory.current")
	return err == nil && strings.TrimSpace(left) != "0", ignoreMissing(err)
}

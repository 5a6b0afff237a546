package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// restoreTree is where processes are restored, so that their memory is charged to the workload.
const restoreTree = "restore"

// Trees returns the processes of each command tree.
func (g *Group) Trees() (map[string][]int, error) {
	names, err := subdirs(g.WorkDir(PIDs))
	trees := map[string][]int{}
	for _, name := range names {
		if name != NamespaceAlias {
			pids, errRead := readPIDs(g.treeDir(name))
			trees[name], err = pids, errors.Join(err, errRead)
		}
	}
	return trees, err
}

func (g *Group) treeDir(name string) string { return g.WorkDir(PIDs) + "/" + name }

// MakeTree makes a command tree, unless it exists. It belongs to the calling thread's user.
func (g *Group) MakeTree(name string) error {
	if err := os.Mkdir(g.treeDir(name), 0o755); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// BeginRestore puts a process under all of the workload's limits.
func (g *Group) BeginRestore(pid int) error {
	if err := g.MakeTree(restoreTree); err != nil {
		return err
	}
	return move(pid, append(g.FlatDirs(), g.treeDir(restoreTree))...)
}

// Restoring lists the processes that descend from BeginRestore's and have not been moved on.
func (g *Group) Restoring() ([]int, error) {
	pids, err := readPIDs(g.treeDir(restoreTree))
	return pids, ignoreMissing(err)
}

// MoveToTree gives a restored process its place.
func (g *Group) MoveToTree(pid int, name string) error { return move(pid, g.treeDir(name)) }

// MoveToGuest takes a restored guest out of the workload's limits.
func (g *Group) MoveToGuest(pid int) error {
	dirs := []string{g.GuestDir()}
	for _, dir := range g.FlatDirs() {
		dirs = append(dirs, filepath.Dir(filepath.Dir(dir))) // the node's own
	}
	return move(pid, dirs...)
}

// HasMemoryKills reports whether the kernel has killed any of the workload for memory.
func (g *Group) HasMemoryKills() bool {
	events, _ := g.MemoryFiles()
	text, _ := readFile(filepath.Dir(events), filepath.Base(events)) // then there are none to see
	return field(text, "oom_kill") > 0
}

// EndRestore removes what BeginRestore made.
func (g *Group) EndRestore() error {
	return whileBusy(func() error { return removeTree(g.treeDir(restoreTree)) })
}

// HastenMoves spares the moves until stop a wait of some 10 ms each. The kernel waits for an RCU grace period
// unless it has just moved another process, so this keeps moving the node to where it is.
func HastenMoves() (stop func()) {
	done := make(chan struct{})
	go func() {
		h, err := Detect() // anew, as the node may have been moved
		if err != nil {
			return
		}
		ticker := time.NewTicker(3 * time.Millisecond)
		defer ticker.Stop()
		for giveUp := time.After(time.Second); move(os.Getpid(), h.own[PIDs]) == nil; {
			select {
			case <-ticker.C:
			case <-giveUp:
				return
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}

func move(pid int, dirs ...string) error {
	for _, dir := range dirs {
		if err := writeFile(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// Group is one sandbox's cgroups.
type Group struct {
	root *Root
	name string
	// optional lists the optional controllers that the group may have.
	optional []string
}

// Name returns the name that the group has in its root.
func (g *Group) Name() string { return g.name }

// V2 reports whether the group is on cgroup v2.
func (g *Group) V2() bool { return g.root.V2 }

// Dir returns the directory that stands for the whole group: it is made first and removed last.
func (g *Group) Dir() string { return g.root.Dirs[PIDs] + "/" + g.name }

// GuestDir returns the cgroup that the guest is in.
func (g *Group) GuestDir() string {
	if g.root.V2 {
		return g.Dir() + "/guest"
	}
	return g.Dir()
}

// WholeDir returns the cgroup for a runtime that is wholly within the limits, its guest included.
func (g *Group) WholeDir() string { return g.WorkDir(PIDs) + "/whole" }

// MakeWhole finishes a group with its WholeDir.
func (g *Group) MakeWhole() error {
	if g.root.V2 {
		if err := enable(g.Dir(), g.root.controllers()); err != nil {
			return err
		}
	}
	return os.Mkdir(g.WholeDir(), 0o755)
}

// WorkDir returns the cgroup that holds a controller's limit, or "" if that is not in use.
func (g *Group) WorkDir(controller string) string {
	dir := g.root.Dirs[controller]
	switch dir {
	case "":
		return ""
	case g.root.Dirs[PIDs]:
		return g.Dir() + "/work"
	}
	return dir + "/" + g.name
}

// FlatDirs returns the group's cgroups in the v1 hierarchies other than pids.
func (g *Group) FlatDirs() []string {
	var dirs []string
	for _, dir := range g.root.distinctDirs() {
		if dir != g.root.Dirs[PIDs] {
			dirs = append(dirs, dir+"/"+g.name)
		}
	}
	for _, controller := range g.optional {
		if dir := g.OptionalDir(controller); dir != g.Dir() && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Make makes the group's directories.
func (g *Group) Make() error { return g.makeExcept() }

func (g *Group) makeExcept(made ...string) error {
	dirs := append([]string{g.Dir(), g.WorkDir(PIDs)}, g.FlatDirs()...)
	for _, dir := range dirs {
		if slices.Contains(made, dir) {
			continue
		}
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// Exists reports whether any part of the group does.
func (g *Group) Exists() bool {
	return slices.ContainsFunc(append(g.FlatDirs(), g.Dir()), func(dir string) bool { return unix.Access(dir, unix.F_OK) == nil })
}

// Delegate lets the guest, as that host ID, make command trees and start processes in them. The
// limit files stay the host's.
func (g *Group) Delegate(id int) error {
	paths := []string{g.WorkDir(PIDs)}
	if g.root.V2 {
		paths = append(paths, g.Dir()+"/cgroup.procs") // the ancestor that guest and trees share
	}
	for _, path := range paths {
		if err := os.Chown(path, id, id); err != nil {
			return err
		}
	}
	return nil
}

// NamespaceAlias is an unused v2 cgroup in work. Runtimes join the path in /proc/self/cgroup,
// /work/N, to the place where work itself is mounted; a mount over this one makes that lead back.
const NamespaceAlias = "work"

// OpenNamespace finishes a v2 group, and returns a cgroup namespace that is rooted at it.
//
// Only a process inside a cgroup can root a namespace there, and a cgroup that passes on controllers
// can hold none. Moving the guest down afterwards would stall every exec on the host for an RCU grace
// period, so a process that exits at once makes the namespace first.
func (g *Group) OpenNamespace() (int, error) {
	dir, err := unix.Open(g.Dir(), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", g.Dir(), err)
	}
	defer unix.Close(dir)
	var s spawn.Script
	open := s.Call("open the cgroup namespace", unix.SYS_OPENAT, spawn.WorkingDir, s.String("/proc/self/ns/cgroup"), unix.O_RDONLY|unix.O_CLOEXEC)
	if err := s.Run(spawn.CloneArgs{Flags: unix.CLONE_INTO_CGROUP | unix.CLONE_NEWCGROUP, Cgroup: uint64(dir)}); err != nil {
		return -1, err
	}
	namespace := s.Result(open)
	err = whileBusy(func() error { return enable(g.Dir(), g.root.controllers()) })
	if err == nil {
		err = errors.Join(os.Mkdir(g.GuestDir(), 0o755), os.Mkdir(g.WorkDir(PIDs)+"/"+NamespaceAlias, 0o755))
	}
	if err != nil {
		unix.Close(namespace)
		return -1, err
	}
	return namespace, nil
}

// whileBusy retries for as long as a process that has been reaped can linger in its cgroup.
func whileBusy(try func() error) error {
	for pause := 50 * time.Microsecond; ; pause *= 2 {
		if err := try(); !errors.Is(err, unix.EBUSY) || pause > 2*time.Second {
			return err
		}
		time.Sleep(pause)
	}
}

// Guests lists the processes in the guest's cgroup: the guest, and on v1 any child that it has just forked. Else it lists those in WholeDir.
func (g *Group) Guests() ([]int, error) {
	if g.Plain() {
		return g.notedGuests()
	}
	pids, err := readPIDs(g.GuestDir())
	if len(pids) == 0 && ignoreMissing(err) == nil {
		pids, err = readPIDs(g.WholeDir())
	}
	return pids, ignoreMissing(err)
}

// HasProcesses reports, in one read, whether the workload has any.
func (g *Group) HasProcesses() bool {
	count, err := readFile(g.WorkDir(PIDs), "pids.current")
	return err == nil && count != "0\n"
}

// Threads lists the workload's threads.
func (g *Group) Threads() []int {
	if !g.HasProcesses() {
		return nil
	}
	file := "tasks"
	if g.root.V2 {
		file = "cgroup.threads"
	}
	trees, _ := subdirs(g.WorkDir(PIDs)) // what cannot be read has been removed
	var all []int
	for _, tree := range trees {
		threads, _ := readIDs(filepath.Join(g.WorkDir(PIDs), tree), file)
		all = append(all, threads...)
	}
	return all
}

// Remove removes whatever exists of the group. Its processes must have ended.
func (g *Group) Remove() error { return g.removeExcept() }

func (g *Group) removeExcept(kept ...string) error {
	if g.Plain() {
		return os.RemoveAll(g.Dir())
	}
	// The usual members first, which spares listing the directories.
	_ = unix.Rmdir(g.WorkDir(PIDs) + "/0")
	if g.root.V2 {
		_ = unix.Rmdir(g.WorkDir(PIDs) + "/" + NamespaceAlias)
		_ = unix.Rmdir(g.GuestDir())
	}
	for _, dir := range append(g.FlatDirs(), g.WorkDir(PIDs), g.Dir()) {
		if slices.Contains(kept, dir) {
			continue
		}
		if err := whileBusy(func() error { return removeTree(dir) }); err != nil {
			return err
		}
	}
	return nil
}

// Root returns the root that the group is in.
func (g *Group) Root() *Root { return g.root }

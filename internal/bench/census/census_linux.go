// Package census counts what a node holds and what the host has in use, from outside the node.
package census

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Subject is the node to count for. Its other fields keep the host's other users out of the counts.
type Subject struct {
	PID     int
	DataDir string
	// CgroupPrefix starts the names of its topmost cgroups.
	CgroupPrefix string
	// Proc and Sys are where procfs and sysfs are mounted.
	Proc, Sys string
	// InContainer says that the node was started in a mount namespace of its own, which then counts as the host's.
	InContainer bool
	// Kept adds to RecordDirs.
	Kept []string
}

// Counts is everything that a sandbox could leave behind.
type Counts struct {
	HostMounts int
	// NodeMounts is what the mount namespaces of the node's threads hold beyond the host's.
	NodeMounts                                         int
	Cgroups, LoopDevices, Descriptors, Children, Files int
}

// RecordDirs are the parts of the data directory that outlast a sandbox by design. Files leaves them out.
var RecordDirs = []string{"state", "trajectory", "logs"}

// DiskBytes returns the space that the files under dir take.
func DiskBytes(dir string) (total int64, err error) {
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		if err == nil {
			err = syscall.Lstat(path, &stat)
		}
		total += stat.Blocks * 512
		return ignoreGone(err)
	})
	return total, err
}

// Item is one of the counts.
type Item struct {
	Name  string
	Count int
}

// Items lists the counts, always in the same order.
func (c Counts) Items() []Item {
	return []Item{
		{"host mounts", c.HostMounts}, {"mounts of the node's threads", c.NodeMounts}, {"cgroups", c.Cgroups},
		{"loop devices", c.LoopDevices}, {"node descriptors", c.Descriptors}, {"child processes", c.Children},
		{"data directory files", c.Files},
	}
}

// Beyond returns how far each count is above the baseline's. A fall in one does not excuse a rise in another.
func (c Counts) Beyond(baseline Counts) (items []Item, total int) {
	items = c.Items()
	for i, base := range baseline.Items() {
		items[i].Count = max(0, items[i].Count-base.Count)
		total += items[i].Count
	}
	return items, total
}

// Count takes the census.
func (s Subject) Count() (c Counts, err error) {
	namespaces, err := s.mountNamespaces()
	if err != nil {
		return c, fmt.Errorf("find the node's mount namespaces: %w", err)
	}
	var errs [6]error
	c.HostMounts, c.NodeMounts, errs[0] = s.mounts(namespaces)
	c.Descriptors, errs[1] = s.descriptors(namespaces)
	c.LoopDevices, errs[2] = s.loopDevices()
	c.Children, errs[3] = s.children()
	cgroups, err := Cgroups(filepath.Join(s.Sys, "fs", "cgroup"), s.CgroupPrefix)
	c.Cgroups, errs[4] = len(cgroups), err
	files, err := s.FileNames()
	c.Files, errs[5] = len(files), err
	return c, errors.Join(errs[:]...)
}

// FileNames returns the paths that Files counts.
func (s Subject) FileNames() (paths []string, err error) {
	kept := slices.Concat(RecordDirs, s.Kept)
	err = filepath.WalkDir(s.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && filepath.Dir(path) == filepath.Clean(s.DataDir) && slices.Contains(kept, entry.Name()) {
			return fs.SkipDir
		}
		if paths = append(paths, path); path == s.DataDir {
			return err
		}
		return ignoreGone(err)
	})
	return paths, err
}

func (s Subject) nodePath(name string) string {
	return filepath.Join(s.Proc, strconv.Itoa(s.PID), name)
}

// mountNamespaces returns a thread's directory for each namespace, by the namespace's name.
func (s Subject) mountNamespaces() (map[string]string, error) {
	threads, err := os.ReadDir(s.nodePath("task"))
	if err != nil {
		return nil, err
	}
	namespaces := map[string]string{}
	for _, thread := range threads {
		dir := filepath.Join(s.nodePath("task"), thread.Name())
		name, err := os.Readlink(filepath.Join(dir, "ns", "mnt"))
		if err == nil {
			namespaces[name] = dir
		} else if ignoreGone(err) != nil {
			return nil, err
		}
	}
	return namespaces, nil
}

// mounts leaves out each namespace's copy of the host's, since the node starts such threads on demand.
func (s Subject) mounts(namespaces map[string]string) (host, node int, err error) {
	table := filepath.Join(s.Proc, "self", "mountinfo")
	if s.InContainer {
		table = s.nodePath("mountinfo")
	}
	if host, err = countLines(table); err != nil {
		return 0, 0, err
	}
	for _, thread := range namespaces {
		count, err := countLines(filepath.Join(thread, "mountinfo"))
		if ignoreGone(err) != nil {
			return 0, 0, err
		}
		node += max(0, count-host)
	}
	return host, node, nil
}

// descriptors leaves out the one by which each of those threads holds its namespace.
func (s Subject) descriptors(namespaces map[string]string) (int, error) {
	entries, err := os.ReadDir(s.nodePath("fd"))
	count, spared := 0, map[string]bool{}
	for _, entry := range entries {
		target, err := os.Readlink(filepath.Join(s.nodePath("fd"), entry.Name()))
		if namespaces[target] != "" && !spared[target] {
			spared[target] = true
		} else if !errors.Is(err, fs.ErrNotExist) {
			count++
		}
	}
	return count, err
}

func (s Subject) loopDevices() (int, error) {
	dataDir, err := filepath.EvalSymlinks(s.DataDir)
	if err != nil {
		return 0, err
	}
	devices, err := os.ReadDir(filepath.Join(s.Sys, "block"))
	count := 0
	for _, device := range devices {
		// Only an attached loop device has this file.
		backing, _ := os.ReadFile(filepath.Join(s.Sys, "block", device.Name(), "loop", "backing_file"))
		if strings.HasPrefix(string(backing), dataDir+"/") {
			count++
		}
	}
	return count, err
}

// children includes zombies.
func (s Subject) children() (int, error) {
	entries, err := os.ReadDir(s.Proc)
	count := 0
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		stat, _ := os.ReadFile(filepath.Join(s.Proc, entry.Name(), "stat")) // it may have ended
		// The state and the parent follow the program's name, which may hold anything.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == strconv.Itoa(s.PID) {
			count++
		}
	}
	return count, err
}

// Cgroups lists, parents first, the cgroups under root whose names start with prefix and all below those.
func Cgroups(root, prefix string) (dirs []string, err error) {
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path[len(root):], "/"+prefix) {
			dirs = append(dirs, path)
		}
		return ignoreGone(err)
	})
	return dirs, err
}

func countLines(path string) (int, error) {
	text, err := os.ReadFile(path)
	return bytes.Count(text, []byte("\n")), err
}

// ignoreGone drops the errors of something that ended while it was being counted.
func ignoreGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return err
}

package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Root is the cgroup that holds a node's sandboxes. It is stored as JSON, because the next run of
// the node may start in another cgroup.
type Root struct {
	V2 bool `json:"v2"`
	// Plain says that it is an ordinary directory.
	Plain bool `json:"plain,omitempty"`
	// Dirs has a directory for each controller in use; on v2 they are all the same.
	Dirs map[string]string `json:"dirs"`
	// Optional has the same for the optional controllers that the host has. See Offer.
	Optional map[string]string `json:"optional,omitempty"`
}

// PlanRoot chooses where the root with that name goes. The controllers must include PIDs.
func (h *Host) PlanRoot(name string, controllers []string) (*Root, error) {
	r := &Root{V2: h.V2, Plain: h.plain, Dirs: map[string]string{}, Optional: map[string]string{}}
	parent := ""
	if h.V2 {
		var err error
		if parent, err = h.findParent(controllers); err != nil {
			return nil, err
		}
	}
	for _, controller := range controllers {
		if !h.V2 {
			parent = h.own[controller]
			if controller != PIDs && parent == h.own[PIDs] {
				return nil, fmt.Errorf("the pids controller shares a v1 hierarchy with %s", controller)
			}
		}
		r.Dirs[controller] = filepath.Join(parent, name)
	}
	h.planOptional(r, name)
	return r, nil
}

// Make makes the root, if it is not there yet.
func (r *Root) Make() error {
	for _, dir := range r.distinctDirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if r.Plain {
		return nil
	}
	if err := r.spareHostPIDs(); err != nil {
		return err
	}
	if r.V2 {
		return enable(r.Dirs[PIDs], r.controllers())
	}
	if dir := r.Dirs[Memory]; dir != "" {
		// Children inherit this, and with the killer off a memory hog would hang instead.
		return writeFile(dir, "memory.oom_control", "0")
	}
	return nil
}

// spareHostPIDs keeps fork storms in many sandboxes from taking the IDs that the node, the disks' kernel
// threads and the host need.
func (r *Root) spareHostPIDs() error {
	const spared = 7000
	total := math.MaxInt32
	for _, setting := range [...]string{"pid_max", "threads-max"} {
		if values, _ := readIDs("/proc/sys/kernel", setting); len(values) == 1 {
			total = min(total, values[0])
		}
	}
	return writeFile(r.Dirs[PIDs], "pids.max", strconv.Itoa(min(max(total-spared, total/2), 1<<22)))
}

// Equal reports whether two roots are the same cgroups.
func (r *Root) Equal(other *Root) bool {
	return maps.Equal(r.Dirs, other.Dirs) && maps.Equal(r.Optional, other.Optional)
}

func (r *Root) controllers() []string { return slices.Sorted(maps.Keys(r.Dirs)) }

func (r *Root) distinctDirs() []string { return slices.Compact(slices.Sorted(maps.Values(r.Dirs))) }

// Group returns the sandbox cgroup with that name, whether or not it exists.
func (r *Root) Group(name string) *Group {
	return r.PlanGroup(name, slices.Collect(maps.Keys(r.Optional)))
}

// PlanGroup returns a group to Make, with only those optional controllers, which Offer has readied.
func (r *Root) PlanGroup(name string, optional []string) *Group {
	return &Group{root: r, name: name, optional: optional}
}

func (r *Root) possibleDirs() []string {
	dirs := slices.AppendSeq(r.distinctDirs(), maps.Values(r.Optional))
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Names lists the groups of which any part exists.
func (r *Root) Names() ([]string, error) {
	var all []string
	for _, dir := range r.possibleDirs() {
		names, err := subdirs(dir)
		if err != nil {
			return nil, err
		}
		all = append(all, names...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// RemoveIfEmpty removes the root unless it has groups, and reports whether it is gone.
func (r *Root) RemoveIfEmpty() (bool, error) {
	if names, err := r.Names(); err != nil || len(names) > 0 {
		return false, err
	}
	var err error
	for _, dir := range r.possibleDirs() {
		err = errors.Join(err, wrapRemove(dir, ignoreMissing(unix.Rmdir(dir))))
	}
	return err == nil, err
}

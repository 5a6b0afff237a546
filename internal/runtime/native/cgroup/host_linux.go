// Package cgroup gives each sandbox its cgroups, on v1 and v2.
//
// On v2, and in v1's pids hierarchy, a sandbox has this shape; in v1's other hierarchies it is one
// cgroup, for the workload alone:
//
//	<sandbox>          the root of its cgroup namespace; holds the guest on v1
//	<sandbox>/guest    the guest, on v2
//	<sandbox>/work     the limits
//	<sandbox>/work/N   one command's tree, made by the guest
package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

// The controllers in use.
const (
	PIDs   = "pids"
	Memory = "memory"
	CPU    = "cpu"
	// CPUAccount is v1's alone; on v2 every cgroup counts its CPU time.
	CPUAccount = "cpuacct"
)

// Host is where this process stands in the host's cgroups.
type Host struct {
	V2    bool
	plain bool
	// own is this process's cgroup for each controller that the host has, and top the highest in view.
	own, top map[string]string
}

// Has reports whether the host offers a controller.
func (h *Host) Has(controller string) bool { return h.own[controller] != "" }

// Own returns this process's cgroup for a controller, or "".
func (h *Host) Own(controller string) string { return h.own[controller] }

// Version returns "v1", "v2" or "none".
func (h *Host) Version() string {
	if h.plain {
		return "none"
	}
	if h.V2 {
		return "v2"
	}
	return "v1"
}

// Detect finds the host's cgroups. A hybrid host counts as v1. For anyone but root, it has only what is delegated.
func Detect() (*Host, error) {
	h, unifiedOwn, unifiedTop, err := readHost()
	if err != nil {
		return nil, err
	}
	if h.Has(PIDs) || unifiedOwn == "" {
		if userns.Unprivileged() {
			maps.DeleteFunc(h.own, func(_, dir string) bool { return !isDelegated(dir) })
		}
		return h, nil
	}
	if userns.Unprivileged() {
		if unifiedTop = highestDelegated(unifiedOwn, unifiedTop); unifiedTop == "" {
			return &Host{V2: true}, nil
		}
	}
	available, err := os.ReadFile(filepath.Join(unifiedTop, "cgroup.controllers"))
	if err != nil {
		return nil, err
	}
	h = &Host{V2: true, own: map[string]string{}, top: map[string]string{}}
	for _, controller := range strings.Fields(string(available)) {
		h.own[controller], h.top[controller] = unifiedOwn, unifiedTop
	}
	return h, nil
}

func isDelegated(dir string) bool {
	return unix.Access(dir, unix.W_OK) == nil && unix.Access(dir+"/cgroup.procs", unix.W_OK) == nil
}

// highestDelegated returns the top of the tree that is this user's, or "". No process can be moved into any other.
func highestDelegated(own, top string) (highest string) {
	for dir := own; highest != top && isDelegated(dir); dir = filepath.Dir(dir) {
		highest = dir
	}
	return highest
}

func readHost() (v1 *Host, unifiedOwn, unifiedTop string, _ error) {
	mountinfo, errMounts := os.ReadFile("/proc/self/mountinfo")
	membership, errOwn := os.ReadFile("/proc/self/cgroup")
	v1, unifiedOwn, unifiedTop = parseHost(string(mountinfo), string(membership))
	return v1, unifiedOwn, unifiedTop, errors.Join(errMounts, errOwn)
}

// parseHost returns the v1 hierarchies, and this process's place in the v2 one if that is mounted.
func parseHost(mountinfo, membership string) (v1 *Host, unifiedOwn, unifiedTop string) {
	paths := map[string]string{} // by controller; "" is v2
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	v1 = &Host{own: map[string]string{}, top: map[string]string{}}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, super := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(super) < 3 {
			continue
		}
		root, point := unescape(mount[3]), unescape(mount[4])
		locate := func(controller string) string {
			path, member := paths[controller]
			if rel, err := filepath.Rel(root, path); member && err == nil && filepath.IsLocal(rel) {
				return filepath.Join(point, rel)
			}
			return ""
		}
		switch super[0] {
		case "cgroup2":
			if unifiedOwn == "" {
				unifiedOwn, unifiedTop = locate(""), point
			}
		case "cgroup":
			for controller := range strings.SplitSeq(super[2], ",") {
				if own := locate(controller); own != "" && !v1.Has(controller) {
					v1.own[controller], v1.top[controller] = own, point
				}
			}
		}
	}
	return v1, unifiedOwn, unifiedTop
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// findParent returns a v2 cgroup whose children get the controllers. Only one with no processes can
// pass them on, which this process's own is not, unless it is the host's root.
func (h *Host) findParent(controllers []string) (string, error) {
	own, top := h.own[PIDs], h.top[PIDs]
	if _, err := os.Stat(filepath.Join(own, "cgroup.type")); err != nil { // only the root has none
		return own, enable(own, controllers)
	}
	if parent := filepath.Dir(own); own != top && filepath.Base(own) == leafName && isEnabled(parent, controllers) {
		return parent, nil // an earlier run has made the leaf
	}
	// A cgroup that is ours alone, or a container's whole tree, may be given a leaf to stand in.
	if members, err := readPIDs(own); err == nil && (own == top || areTheNode(members)) {
		if vacate(own, members) == nil && enable(own, controllers) == nil {
			return own, nil
		}
	}
	for dir := own; dir != top; {
		if dir = filepath.Dir(dir); isEnabled(dir, controllers) {
			return dir, nil
		}
	}
	if err := enable(top, controllers); err != nil {
		return "", fmt.Errorf("no cgroup from %s up passes on the controllers %s: %w", own, strings.Join(controllers, ", "), err)
	}
	return top, nil
}

// areTheNode counts in the parent of a rootless one, which is the command that started it in its namespace.
func areTheNode(pids []int) bool {
	return len(pids) > 0 && !slices.ContainsFunc(pids, func(pid int) bool { return pid != os.Getpid() && (pid != os.Getppid() || !userns.Rootless()) })
}

// leafName is where a node stands in a v2 cgroup that passes controllers on.
const leafName = "main"

func vacate(dir string, members []int) error {
	leaf := filepath.Join(dir, leafName)
	err := os.MkdirAll(leaf, 0o755)
	for _, pid := range members {
		_ = writeFile(leaf, "cgroup.procs", strconv.Itoa(pid)) // it may have ended; enable tells
	}
	return err
}

func enable(dir string, controllers []string) error {
	return writeFile(dir, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
}

func isEnabled(dir string, controllers []string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	enabled := strings.Fields(string(text))
	return !slices.ContainsFunc(controllers, func(c string) bool { return !slices.Contains(enabled, c) })
}

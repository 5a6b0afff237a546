package native

import (
	"path/filepath"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
)

// A rootless node is root only in a user namespace, whose IDs all of its sandboxes share. So its mounts need no
// ID mapping, which it could not give them.

// NeedsRoot is the error for a feature that a rootless node cannot have.
func NeedsRoot(feature string) error {
	return api.Errorf(api.CodeHostUnsupported, "a rootless node has no %s: run the node as root, or go without", feature)
}

// rootID is the ID that the sandbox's root has for the node.
func (b *Box) rootID() int {
	if b.rt.rootless {
		return 0
	}
	return b.ids.root()
}

func (r *Runtime) findCgroups() (*cgroup.Host, error) {
	if r.rootless && r.waived(WaiveCgroups) {
		return cgroup.PlainHost(filepath.Join(r.cfg.Dir, "groups")), nil
	}
	return cgroup.Detect()
}

// Guests lists the first processes of the boxes that the runtime in dir has made, in any run.
func Guests(dir string) (pids []int, _ error) {
	list, err := readRoots(filepath.Join(dir, rootsFile))
	if err != nil {
		return nil, err
	}
	for _, root := range list.Roots {
		names, err := root.Names()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			members, _ := root.Group(name).Guests() // it may be on its way out
			pids = append(pids, slices.DeleteFunc(members, func(pid int) bool { return innerPID(pid) != 1 })...)
		}
	}
	return pids, nil
}

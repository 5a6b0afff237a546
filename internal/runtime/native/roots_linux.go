package native

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
)

const (
	rootListVersion = 1
	rootsFile       = "cgroups.json"
)

// rootList remembers every cgroup root that may hold sandboxes of this node. A run makes its root
// under its own cgroup, which need not be the last run's.
type rootList struct {
	Version int            `json:"version"`
	Roots   []*cgroup.Root `json:"roots"`

	path    string
	current *cgroup.Root
}

func readRoots(path string) (*rootList, error) {
	list := &rootList{path: path}
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// Only a power cut can garble the file, and no cgroup survives one.
	if json.Unmarshal(data, list) == nil && list.Version > rootListVersion {
		return nil, fmt.Errorf("%s has format %d, from a newer Sandlot", path, list.Version)
	}
	return list, nil
}

// openRoots notes the new root before it makes it, so that no crash can hide one.
func openRoots(path string, host *cgroup.Host, name string, controllers []string) (*rootList, error) {
	list, err := readRoots(path)
	if err != nil {
		return nil, err
	}
	if list.current, err = host.PlanRoot(name, controllers); err != nil {
		return nil, err
	}
	list.Roots = append(slices.DeleteFunc(list.Roots, list.current.Equal), list.current)
	if err := list.save(); err != nil {
		return nil, err
	}
	if err := list.current.Make(); err != nil {
		return nil, errors.Join(err, list.prune(false))
	}
	return list, nil
}

func (l *rootList) save() error {
	l.Version = rootListVersion
	data, err := json.Marshal(l)
	if err == nil {
		err = os.WriteFile(l.path+".new", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(l.path+".new", l.path)
}

// prune removes the roots that have no sandboxes.
func (l *rootList) prune(keepCurrent bool) error {
	var errs error
	before := len(l.Roots)
	l.Roots = slices.DeleteFunc(l.Roots, func(root *cgroup.Root) bool {
		if keepCurrent && sharesDirectory(root, l.current) {
			return false
		}
		gone, err := root.RemoveIfEmpty()
		errs = errors.Join(errs, err)
		return gone
	})
	if len(l.Roots) == before {
		return errs
	}
	return errors.Join(errs, l.save())
}

// sharesDirectory can be true of different roots on v1, where a process has a place in each hierarchy.
func sharesDirectory(a, b *cgroup.Root) bool {
	for controller, dir := range a.Dirs {
		if b.Dirs[controller] == dir {
			return true
		}
	}
	return false
}

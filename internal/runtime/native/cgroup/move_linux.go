package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Move takes this process to another cgroup in every hierarchy, so that what it starts outlives a container runtime's emptying of
// the present one. An absolute path starts at a hierarchy's top, and any other at the present cgroup. Only its last part is made.
func Move(path string) error {
	v1, unifiedOwn, unifiedTop, err := readHost()
	if err != nil {
		return err
	}
	tops := map[string]string{} // by own cgroup
	for controller, own := range v1.own {
		tops[own] = v1.top[controller]
	}
	if unifiedOwn != "" {
		tops[unifiedOwn] = unifiedTop
	}
	for own, top := range tops {
		dir := filepath.Join(own, path)
		if filepath.IsAbs(path) {
			dir = filepath.Join(top, path)
		}
		if below, err := filepath.Rel(top, dir); err != nil || !filepath.IsLocal(below) {
			return fmt.Errorf("%s is outside %s", dir, top)
		}
		err := enter(dir)
		if errors.Is(err, unix.EBUSY) { // it passes controllers on
			err = enter(filepath.Join(dir, leafName))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func enter(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A new cpuset of v1 is empty, and so takes no process. Only there does a cgroup have tasks.
	for _, file := range [...]string{"cpuset.cpus", "cpuset.mems"} {
		if set, _ := readFile(dir, file); set == "\n" && unix.Access(dir+"/tasks", unix.F_OK) == nil {
			inherited, err := readFile(filepath.Dir(dir), file)
			if err = errors.Join(err, writeFile(dir, file, inherited)); err != nil {
				return err
			}
		}
	}
	return writeFile(dir, "cgroup.procs", "0")
}

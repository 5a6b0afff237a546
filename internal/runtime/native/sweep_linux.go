package native

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
)

// own shields a box from Sweep. It comes before anything of the box exists, and disown after the
// last of it has gone. No name is used twice.
func (r *Runtime) own(b *Box) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owned[b.group.Name()] = b
}

func (r *Runtime) disown(group *cgroup.Group) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.owned, group.Name())
}

func (r *Runtime) owns(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owned[name] != nil
}

// Sweep destroys what belongs to no blank, box or create under way, and what a failed Destroy has left.
// It counts one for each box of which it finds any part, and one for each stray ID claim. It may run
// beside anything but Recover and Close.
func (r *Runtime) Sweep() (leftovers int, err error) {
	r.sweeping.Lock()
	defer r.sweeping.Unlock()
	stuck := r.stuckBoxes()
	err = forEach(stuck, (*Box).Destroy)
	found := map[string]bool{}
	errGroups := r.sweepGroups(found)
	err = errors.Join(err, errGroups, r.sweepPlainDisks(found))
	leftovers = len(stuck) + len(found)
	if errGroups != nil { // a process that would not die still has its IDs
		return leftovers, err
	}
	claims, errClaims := r.ids.sweep(func(owner string) bool { return filepath.Base(owner) == r.cgroupName() })
	return leftovers + claims, errors.Join(err, errClaims)
}

func (r *Runtime) stuckBoxes() []*Box {
	r.mu.Lock()
	defer r.mu.Unlock()
	var stuck []*Box
	for _, b := range r.owned {
		if b.stuck.Load() {
			stuck = append(stuck, b)
		}
	}
	return stuck
}

func (r *Runtime) sweepGroups(found map[string]bool) error {
	var errs error
	for _, root := range r.roots.Roots {
		names, err := root.Names()
		var strays []*cgroup.Group
		for _, name := range names {
			// In this order, or a box that was destroyed since the listing would count.
			if !r.owns(name) && root.Group(name).Exists() {
				strays, found[name] = append(strays, root.Group(name)), true
			}
		}
		errs = errors.Join(errs, err, forEach(strays, r.destroyStray))
	}
	return errs
}

// destroyStray kills until the group is empty: a set-up process may hand on to a guest even as it is found.
func (r *Runtime) destroyStray(group *cgroup.Group) error {
	ctx, cancel := context.WithTimeout(context.Background(), teardownLimit)
	defer cancel()
	b := r.newBox(group)
	if err := b.Thaw(); err != nil {
		return err
	}
	for {
		var err error
		if b.guest, err = findGuest(group); err != nil {
			return err
		}
		if b.guest == nil {
			break
		}
		if err := b.killGuest(ctx); err != nil {
			b.guest.close()
			return err
		}
	}
	// A name may have parts in several roots, and a parked one would hide the others.
	if len(r.roots.Roots) > 1 || !r.shouldPark(group) {
		return group.Remove()
	}
	if err := group.RemoveAllButReusable(); err != nil {
		return err
	}
	if err := os.RemoveAll(b.plainDiskDir()); err != nil {
		return err
	}
	r.own(b)
	r.park(group)
	return nil
}

// sweepPlainDisks goes by the directory, as after a reboot there are no cgroups to find these by.
func (r *Runtime) sweepPlainDisks(found map[string]bool) error {
	entries, errs := os.ReadDir(r.disksDir())
	for _, entry := range entries {
		if r.owns(entry.Name()) {
			continue
		}
		dir := filepath.Join(r.disksDir(), entry.Name())
		if _, err := os.Lstat(dir); err == nil {
			found[entry.Name()] = true
			errs = errors.Join(errs, os.RemoveAll(dir))
		}
	}
	return errs
}

package native

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// HostUsr says how a rootless node has mounted the host's /usr, for the host image.
type HostUsr struct {
	// Layer is the image's bottom one, in which it is mounted. Overlayfs does not look into that mount.
	Layer string
	// Covered lists the mounts that hide parts of it, as paths from /usr.
	Covered []string
	// Shared gives sandboxes the mount itself, as no overlay can be made of it. They then reach its sockets, FIFOs and locks.
	Shared bool
}

// usrMount is a detached mount, and its place in the root.
type usrMount struct {
	fd   int
	path string
}

// cloneUsr takes the host's /usr for a root on the host image. It comes after the root, while the stage is there.
func (a *attachment) cloneUsr(spec Spec) error {
	usr := a.box.rt.cfg.Usr
	if usr.Layer == "" || len(spec.Layers) == 0 || spec.Layers[0] != usr.Layer {
		return nil
	}
	if addsToUsr(spec) {
		return api.Errorf(api.CodeHostUnsupported, "on a rootless node the host image's /usr is read-only, and a layer over it has files there: put them elsewhere, or use another image")
	}
	if usr.Shared {
		return a.cloneInUsr("usr", unix.AT_RECURSIVE)
	}
	overlay, err := a.mountReadOnly("overlay", []string{usr.Layer + "/usr/.", a.box.rt.emptyLayer()})
	if err != nil {
		return err
	}
	a.usr = []usrMount{{overlay, "usr"}}
	for _, place := range usr.Covered {
		if err := a.cloneInUsr("usr"+place, 0); err != nil && !errors.Is(err, unix.ENOENT) { // the host may have removed it
			return fmt.Errorf("cover /usr%s: %w", place, err)
		}
	}
	return nil
}

func addsToUsr(spec Spec) bool {
	dirs := slices.Clone(spec.Layers[1:])
	for _, saved := range spec.Saved {
		dirs = append(dirs, saved.Dir)
	}
	return slices.ContainsFunc(dirs, func(dir string) bool {
		_, err := os.Lstat(dir + "/usr")
		return !errors.Is(err, os.ErrNotExist)
	})
}

func (a *attachment) cloneInUsr(path string, flags uint) error {
	fd, err := a.keep(unix.OpenTree(unix.AT_FDCWD, a.box.rt.cfg.Usr.Layer+"/"+path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|flags))
	if err == nil {
		a.usr = append(a.usr, usrMount{fd, path})
	}
	return err
}

func (a *attachment) attachUsr() error {
	for _, m := range a.usr {
		if err := unix.MoveMount(m.fd, "", a.root, m.path, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return fmt.Errorf("move /%s: %w", m.path, err)
		}
	}
	return nil
}

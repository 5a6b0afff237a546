package native

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// hostMount is a detached mount of something of the host's, on its way into a root.
type hostMount struct {
	fd       int
	path     string // in the sandbox
	readOnly bool
	dataset  string // set if mountDatasets is to make it
}

// cloneVolumes runs in the node's own mount namespace, as only there can its files be cloned.
// A clone holds no mount from beneath it, and vanishes with its descriptor unless it is attached.
func (a *attachment) cloneVolumes(volumes Volumes) error {
	for _, v := range volumes {
		if v.Dataset != "" {
			a.hostMounts = append(a.hostMounts, hostMount{-1, v.Path, true, v.Dataset})
			continue
		}
		attr := *a.mapped(0)
		if v.ReadOnly {
			attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		switch err := a.clone(v.source, "", attr, v.Path); {
		case errors.Is(err, unix.EINVAL) && a.box.rt.rootless:
			return api.Errorf(api.CodeHostUnsupported, "%q has mounts beneath it, which a rootless node cannot leave out: %w", v.HostPath, err)
		case errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPERM):
			return api.Errorf(api.CodeHostUnsupported, "the filesystem of %q gives no ID-mapped mount, as ext4, XFS and btrfs do: %w", v.HostPath, err)
		case err != nil:
			return fmt.Errorf("%q: %w", v.HostPath, err)
		}
	}
	return nil
}

func (a *attachment) cloneCLI(wanted bool) error {
	if !wanted {
		return nil
	}
	program, err := a.box.rt.cli.prepare()
	if err != nil {
		return err
	}
	return a.clone(unix.AT_FDCWD, program, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Attr_clr: unix.MOUNT_ATTR_NOEXEC}, api.CLIPath)
}

func (a *attachment) clone(dir int, name string, attr unix.MountAttr, path string) error {
	fd, err := a.keep(unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH))
	if err != nil {
		return err
	}
	a.hostMounts = append(a.hostMounts, hostMount{fd, path, attr.Attr_set&unix.MOUNT_ATTR_RDONLY != 0, ""})
	attr.Attr_set |= unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	attr.Propagation = unix.MS_PRIVATE
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr)
}

// attachHostMounts runs in the sandbox's mount namespace, once the root is in place.
func (a *attachment) attachHostMounts() error {
	root, err := identify(a.root)
	if err != nil {
		return err
	}
	points := &mountPoints{root: a.root, rootID: root, open: []uint64{root.mount}}
	unix.Umask(0o022) // this thread's alone
	return asHostID(a.owner(), func() error {
		for _, m := range a.hostMounts {
			if err := points.attach(m); err != nil {
				return pathError(fmt.Sprintf("mount at %q", m.path), err)
			}
		}
		return nil
	})
}

// place says where a descriptor is.
type place struct {
	mount, inode uint64
	isDir        bool
}

func identify(fd int) (place, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_MNT_ID, &st)
	return place{st.Mnt_id, st.Ino, st.Mode&unix.S_IFMT == unix.S_IFDIR}, err
}

// mountPoints finds and makes places in a root whose links may be hostile.
type mountPoints struct {
	root      int
	rootID    place
	open      []uint64 // the mounts that may be mounted on: the root and the volumes
	linksLeft int
}

var errReservedPlace = api.Errorf(api.CodeInvalidPath, "a link leads it to / or into /proc, /sys, /dev or a read-only /usr")

func (p *mountPoints) attach(m hostMount) error {
	source, err := identify(m.fd)
	if err != nil {
		return err
	}
	const maxLinks = 40
	p.linksLeft = maxLinks
	fd, target, err := p.find(m.path, source.isDir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if target == p.rootID {
		return errReservedPlace
	}
	p.open = append(p.open, source.mount)
	return unix.MoveMount(m.fd, "", fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// find returns the directory or file at an absolute path, which it makes if missing.
func (p *mountPoints) find(path string, wantDir bool) (fd int, at place, err error) {
	if fd, err = resolve(p.root, path, unix.RESOLVE_IN_ROOT); errors.Is(err, unix.ENOENT) {
		if err = p.create(path, wantDir); err == nil {
			fd, err = resolve(p.root, path, unix.RESOLVE_IN_ROOT)
		}
	}
	if err != nil {
		return -1, at, err
	}
	switch at, err = identify(fd); {
	case err != nil:
	case !slices.Contains(p.open, at.mount):
		err = errReservedPlace
	case wantDir && !at.isDir:
		err = unix.ENOTDIR
	case !wantDir && at.isDir:
		err = unix.EISDIR
	default:
		return fd, at, nil
	}
	unix.Close(fd)
	return -1, at, err
}

// create makes what is missing at path, or where a link there points. It leaves ".." to the kernel.
func (p *mountPoints) create(path string, wantDir bool) error {
	path = strings.TrimRight(path, "/")
	slash := strings.LastIndexByte(path, '/')
	if slash < 0 {
		return unix.ENOENT
	}
	dirPath, name := path[:slash+1], path[slash+1:]
	dir, _, err := p.find(dirPath, true)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if wantDir {
		err = unix.Mkdirat(dir, name, 0o755)
	} else {
		err = unix.Mknodat(dir, name, unix.S_IFREG|0o644, 0)
	}
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, buf)
	if err != nil {
		return nil // no link: it is a dot, or another sandbox has just made it
	}
	if p.linksLeft--; p.linksLeft < 0 {
		return unix.ELOOP
	}
	if path = string(buf[:n]); !strings.HasPrefix(path, "/") {
		path = dirPath + path
	}
	return p.create(path, wantDir)
}

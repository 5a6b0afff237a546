//go:build linux

package layer

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// object is a file of any type in one layer directory.
type object struct {
	layerDir, path string

	kind   uint32
	inode  uint64
	size   int64
	sparse bool
	attrs  attributes
	opaque bool
	target string // of a symbolic link
}

func (o *object) is(kind uint32) bool { return o != nil && o.kind == kind }

func openInLayer(layerDir, p string, flags uint64) (int, error) {
	rootFD, err := openRoot(layerDir)
	if err != nil {
		return -1, err
	}
	defer unix.Close(rootFD)
	return openBeneath(rootFD, p, flags)
}

// readObject returns nil if the layer has nothing at p.
func readObject(layerDir, p string) (*object, error) {
	fd, err := openInLayer(layerDir, p, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, os.NewSyscallError("stat", err)
	}
	o := &object{
		layerDir: layerDir, path: p,
		kind: stat.Mode & unix.S_IFMT, inode: stat.Ino, size: stat.Size, sparse: stat.Blocks*512 < stat.Size,
		attrs: attributes{uid: int(stat.Uid), gid: int(stat.Gid), mode: stat.Mode & 0o7777, mtime: stat.Mtim},
	}
	if o.attrs.xattrs, err = readXattrs(fd); err != nil {
		return nil, err
	}
	switch o.kind {
	case unix.S_IFLNK:
		o.target, err = readLink(fd, "")
	case unix.S_IFDIR:
		_, err = unix.Getxattr(fdPath(fd), opaqueXattr(), nil)
		if o.opaque = err == nil; errors.Is(err, unix.ENODATA) {
			err = nil
		}
	}
	return o, err
}

func (o *object) open() (*os.File, error) {
	fd, err := openInLayer(o.layerDir, o.path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), o.path), nil
}

func (o *object) names() ([]string, error) {
	dir, err := o.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// view shows a path of a stack as overlayfs would, without mounting it.
type view struct {
	top      *object  // nil if nothing is there
	merged   []string // for a directory, the layers that add to it, top first
	children map[string]*view
}

// newView takes layer directories, bottom first.
func newView(stack []string) *view {
	merged := slices.Clone(stack)
	slices.Reverse(merged)
	return &view{merged: merged}
}

// lookup follows no symbolic link, and returns nil if nothing is at p.
func (v *view) lookup(p string) (_ *object, err error) {
	walked := ""
	for name := range strings.SplitSeq(p, "/") {
		walked = path.Join(walked, name)
		if v, err = v.child(walked); err != nil || v.top == nil {
			return nil, err
		}
	}
	return v.top, nil
}

func (v *view) child(p string) (*view, error) {
	if known := v.children[p]; known != nil {
		return known, nil
	}
	child := &view{}
	for _, layerDir := range v.merged {
		found, err := readObject(layerDir, p)
		if err != nil {
			return nil, err
		}
		if found == nil {
			continue
		}
		if child.top == nil && found.kind != whiteoutKind {
			child.top = found
		}
		if found.kind != unix.S_IFDIR {
			break
		}
		if child.merged = append(child.merged, layerDir); found.opaque {
			break
		}
	}
	if v.children == nil {
		v.children = map[string]*view{}
	}
	v.children[p] = child
	return child, nil
}

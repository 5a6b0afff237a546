//go:build linux

package layer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Estimates of what the filesystem spends.
const (
	blockBytes = 4096
	inodeBytes = 256
)

// writer builds one layer directory. It follows symbolic links itself, over its own record of the
// directories, and lets the kernel follow none: every call names one component under a descriptor
// that openat2 has confined to the root.
type writer struct {
	ctx     context.Context
	reserve Reserve
	rootFD  int
	root    *directory
	buffer  []byte
	hollow  bool // files get no contents

	// Tars list a directory's entries together, so one open directory saves most lookups.
	current   *directory
	currentFD int

	facts                                         Facts
	entries, fileBytes, directoryBytes, factBytes int64
}

type directory struct {
	parent  *directory
	path    string
	subdirs map[string]*directory
	absent  map[string]absent

	attrs     attributes
	implied   bool // the tar has no entry for it
	opaque    bool
	whiteouts bool
}

// absent is an entry with nothing on disk: a hard link to a lower layer's file, or else a device.
type absent struct{ lowerTarget string }

func newWriter(ctx context.Context, dir string, reserve Reserve) (*writer, error) {
	fd, err := openRoot(dir)
	if err != nil {
		return nil, err
	}
	root := &directory{attrs: plainDirectory}
	return &writer{ctx: ctx, reserve: reserve, rootFD: fd, root: root, buffer: make([]byte, chunkBytes)}, nil
}

func openRoot(dir string) (int, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: dir, Err: err}
	}
	return fd, nil
}

func openBeneath(rootFD int, p string, flags uint64) (int, error) {
	if p == "" {
		p = "."
	}
	fd, err := unix.Openat2(rootFD, p, &unix.OpenHow{
		Flags:   flags | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	return fd, os.NewSyscallError("openat2", err)
}

// pathAt names an entry of an open directory for the calls that take no descriptor.
func pathAt(dirFD int, name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dirFD, name) }

func (w *writer) close() {
	w.leave()
	unix.Close(w.rootFD)
}

// enter returns a descriptor for dir, which is good until another directory is entered.
func (w *writer) enter(dir *directory) (int, error) {
	if w.current != dir {
		w.leave()
		fd, err := openBeneath(w.rootFD, dir.path, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, err
		}
		w.current, w.currentFD = dir, fd
	}
	return w.currentFD, nil
}

func (w *writer) leave() {
	if w.current != nil {
		unix.Close(w.currentFD)
		w.current = nil
	}
}

func (w *writer) countEntry() error {
	if w.entries++; w.entries > MaxEntries {
		return tooLarge("the layer has more than %d entries", MaxEntries)
	}
	return context.Cause(w.ctx)
}

func (w *writer) grow(bytes int64) error {
	w.facts.Bytes += bytes
	return w.reserve(bytes)
}

func (w *writer) remember(bytes int) error {
	if w.directoryBytes += int64(bytes) + inodeBytes; w.directoryBytes > maxDirectoryBytes {
		return tooLarge("the layer's directories take more than %d MiB to describe", maxDirectoryBytes>>20)
	}
	return nil
}

// resolve finds a directory as a process rooted in the layer would. A missing one is made if create
// is set, and is otherwise reported as nil.
func (w *writer) resolve(dirPath string, create bool) (*directory, error) {
	dir := w.root
	for hops := 0; dirPath != ""; {
		var name string
		name, dirPath, _ = strings.Cut(dirPath, "/")
		switch {
		case name == "" || name == ".":
			continue
		case name == "..":
			if dir.parent != nil {
				dir = dir.parent
			}
			continue
		case dir.subdirs[name] != nil:
			dir = dir.subdirs[name]
			continue
		}
		kind, err := w.kindOf(dir, name)
		switch {
		case err != nil:
			return nil, err
		case kind == unix.S_IFLNK && w.hollow:
			return nil, ErrTangled
		case kind == unix.S_IFLNK:
			if hops++; hops > maxSymlinkHops {
				return nil, invalid("its path runs into a loop of symbolic links")
			}
			target, err := readLink(w.currentFD, name)
			if err != nil {
				return nil, err
			}
			if path.IsAbs(target) {
				dir = w.root
			}
			dirPath = target + "/" + dirPath
		case !create:
			return nil, nil
		case kind != 0 && kind != whiteoutKind:
			return nil, invalid("%.200q is not a directory", path.Join(dir.path, name))
		default:
			if err := w.countEntry(); err != nil {
				return nil, err
			}
			if dir, err = w.makeDirectory(dir, name); err != nil {
				return nil, err
			}
		}
	}
	return dir, nil
}

// whiteoutKind is the file type of a whiteout. Layers hold no other device.
const whiteoutKind = unix.S_IFCHR

// kindOf enters dir and returns the file type of its entry, or 0 if there is none.
func (w *writer) kindOf(dir *directory, name string) (uint32, error) {
	fd, err := w.enter(dir)
	if err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	err = unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	}
	return stat.Mode & unix.S_IFMT, os.NewSyscallError("stat", err)
}

func readLink(dirFD int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dirFD, name, buf[:])
	if err != nil {
		return "", os.NewSyscallError("readlink", err)
	}
	return string(buf[:n]), nil
}

// finish gives the directories their attributes. Any earlier, and new entries would change their
// times and inherit their groups and default ACLs.
func (w *writer) finish() (Facts, error) {
	w.facts.HidesLower = w.root.opaque
	err := w.finishDirectory(w.root, false)
	return w.facts, err
}

// A directory is cutOff when an opaque ancestor hides whatever lower layers have at its path.
func (w *writer) finishDirectory(dir *directory, cutOff bool) error {
	if dir.implied && !cutOff {
		w.facts.ImpliedDirs = append(w.facts.ImpliedDirs, Path(dir.path))
		w.factBytes += int64(len(dir.path))
	}
	for _, name := range slices.Sorted(maps.Keys(dir.absent)) {
		if target := dir.absent[name].lowerTarget; target != "" {
			w.facts.LowerLinks = append(w.facts.LowerLinks, Link{Path(path.Join(dir.path, name)), Path(target)})
			w.factBytes += int64(len(dir.path) + len(name) + len(target))
		}
	}
	if w.factBytes > maxFactBytes {
		return tooLarge("the paths that the layer leaves to lower layers take more than %d MiB", maxFactBytes>>20)
	}
	for _, name := range slices.Sorted(maps.Keys(dir.subdirs)) {
		if err := w.finishDirectory(dir.subdirs[name], cutOff || dir.opaque); err != nil {
			return err
		}
	}
	if err := w.markDirectory(dir); err != nil {
		return entryError(dir.path+"/", err)
	}
	return context.Cause(w.ctx)
}

func (w *writer) markDirectory(dir *directory) error {
	fd, err := w.enter(dir)
	if err != nil {
		return err
	}
	if dir.opaque && dir != w.root {
		if err := setXattr(fd, ".", opaqueXattr(), "y"); err != nil {
			return err
		}
	}
	// Overlayfs lists the whiteouts of a directory that merges with no other, unless it has an origin.
	if dir.whiteouts && dir != w.root {
		if err := setXattr(fd, ".", originXattr(), ""); err != nil {
			return err
		}
	}
	return dir.attrs.apply(fd, ".", unix.S_IFDIR)
}

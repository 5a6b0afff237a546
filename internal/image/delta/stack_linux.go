// Package delta reads stacks of overlayfs layers without mounting them, compares them, and writes
// their difference as a layer.
//
// A stack is a list of directories, bottom first, that nothing changes meanwhile. What they hold is a
// workload's: no link is followed, and only regular files are opened.
package delta

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// A rootless node's overlay heeds no redirect, so only root's layers have any.
const redirectXattr = userns.TrustedMarks + "redirect"

var opaqueXattr = sync.OnceValue(func() string { return userns.Mark("opaque") })

type fileID struct{ device, inode uint64 }

// layer is an open directory.
type layer struct {
	fd int
	id fileID
	// restless says that a workload may change it meanwhile, and so put a link in a directory's place.
	restless bool
}

// place is a path in a layer. It starts with a slash.
type place struct {
	layer *layer
	path  string
}

func (p place) child(name string) place { return place{p.layer, join(p.path, name)} }

func (p place) is(other place) bool { return p.layer.id == other.layer.id && p.path == other.path }

// at is the path from the layer's descriptor.
func (p place) at() string {
	if p.path == "/" {
		return "."
	}
	return p.path[1:]
}

func (p place) open(flags uint64) (int, error) {
	how := &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(p.layer.fd, p.at(), how)
	if errors.Is(err, unix.EPERM) && flags&unix.O_NOATIME != 0 { // the host's file, on a rootless node
		return p.open(flags &^ unix.O_NOATIME)
	}
	return fd, err
}

// byName calls use with the arguments of a call that follows no link at the end. In a restless layer it follows none on the way.
func (p place) byName(use func(dir int, name string) error) error {
	if !p.layer.restless {
		return use(p.layer.fd, p.at())
	}
	fd, err := p.open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use(fd, "")
}

// stat returns nil if nothing is there.
func (p place) stat() (*file, error) {
	f := &file{place: p}
	err := p.byName(func(dir int, name string) error {
		return unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &f.Statx_t)
	})
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return f, err
}

func join(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

// file is anything in a layer.
type file struct {
	place
	unix.Statx_t
}

func (f *file) kind() uint32 { return uint32(f.Mode) & unix.S_IFMT }

func (f *file) id() fileID { return fileID{unix.Mkdev(f.Dev_major, f.Dev_minor), f.Ino} }

func (f *file) isWhiteout() bool {
	return f.kind() == unix.S_IFCHR && f.Rdev_major == 0 && f.Rdev_minor == 0
}

// node is what a stack shows at a path.
type node struct {
	*file
	shownAt string
	// merged are the directories that make it up, top first.
	merged []level
	// origin is where the stack's base shows this directory, or "" if none of it is there.
	origin string
}

type level struct {
	place
	height int
}

func (n *node) isDir() bool { return n != nil && n.kind() == unix.S_IFDIR }

// stack is open layers, bottom first. The lowest base of them are its base.
type stack struct {
	layers []*layer
	base   int
}

// opener opens layers until it is closed, and remembers the first error.
type opener struct {
	opened []*layer
	err    error
}

func (o *opener) layer(dir string) *layer {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	var st unix.Stat_t
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err != nil && o.err == nil {
		o.err = fmt.Errorf("open the layer %s: %w", dir, err)
	}
	l := &layer{fd: fd, id: fileID{st.Dev, st.Ino}}
	o.opened = append(o.opened, l)
	return l
}

// over returns a stack with those directories over all of base.
func (o *opener) over(base stack, dirs ...string) stack {
	s := stack{slices.Clip(base.layers), len(base.layers)}
	for _, dir := range dirs {
		s.layers = append(s.layers, o.layer(dir))
	}
	return s
}

func (o *opener) close() {
	for _, l := range o.opened {
		if l.fd >= 0 {
			unix.Close(l.fd)
		}
	}
}

func (s stack) root() (*node, error) {
	n := &node{shownAt: "/", origin: "/"}
	for height, l := range slices.Backward(s.layers) {
		n.merged = append(n.merged, level{place{l, "/"}, height})
	}
	var err error
	n.file, err = n.merged[0].stat()
	return n, err
}

// resolve returns nil if nothing is at the absolute path.
func (s stack) resolve(target string) (*node, error) {
	if len(s.layers) == 0 {
		return nil, nil
	}
	n, err := s.root()
	for name := range strings.SplitSeq(path.Clean(target)[1:], "/") {
		if name != "" && err == nil {
			n, err = s.lookup(n, name)
		}
	}
	return n, err
}

// lookup follows overlayfs's rules. It returns nil if nothing is there, or parent is no directory.
func (s stack) lookup(parent *node, name string) (n *node, _ error) {
	if !parent.isDir() {
		return nil, nil
	}
	shownAt := join(parent.shownAt, name)
	if len(shownAt) >= unix.PathMax {
		return nil, unix.ENAMETOOLONG
	}
	var origin string
	for _, dir := range parent.merged {
		if dir.height < s.base && origin == "" {
			origin = join(parent.origin, name)
		}
		f, err := dir.child(name).stat()
		switch {
		case err != nil:
			return nil, err
		case f == nil:
			continue
		case n == nil && !f.isWhiteout():
			n = &node{file: f, shownAt: shownAt}
		}
		if f.kind() != unix.S_IFDIR {
			break
		}
		if n.merged, n.origin = append(n.merged, level{f.place, dir.height}), origin; dir.height == 0 {
			break
		}
		opaque, redirect, err := f.overlayMarks()
		if err != nil || opaque {
			return n, err
		}
		if strings.HasPrefix(redirect, "/") {
			return n, s.follow(n, dir.height, redirect)
		} else if redirect != "" {
			name = redirect
		}
	}
	return n, nil
}

// follow adds to n what the layers beneath that height show at the path.
func (s stack) follow(n *node, height int, redirect string) error {
	target, err := stack{s.layers[:height], s.base}.resolve(redirect)
	if err != nil || !target.isDir() {
		return err
	}
	if n.merged = append(n.merged, target.merged...); n.origin == "" {
		n.origin = target.origin
	}
	return nil
}

func (f *file) overlayMarks() (opaque bool, redirect string, _ error) {
	xattrs, err := f.xattrs(func(name string) bool { return name == opaqueXattr() || name == redirectXattr })
	return xattrs[opaqueXattr()] == "y", xattrs[redirectXattr], err
}

// differing returns, in order, the names at which two directories may differ: those in any layer that
// they do not share. Either may be nil, or no directory.
func differing(a, b *node, extra ...string) ([]string, error) {
	var as, bs []level
	if a.isDir() {
		as = a.merged
	}
	if b.isDir() {
		bs = b.merged
	}
	for len(as) > 0 && len(bs) > 0 && as[len(as)-1].is(bs[len(bs)-1].place) {
		as, bs = as[:len(as)-1], bs[:len(bs)-1]
	}
	names := slices.Clone(extra)
	for _, dir := range slices.Concat(as, bs) {
		if err := dir.list(func(name string, _ *unix.Dirent) { names = append(names, name) }); err != nil {
			return nil, err
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// pathError names a path, and blames the workload for what no filesystem would take.
func pathError(path string, err error) error {
	if _, named := errors.AsType[namedError](err); named || err == nil {
		return err
	}
	if errors.Is(err, unix.ENAMETOOLONG) {
		return namedError{api.Errorf(api.CodeLimitReached, "a path beneath %.200q is longer than %d bytes", path, api.MaxPathBytes)}
	}
	return namedError{fmt.Errorf("%.200q: %w", path, err)}
}

type namedError struct{ error }

func (e namedError) Unwrap() error { return e.error }

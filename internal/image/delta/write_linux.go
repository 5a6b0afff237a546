package delta

import (
	"context"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

// writer fills a layer that, over the stack before, shows what the stack after does.
//
// Each directory is written as its difference from a source in the stack before, to which it redirects
// if that lies elsewhere. Any source gives a right layer; the one that it was gives a small one.
type writer struct {
	copier
	before, after stack
	capture       *capture // nil unless after has a live writable layer
	// The layer leaves what before has at the paths in undone. The directories in ways lead to those.
	undone, ways map[string]bool
}

// draftDir is a directory of the new layer, which is made only once something needs it.
type draftDir struct {
	parent *draftDir
	path   string
	made   bool
}

// Flatten fills the empty directory dst so that, over lower, it shows what layers do.
func Flatten(ctx context.Context, dst string, lower, layers []string) (Stats, error) {
	return FlattenExcept(ctx, dst, lower, layers, nil)
}

// FlattenExcept is Flatten, but what lower has or lacks at some clean absolute paths stays so.
// Layers must show a directory at each path on the way to those.
func FlattenExcept(ctx context.Context, dst string, lower, layers []string, undone map[string]bool) (Stats, error) {
	ways := map[string]bool{}
	for name := range undone {
		for dir := path.Dir(name); !ways[dir]; dir = path.Dir(dir) {
			ways[dir] = true
		}
	}
	var o opener
	defer o.close()
	before := o.over(stack{}, lower...)
	w := &writer{copier: copier{ctx: ctx, into: o.layer(dst)}, before: before, after: o.over(before, layers...), undone: undone, ways: ways}
	if o.err != nil {
		return Stats{}, o.err
	}
	err := w.writeRoot()
	return w.Stats, err
}

func (w *writer) writeRoot() error {
	was, err := w.before.root()
	if err != nil {
		return err
	}
	now, err := w.after.root()
	if err != nil {
		return err
	}
	if same, err := sameAttributes(now.file, was.file); err != nil {
		return err
	} else if !same {
		w.count()
	}
	_, known := w.sourcePath(now)
	return w.writeDir(&draftDir{path: "/", made: true}, now, was, known)
}

// sourcePath returns "" for a new directory. It also reports whether the source is that very directory at the last capture.
func (w *writer) sourcePath(dir *node) (path string, known bool) {
	if w.capture != nil {
		return w.capture.visitDir(dir)
	}
	return dir.origin, false
}

func (w *writer) make(dir *draftDir) error {
	if dir.made {
		return nil
	}
	if err := w.make(dir.parent); err != nil {
		return err
	}
	w.count()
	dir.made, w.DiskBytes = true, w.DiskBytes+blockBytes
	return unix.Mkdirat(w.into.fd, place{w.into, dir.path}.at(), 0o700)
}

func (w *writer) writeDir(dir *draftDir, now, source *node, known bool) error {
	names, err := differing(now, source, w.capture.linkedNames(now)...)
	for i := 0; err == nil && i < len(names); i++ {
		if err = w.ctx.Err(); err == nil {
			err = pathError(join(dir.path, names[i]), w.writeEntry(dir, now, source, names[i], known))
		}
	}
	if err != nil || !dir.made {
		return err
	}
	return w.copyAttributes(now.file, dir.path)
}

func (w *writer) writeEntry(dir *draftDir, parent, source *node, name string, known bool) error {
	now, err := w.after.lookup(parent, name)
	if err != nil {
		return err
	}
	was, err := w.before.lookup(source, name)
	path := join(dir.path, name)
	switch {
	case err != nil || (now == nil && was == nil) || w.undone[path]:
		return err
	case now == nil:
		if err := w.make(dir); err != nil {
			return err
		}
		w.count()
		return unix.Mknodat(w.into.fd, place{w.into, path}.at(), unix.S_IFCHR, 0)
	case now.isDir():
		return w.writeSubdir(&draftDir{parent: dir, path: path}, now, was)
	}
	f, unchanged, err := w.capture.visitFile(now.file, was, known)
	if err != nil || unchanged || (was != nil && f.is(was.place)) {
		return err
	}
	if err := w.make(dir); err != nil {
		return err
	}
	return w.copy(f, path)
}

// writeSubdir takes in was what the directory would merge with if it had no mark.
func (w *writer) writeSubdir(dir *draftDir, now, was *node) (err error) {
	from, known := w.sourcePath(now)
	source := was
	if !w.ways[dir.path] && (!was.isDir() || was.shownAt != from) {
		// A rootless node has no redirects, so it copies a directory that has moved.
		if source = nil; from != "" && !userns.Rootless() {
			if source, err = w.before.resolve(from); err != nil {
				return err
			}
		}
	}
	at := place{w.into, dir.path}
	switch {
	case !source.isDir():
		if source, err = nil, w.make(dir); err == nil && was.isDir() {
			err = at.setXattr(opaqueXattr(), "y")
		}
	case source != was:
		if err = w.make(dir); err == nil {
			err = at.setXattr(redirectXattr, from)
		}
	case known && w.capture.isOld(now.file):
	default:
		var same bool
		if same, err = sameAttributes(now.file, was.file); err == nil && (!same || now.Mtime != was.Mtime) {
			err = w.make(dir)
		}
	}
	if err != nil {
		return err
	}
	return w.writeDir(dir, now, source, known)
}

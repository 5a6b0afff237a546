package delta

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// Tree shows a stack's files one at a time.
type Tree struct {
	opener
	stack stack
	// Root is the stack's top directory.
	Root *Entry
}

// Entry is a directory, regular file, symbolic link or FIFO. Its header has no name.
type Entry struct {
	tar.Header
	node *node
}

// OpenTree takes at least one layer. The caller closes the tree.
func OpenTree(layers []string) (*Tree, error) {
	t := &Tree{}
	t.stack = t.over(stack{}, layers...)
	var root *node
	if t.err == nil {
		root, t.err = t.stack.root()
	}
	if t.err != nil {
		t.Close()
		return nil, t.err
	}
	t.Root = &Entry{tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}, root}
	return t, nil
}

// Close ends the use of the tree and its entries.
func (t *Tree) Close() { t.close() }

// Child returns nil if dir has no such name. The name is one that a directory could list.
func (t *Tree) Child(dir *Entry, name string) (*Entry, error) {
	n, err := t.stack.lookup(dir.node, name)
	if err != nil || n == nil {
		return nil, pathError(dir.node.shownAt, err)
	}
	return entryOf(n)
}

// At is Child for a clean absolute path, with no link on the way.
func (t *Tree) At(name string) (*Entry, error) {
	n, err := t.stack.resolve(name)
	if err != nil || n == nil {
		return nil, pathError(name, err)
	}
	return entryOf(n)
}

// Follow is At with links resolved within the tree, and also returns where that led.
func (t *Tree) Follow(name string) (string, *Entry, error) {
	n, err := t.stack.followLinks(name)
	if err != nil || n == nil {
		return "", nil, pathError(name, err)
	}
	entry, err := entryOf(n)
	return n.shownAt, entry, err
}

func entryOf(n *node) (*Entry, error) {
	kind := tarTypes[n.kind()]
	if kind == 0 || kind == tar.TypeChar || kind == tar.TypeBlock || !n.isDir() && n.isMountPoint() {
		return nil, nil
	}
	// Like overlayfs, it shows nothing of what is mounted within a layer.
	n.merged = slices.DeleteFunc(n.merged, func(l level) bool {
		f, err := l.stat()
		return err != nil || f == nil || l.path != "/" && f.isMountPoint()
	})
	e := &Entry{node: n, Header: tar.Header{
		Typeflag: kind, Mode: int64(n.Mode & 0o7777), Uid: int(n.Uid), Gid: int(n.Gid),
		ModTime: time.Unix(n.Mtime.Sec, int64(n.Mtime.Nsec)), PAXRecords: map[string]string{},
	}}
	xattrs, err := n.xattrs(isWorkloads)
	for name, value := range xattrs {
		e.PAXRecords["SCHILY.xattr."+name] = value
	}
	if kind == tar.TypeReg {
		e.Size = int64(n.Size)
	} else if kind == tar.TypeSymlink && err == nil {
		e.Linkname, err = n.target()
	}
	return e, pathError(n.shownAt, err)
}

func (f *file) isMountPoint() bool { return f.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

// Names lists a directory in order. Child finds nothing under a name that has been deleted.
func (e *Entry) Names() ([]string, error) { return differing(e.node, nil) }

// Open reads a regular file.
func (e *Entry) Open() (*os.File, error) { return e.node.contents() }

// Inode is the same for all names of a file, and is nil unless that has several.
func (e *Entry) Inode() any {
	if e.node.Nlink == 1 || e.node.isDir() {
		return nil
	}
	return e.node.id()
}

// WriteTarExcept is WriteTar without the changes at and beneath some clean absolute paths.
func WriteTarExcept(ctx context.Context, w io.Writer, from, to, except []string) error {
	t := &tarWriter{Writer: tar.NewWriter(w), links: map[fileID]string{}}
	visit := func(at string, kind api.ChangeKind, now *node, above []*node) error {
		if slices.ContainsFunc(except, func(top string) bool { return at == top || strings.HasPrefix(at, top+"/") }) {
			return nil
		}
		return t.change(at, kind, now, above)
	}
	if err := (&comparison{ctx: ctx, linksDiffer: true, visit: visit}).run(from, to, "/"); err != nil {
		return err
	}
	return t.Close()
}

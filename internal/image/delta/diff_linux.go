package delta

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// comparison walks what two stacks do not share, in order, each directory before its contents.
type comparison struct {
	ctx           context.Context
	before, after stack
	// linksDiffer counts a hard-linked file as changed if it lies in another layer.
	linksDiffer bool
	// visit gets a nil now for a deletion. Above are the directories on the way, the root first.
	visit func(path string, kind api.ChangeKind, now *node, above []*node) error
}

func (c *comparison) run(from, to []string, under string) error {
	var o opener
	defer o.close()
	if c.before, c.after = o.over(stack{}, from...), o.over(stack{}, to...); o.err != nil {
		return o.err
	}
	was, errBefore := c.before.resolve(under)
	now, errAfter := c.after.resolve(under)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return pathError(under, err)
	}
	return c.compare(under, was, now, nil)
}

func (c *comparison) compare(path string, was, now *node, above []*node) error {
	kind, err := c.kindOf(was, now)
	if err == nil && kind != "" {
		err = c.visit(path, kind, now, above)
	}
	var names []string
	if err == nil && now.isDir() {
		names, err = differing(was, now)
	}
	for i := 0; err == nil && i < len(names); i++ {
		wasChild, errBefore := c.before.lookup(was, names[i])
		nowChild, errAfter := c.after.lookup(now, names[i])
		if err = errors.Join(errBefore, errAfter, c.ctx.Err()); err == nil {
			err = c.compare(join(path, names[i]), wasChild, nowChild, append(above, now))
		}
	}
	return pathError(path, err)
}

func (c *comparison) kindOf(was, now *node) (_ api.ChangeKind, err error) {
	var same bool
	switch {
	case was == nil && now == nil:
		return "", nil
	case was == nil:
		return api.ChangeAdded, nil
	case now == nil:
		return api.ChangeDeleted, nil
	case now.isDir():
		same, err = sameAttributes(was.file, now.file)
	case !c.linksDiffer || now.Nlink == 1 || now.is(was.place):
		same, err = sameFile(c.ctx, was.file, now.file)
	}
	if same || err != nil {
		return "", err
	}
	return api.ChangeModified, nil
}

var errEnough = errors.New("enough")

// Diff calls visit for each change at or beneath a clean absolute path, until that returns false. A
// directory's time, and all that a deleted one held, are no changes.
func Diff(ctx context.Context, from, to []string, under string, visit func(path string, kind api.ChangeKind) bool) error {
	c := &comparison{ctx: ctx, visit: func(path string, kind api.ChangeKind, _ *node, _ []*node) error {
		if !visit(path, kind) {
			return errEnough
		}
		return nil
	}}
	if err := c.run(from, to, under); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

// Change is a path that differs.
type Change struct {
	Path string
	Kind api.ChangeKind
	// These say what is there now.
	IsDir, IsLink, IsSocket bool
}

// Changes is Diff for a whole stack, and ends at visit's first error.
func Changes(ctx context.Context, from, to []string, visit func(Change) error) error {
	return (&comparison{ctx: ctx, visit: func(path string, kind api.ChangeKind, now *node, _ []*node) error {
		return visit(Change{path, kind, now.isDir(), now != nil && now.kind() == unix.S_IFLNK, now != nil && now.kind() == unix.S_IFSOCK})
	}}).run(from, to, "/")
}

const whiteoutPrefix = ".wh."

// WriteTar writes the OCI layer that turns one stack into the other, the same each time. From may be empty.
func WriteTar(ctx context.Context, w io.Writer, from, to []string) error {
	t := &tarWriter{Writer: tar.NewWriter(w), links: map[fileID]string{}}
	if err := (&comparison{ctx: ctx, linksDiffer: true, visit: t.change}).run(from, to, "/"); err != nil {
		return err
	}
	return t.Close()
}

type tarWriter struct {
	*tar.Writer
	open  []*node // the directories on the way that have been written
	links map[fileID]string
}

func (t *tarWriter) change(at string, _ api.ChangeKind, now *node, above []*node) error {
	if strings.HasPrefix(path.Base(at), whiteoutPrefix) {
		return api.Errorf(api.CodeInvalidImage, "an image cannot hold a name that starts with %s", whiteoutPrefix)
	}
	if now.isDir() {
		above = append(above[:len(above):len(above)], now)
	}
	for depth, dir := range above {
		if depth < len(t.open) && t.open[depth] == dir {
			continue
		}
		if t.open = append(t.open[:depth], dir); depth == 0 {
			continue // an image has no say in its root
		}
		if err := t.write(dir); err != nil {
			return err
		}
	}
	switch {
	case now.isDir():
		return nil
	case now == nil || now.kind() == unix.S_IFSOCK: // which a tar cannot hold, though it may hide something
		return t.WriteHeader(&tar.Header{Name: path.Join(path.Dir(at), whiteoutPrefix+path.Base(at))[1:], Typeflag: tar.TypeReg})
	}
	return t.write(now)
}

var tarTypes = map[uint32]byte{
	unix.S_IFDIR: tar.TypeDir, unix.S_IFREG: tar.TypeReg, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

func (t *tarWriter) write(n *node) error {
	header := &tar.Header{
		Name: n.shownAt[1:], Typeflag: tarTypes[n.kind()], Mode: int64(n.Mode & 0o7777), Uid: int(n.Uid), Gid: int(n.Gid),
		ModTime: time.Unix(n.Mtime.Sec, int64(n.Mtime.Nsec)), Devmajor: int64(n.Rdev_major), Devminor: int64(n.Rdev_minor),
		Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
	xattrs, err := n.xattrs(isWorkloads)
	for name, value := range xattrs {
		header.PAXRecords["SCHILY.xattr."+name] = value
	}
	switch first := t.links[n.id()]; {
	case err != nil:
	case first != "":
		header.Typeflag, header.Linkname = tar.TypeLink, first
	case n.isDir():
		header.Name += "/"
	case n.kind() == unix.S_IFLNK:
		header.Linkname, err = n.target()
	case n.kind() == unix.S_IFREG:
		header.Size = int64(n.Size)
	}
	if n.Nlink > 1 && !n.isDir() && header.Typeflag != tar.TypeLink {
		t.links[n.id()] = header.Name
	}
	if err == nil {
		err = t.WriteHeader(header)
	}
	if err != nil || header.Size == 0 {
		return err
	}
	contents, err := n.contents()
	if err == nil {
		defer contents.Close()
		_, err = io.Copy(t, contents)
	}
	return err
}

package delta

import (
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// Stats describes a layer that was written.
type Stats struct {
	// Entries is zero if the layer changes nothing.
	Entries              int64
	DataBytes, DiskBytes int64
	HasLinks             bool
}

// copier copies files into one directory.
type copier struct {
	Stats
	ctx      context.Context
	into     *layer
	shiftIDs int
	copies   map[fileID]string // of files that have several names
	// opened, unless nil, is called with each regular file once it is copied.
	opened func(fd int) error
}

const blockBytes = 4096

func (c *copier) count() {
	c.Entries++
	c.DiskBytes += blockBytes / 16
}

// copy copies what is no directory.
func (c *copier) copy(f *file, to string) error {
	at := place{c.into, to}
	if c.count(); f.Nlink > 1 {
		if first, found := c.copies[f.id()]; found {
			c.HasLinks = true
			return unix.Linkat(c.into.fd, place{c.into, first}.at(), c.into.fd, at.at(), 0)
		}
		if c.copies == nil {
			c.copies = map[fileID]string{}
		}
		c.copies[f.id()] = to
	}
	var err error
	switch f.kind() {
	case unix.S_IFREG:
		err = c.copyContents(f, at)
	case unix.S_IFLNK:
		var target string
		if target, err = f.target(); err == nil {
			err = unix.Symlinkat(target, c.into.fd, at.at())
		}
	default:
		err = unix.Mknodat(c.into.fd, at.at(), f.kind(), int(unix.Mkdev(f.Rdev_major, f.Rdev_minor)))
	}
	if err != nil {
		return err
	}
	return c.copyAttributes(f, to)
}

func (c *copier) copyContents(f *file, at place) error {
	source, err := f.open(unix.O_RDONLY | unix.O_NOATIME | unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer unix.Close(source)
	copied, err := at.open(unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL)
	if err != nil {
		return err
	}
	defer unix.Close(copied)
	size, end := int64(f.Size), int64(0)
	for end < size {
		start, err := nextData(source, end, size)
		if err == nil && start == size {
			return errors.Join(unix.Ftruncate(copied, size), c.afterCopy(source))
		}
		if err == nil {
			end, err = unix.Seek(source, start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = c.copyRange(copied, source, start, end)
		}
		if err != nil {
			return err
		}
	}
	return c.afterCopy(source)
}

func (c *copier) afterCopy(fd int) error {
	if c.opened == nil {
		return nil
	}
	return c.opened(fd)
}

func (c *copier) copyRange(to, from int, start, end int64) error {
	const step = 4 << 20 // between looks at the context
	c.DataBytes += end - start
	c.DiskBytes += (end - start + blockBytes - 1) / blockBytes * blockBytes
	if _, err := unix.Seek(to, start, io.SeekStart); err != nil {
		return err
	}
	for start < end {
		n, err := unix.Sendfile(to, from, &start, int(min(step, end-start)))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		case c.ctx.Err() != nil:
			return c.ctx.Err()
		}
	}
	return nil
}

// copyAttributes comes, for a directory, after the contents, which would otherwise inherit from it.
func (c *copier) copyAttributes(f *file, to string) error {
	xattrs, err := f.xattrs(func(name string) bool {
		return isWorkloads(name) && (c.shiftIDs == 0 || strings.HasPrefix(name, "user.")) // the others hold IDs
	})
	if err != nil {
		return err
	}
	shift := uint32(c.shiftIDs)
	return place{c.into, to}.setAttributes(&step{Mode: uint32(f.Mode), UID: f.Uid + shift, GID: f.Gid + shift, Atime: f.Atime, Mtime: f.Mtime, Xattrs: xattrs})
}

// setAttributes sets the owner first, as that clears setuid bits and capabilities.
func (p place) setAttributes(s *step) error {
	err := unix.Fchownat(p.layer.fd, p.at(), int(s.UID), int(s.GID), unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && s.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = unix.Fchmodat(p.layer.fd, p.at(), s.Mode&0o7777, 0)
	}
	for name, value := range s.Xattrs {
		if err == nil {
			err = p.setXattr(name, value)
		}
	}
	if err != nil {
		return err
	}
	times := []unix.Timespec{{Sec: s.Atime.Sec, Nsec: int64(s.Atime.Nsec)}, {Sec: s.Mtime.Sec, Nsec: int64(s.Mtime.Nsec)}}
	return unix.UtimesNanoAt(p.layer.fd, p.at(), times, unix.AT_SYMLINK_NOFOLLOW)
}

func (p place) setXattr(name, value string) error {
	return p.byPath(func(path string) error { return unix.Setxattr(path, name, []byte(value), 0) })
}

// CopyTree copies a plain directory's contents into another, and adds shiftIDs to their owners. It
// leaves out the names at the top that skip has, and keeps what dst already has.
func CopyTree(ctx context.Context, dst, src string, shiftIDs int, skip func(name string) bool) error {
	var o opener
	defer o.close()
	c, from := &copier{ctx: ctx, into: o.layer(dst), shiftIDs: shiftIDs}, place{o.layer(src), "/"}
	if o.err != nil {
		return o.err
	}
	return c.copyTree(from, skip)
}

func (c *copier) copyTree(dir place, skip func(string) bool) error {
	var names []string
	if err := dir.list(func(name string, _ *unix.Dirent) { names = append(names, name) }); err != nil {
		return pathError(dir.path, err)
	}
	for _, name := range names {
		if skip != nil && skip(name) {
			continue
		}
		f, err := dir.child(name).stat()
		switch {
		case err != nil || f == nil || f.kind() == unix.S_IFCHR || f.kind() == unix.S_IFBLK:
		case f.kind() != unix.S_IFDIR:
			err = ignoreExisting(c.copy(f, f.path))
		default:
			if err = ignoreExisting(unix.Mkdirat(c.into.fd, f.at(), 0o700)); err == nil {
				err = c.copyTree(f.place, nil)
			}
			if err == nil {
				err = c.copyAttributes(f, f.path)
			}
		}
		if err != nil {
			return pathError(dir.child(name).path, err)
		}
	}
	return c.ctx.Err()
}

func ignoreExisting(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

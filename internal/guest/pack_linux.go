package guest

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// packer writes a tree as entries while the workload may be changing it. It follows no link.
type packer struct {
	out         *bufio.Writer
	linked      map[inode]string // the first name of each file that has several
	linkedBytes int
}

// maxLinkedBytes bounds the guest's memory, which no limit covers. Past it, hard links become copies.
const maxLinkedBytes = 16 << 20

type inode struct{ device, number uint64 }

func pack(peer *transferStream, path string) error {
	dirPath, name := splitPath(path)
	if name == "" {
		name = "."
	}
	dir, err := openAt(unix.AT_FDCWD, dirPath, asDirectory, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	entryName := name
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		entryName = "."
	case unix.S_IFCHR, unix.S_IFBLK, unix.S_IFSOCK:
		return errNotRegular
	}
	if err := peer.begin(); err != nil {
		return err
	}
	p := &packer{out: bufio.NewWriterSize(peer, wire.MaxChunk), linked: map[inode]string{}}
	if err := p.add(dir, name, entryName); err != nil {
		return err
	}
	return p.out.Flush()
}

// add packs what is at name in dir. Sockets, devices and what has just vanished are left out.
func (p *packer) add(dir int, name, entryName string) error {
	if len(entryName) > api.MaxPathBytes {
		return pathError("pack", entryName, unix.ENAMETOOLONG)
	}
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil {
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			err = p.addDirectory(dir, name, newEntry(wire.EntryDirectory, entryName+"/", &st))
		case unix.S_IFREG:
			err = p.addFile(dir, name, entryName)
		case unix.S_IFIFO:
			err = wire.WriteEntry(p.out, newEntry(wire.EntryFIFO, entryName, &st))
		case unix.S_IFLNK:
			entry := newEntry(wire.EntrySymlink, entryName, &st)
			if entry.Target, err = readLink(dir, name); err == nil {
				err = wire.WriteEntry(p.out, entry)
			}
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return pathError("pack", entryName, err)
}

func newEntry(kind int64, name string, st *unix.Stat_t) *wire.Entry {
	return &wire.Entry{
		Kind: kind, Name: name, Mode: int64(st.Mode & 0o7777),
		UID: int64(st.Uid), GID: int64(st.Gid), Seconds: st.Mtim.Sec, Nanos: st.Mtim.Nsec,
	}
}

func (p *packer) addDirectory(parent int, name string, entry *wire.Entry) error {
	if entry.Name != "./" && isKernelMount(parent, name) {
		return wire.WriteEntry(p.out, entry)
	}
	dir, err := openAt(parent, name, asDirectory|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	entry.Xattrs = readXattrs(dir)
	if err := wire.WriteEntry(p.out, entry); err != nil {
		return err
	}
	return eachName(dir, func(child string) error { return p.add(dir, child, entry.Name+child) })
}

// eachName visits a directory's entries, up to the first error.
func eachName(dir int, visit func(name string) error) error {
	for {
		names, err := nextNames(dir)
		for _, name := range names {
			if err == nil {
				err = visit(name)
			}
		}
		if err != nil || names == nil {
			return err
		}
	}
}

// isKernelMount reports whether the entry is the sandbox's /proc, /sys or /dev, the only mounts
// under its root. An archive of the root leaves them empty.
func isKernelMount(parent int, name string) bool {
	if name != "proc" && name != "sys" && name != "dev" {
		return false
	}
	var entry, mount unix.Stat_t
	return unix.Fstatat(parent, name, &entry, unix.AT_SYMLINK_NOFOLLOW) == nil && unix.Lstat("/"+name, &mount) == nil &&
		entry.Dev == mount.Dev && entry.Ino == mount.Ino
}

// nextNames returns a bounded batch of a directory's names, in order, and nil at its end.
func nextNames(dir int) ([]string, error) {
	buf := chunks.Get().(*[wire.MaxChunk]byte)
	defer chunks.Put(buf)
	n, err := unix.Getdents(dir, buf[:])
	if n <= 0 {
		return nil, err
	}
	_, _, names := unix.ParseDirent(buf[:n], -1, []string{})
	slices.Sort(names)
	return names, nil
}

func (p *packer) addFile(dir int, name, entryName string) error {
	fd, st, err := openRegular(dir, name, unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	entry := newEntry(wire.EntryFile, entryName, &st)
	if id := (inode{st.Dev, st.Ino}); st.Nlink > 1 {
		if first, seen := p.linked[id]; seen {
			entry.Kind, entry.Target = wire.EntryHardLink, first
			return wire.WriteEntry(p.out, entry)
		}
		if p.linkedBytes += len(entryName) + 64; p.linkedBytes <= maxLinkedBytes {
			p.linked[id] = entryName
		}
	}
	entry.Size, entry.Xattrs = st.Size, readXattrs(fd)
	if err := wire.WriteEntry(p.out, entry); err != nil {
		return err
	}
	// The entry has promised a size, so a file that shrinks meanwhile is padded.
	_, err = copyBuffer(p.out, io.LimitReader(io.MultiReader(rawFile(fd), zeros{}), st.Size))
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// readXattrs returns a file's attributes, as names and values by turns.
func readXattrs(fd int) (xattrs []string) {
	buf := chunks.Get().(*[wire.MaxChunk]byte) // the kernel's bound on a list, and on a value
	defer chunks.Put(buf)
	n, _ := unix.Flistxattr(fd, buf[:])
	if n <= 0 {
		return nil
	}
	for name := range strings.SplitSeq(string(buf[:n-1]), "\x00") {
		if !portableXattr(name) {
			continue
		}
		if size, err := unix.Fgetxattr(fd, name, buf[:]); err == nil {
			xattrs = append(xattrs, name, string(buf[:size]))
		}
	}
	return xattrs
}

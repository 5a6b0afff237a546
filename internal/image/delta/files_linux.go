package delta

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// list calls visit for each entry of a directory.
func (p place) list(visit func(name string, entry *unix.Dirent)) error {
	fd, err := p.open(unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOATIME)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	for {
		// The last entry must be followed by room for a whole Dirent.
		n, err := unix.Getdents(fd, buf[:len(buf)-int(unsafe.Sizeof(unix.Dirent{}))])
		if n <= 0 {
			return err
		}
		for offset := 0; offset < n; {
			entry := (*unix.Dirent)(unsafe.Pointer(&buf[offset]))
			if name := unix.ByteSliceToString(buf[offset+int(unsafe.Offsetof(entry.Name)) : offset+int(entry.Reclen)]); name != "." && name != ".." {
				visit(name, entry)
			}
			offset += int(entry.Reclen)
		}
	}
}

// byPath calls use with a short path to the place itself, for the calls that take no directory.
func (p place) byPath(use func(path string) error) error {
	fd, err := p.open(unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return use("/proc/self/fd/" + strconv.Itoa(fd))
}

// xattrs returns those that keep wants.
func (f *file) xattrs(keep func(name string) bool) (found map[string]string, _ error) {
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	err := f.byPath(func(path string) error {
		n, err := unix.Listxattr(path, buf[:])
		if err != nil || n == 0 {
			return ignoreUnsupported(err)
		}
		found = map[string]string{}
		for name := range strings.SplitSeq(string(buf[:n-1]), "\x00") {
			if keep(name) {
				if n, err = unix.Getxattr(path, name, buf[:]); err != nil {
					return err
				}
				found[name] = string(buf[:n])
			}
		}
		return nil
	})
	return found, err
}

func ignoreUnsupported(err error) error {
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// isUserMark reports whether an attribute steers a rootless node's overlay, which doubles the prefix of a workload's own.
func isUserMark(xattr string) bool {
	name, found := strings.CutPrefix(xattr, userns.UserMarks)
	return found && userns.Rootless() && !strings.HasPrefix(name, "overlay.")
}

// isWorkloads leaves out the attributes of overlayfs and of the host's security modules.
func isWorkloads(xattr string) bool {
	if isUserMark(xattr) {
		return false
	}
	return strings.HasPrefix(xattr, "user.") || strings.HasPrefix(xattr, "system.posix_acl_") || xattr == "security.capability"
}

func (f *file) target() (string, error) {
	buf := make([]byte, unix.PathMax)
	var n int
	err := f.byName(func(dir int, name string) (err error) {
		n, err = unix.Readlinkat(dir, name, buf)
		return err
	})
	return string(buf[:max(n, 0)]), err
}

func (f *file) contents() (*os.File, error) {
	fd, err := f.open(unix.O_RDONLY | unix.O_NOATIME | unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.path), nil
}

// sameAttributes compares all but times and contents.
func sameAttributes(a, b *file) (bool, error) {
	if a.is(b.place) {
		return true, nil
	}
	if a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid {
		return false, nil
	}
	as, errA := a.xattrs(isWorkloads)
	bs, errB := b.xattrs(isWorkloads)
	return maps.Equal(as, bs), errors.Join(errA, errB)
}

// sameFile compares what is no directory.
func sameFile(ctx context.Context, a, b *file) (bool, error) {
	if a.is(b.place) {
		return true, nil
	}
	if a.Mtime != b.Mtime || (a.Size != b.Size && a.kind() == unix.S_IFREG) {
		return false, nil
	}
	if same, err := sameAttributes(a, b); !same || err != nil {
		return false, err
	}
	switch a.kind() {
	case unix.S_IFLNK:
		at, errA := a.target()
		bt, errB := b.target()
		return at == bt, errors.Join(errA, errB)
	case unix.S_IFREG:
		return sameContents(ctx, a, b)
	}
	return true, nil
}

// sameContents reads only where either has data, as a file can be terabytes of hole.
func sameContents(ctx context.Context, a, b *file) (bool, error) {
	as, err := a.contents()
	if err != nil {
		return false, err
	}
	defer as.Close()
	bs, err := b.contents()
	if err != nil {
		return false, err
	}
	defer bs.Close()
	bufA, bufB := buffers.Get().(*[64 << 10]byte), buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(bufA)
	defer buffers.Put(bufB)
	size := int64(a.Size)
	for offset := int64(0); ctx.Err() == nil; offset += int64(len(bufA)) {
		startA, errA := nextData(int(as.Fd()), offset, size)
		startB, errB := nextData(int(bs.Fd()), offset, size)
		if offset = min(startA, startB); errA != nil || errB != nil || offset >= size {
			return true, errors.Join(errA, errB)
		}
		n := min(int64(len(bufA)), size-offset)
		_, errA = io.ReadFull(io.NewSectionReader(as, offset, n), bufA[:n])
		_, errB = io.ReadFull(io.NewSectionReader(bs, offset, n), bufB[:n])
		if errA != nil || errB != nil || !bytes.Equal(bufA[:n], bufB[:n]) {
			return false, errors.Join(errA, errB)
		}
	}
	return false, ctx.Err()
}

// nextData returns size if there is none from offset on.
func nextData(fd int, offset, size int64) (int64, error) {
	start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, nil
	}
	return start, err
}

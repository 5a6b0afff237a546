package guest

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

var (
	errNotRegular = errors.New("not a regular file")
	errProcfs     = errors.New("/proc can be read by commands only")
)

// openAt opens a path that the workload may have laid traps on. The guest's root confines it. What
// is left to refuse is /proc, where "self" is the guest, and anything whose opening would block.
func openAt(dir int, path string, flags int, mode uint32) (int, error) {
	flags |= unix.O_CLOEXEC
	if flags&unix.O_PATH == 0 {
		flags |= unix.O_NONBLOCK | unix.O_NOCTTY
	}
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{Flags: uint64(flags), Mode: uint64(mode), Resolve: unix.RESOLVE_NO_MAGICLINKS})
	if errors.Is(err, unix.ENOSYS) { // gVisor, where such a link leads to nothing of the host's
		fd, err = unix.Openat(dir, path, flags, mode)
	}
	if err != nil {
		return -1, err
	}
	var fs unix.Statfs_t
	if err = unix.Fstatfs(fd, &fs); err == nil && fs.Type == unix.PROC_SUPER_MAGIC {
		err = errProcfs
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

const asDirectory = unix.O_RDONLY | unix.O_DIRECTORY

// openRegular opens a regular file for reading.
func openRegular(dir int, path string, flags int) (fd int, st unix.Stat_t, err error) {
	if fd, err = openAt(dir, path, unix.O_RDONLY|flags, 0); err != nil {
		return -1, st, err
	}
	if err = unix.Fstat(fd, &st); err == nil {
		err = requireRegular(&st)
	}
	if err != nil {
		unix.Close(fd)
		return -1, st, err
	}
	return fd, st, nil
}

func requireRegular(st *unix.Stat_t) error {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return errNotRegular
}

func readSmallFile(path string, limit int64) (string, error) {
	fd, st, err := openRegular(unix.AT_FDCWD, path, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	if st.Size > limit {
		return "", unix.EFBIG
	}
	buf := make([]byte, st.Size)
	n, err := unix.Read(fd, buf)
	return unsafe.String(unsafe.SliceData(buf), max(n, 0)), err
}

// splitPath parts an absolute path at its last slash.
func splitPath(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 1)], path[i+1:]
}

// splitEntry is splitPath for a path that may end in slashes. The root is "." in itself.
func splitEntry(path string) (dir, name string) {
	if path = strings.TrimRight(path, "/"); path == "" {
		return "/", "."
	}
	return splitPath(path)
}

// openParent opens the directory that holds what is at an absolute path.
func openParent(path string) (dir int, name string, err error) {
	dirPath, name := splitEntry(path)
	dir, err = openAt(unix.AT_FDCWD, dirPath, asDirectory, 0)
	return dir, name, err
}

// pathOfFD is for the system calls that take no descriptor.
func pathOfFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// isGone reports whether what was just seen has vanished, or given way to something that is no directory.
func isGone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// makeDirs opens the directory at an absolute path, making it and its parents for who if missing.
func makeDirs(path string, who owner) (fd int, made bool, err error) {
	fd, err = openAt(unix.AT_FDCWD, path, asDirectory, 0)
	if !errors.Is(err, unix.ENOENT) || strings.Trim(path, "/") == "" {
		return fd, false, err
	}
	parentPath, name := splitPath(strings.TrimRight(path, "/"))
	parent, _, err := makeDirs(parentPath, who)
	if err != nil {
		return -1, false, err
	}
	defer unix.Close(parent)
	err = unix.Mkdirat(parent, name, 0o755)
	if made = err == nil; made {
		err = unix.Fchownat(parent, name, who.uid, who.gid, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, false, err
	}
	fd, err = openAt(parent, name, asDirectory, 0)
	return fd, made, err
}

func readLink(dir int, name string) (string, error) {
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	return string(buf[:max(n, 0)]), err
}

// pathError types the failure of a file operation.
func pathError(action, path string, err error) error {
	if err == nil || api.CodeOf(err) != "" {
		return err
	}
	errno, _ := errors.AsType[unix.Errno](err)
	var code api.Code
	switch errno {
	case unix.ENOENT:
		code = api.CodePathNotFound
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG:
		code = api.CodeDiskQuota
	case unix.ENOMEM:
		code = api.CodeLimitReached
	case unix.EACCES, unix.EPERM, unix.EROFS:
		code = api.CodePermissionDenied
	case unix.ENOTDIR, unix.EISDIR, unix.ELOOP, unix.ENAMETOOLONG, unix.ENXIO, unix.EEXIST, unix.ENOTEMPTY,
		unix.EBUSY, unix.EXDEV, unix.EINVAL, unix.EMLINK, unix.EAGAIN, unix.ENOSYS, unix.EOPNOTSUPP:
		code = api.CodeInvalidPath
	default:
		if !errors.Is(err, errNotRegular) && !errors.Is(err, errProcfs) {
			return fmt.Errorf("%s %q: %w", action, path, err)
		}
		code = api.CodeInvalidPath
	}
	return api.Errorf(code, "%s %q: %w", action, path, err)
}

// rawFile reads and writes a descriptor without the poller that os.File would bring in.
type rawFile int

func (f rawFile) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n, err := unix.Write(int(f), rest)
		if err != nil {
			return len(p) - len(rest), err
		}
		rest = rest[n:]
	}
	return len(p), nil
}

func (f rawFile) Read(p []byte) (int, error) {
	n, err := unix.Read(int(f), p)
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

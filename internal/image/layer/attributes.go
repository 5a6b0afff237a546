//go:build linux

package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/userns"
)

type attributes struct {
	uid, gid int
	mode     uint32 // permissions, with the setuid, setgid and sticky bits
	mtime    unix.Timespec
	xattrs   map[string]string
}

// plainDirectory is what a directory gets when no layer describes it.
var plainDirectory = attributes{mode: 0o755}

func attributesOf(header *tar.Header) (attributes, error) {
	attrs := attributes{
		uid:   userns.Owner(header.Uid),
		gid:   userns.Owner(header.Gid),
		mode:  uint32(header.Mode & 0o7777),
		mtime: unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())},
	}
	if len(header.PAXRecords) == 0 {
		return attrs, nil
	}
	attrs.xattrs = map[string]string{}
	for key, value := range header.PAXRecords {
		if name, found := strings.CutPrefix(key, "SCHILY.xattr."); found && keepsXattr(name) {
			attrs.xattrs[strings.Clone(name)] = strings.Clone(value)
		}
	}
	return attrs, settleACLs(attrs.xattrs, header.PAXRecords)
}

// keepsXattr refuses what would steer overlayfs or the host's security modules, and what Linux lacks.
func keepsXattr(name string) bool {
	switch space, rest, _ := strings.Cut(name, "."); space {
	case "user":
		return !strings.HasPrefix(rest, "overlay.")
	case "security":
		return rest != "selinux" && rest != "evm" && rest != "ima" && !strings.HasPrefix(rest, "SMACK64")
	}
	return name == accessACLXattr || name == defaultACLXattr
}

// fitsKind reports whether Linux allows the attribute on that type of file.
func fitsKind(xattr string, kind uint32) bool {
	switch {
	case strings.HasPrefix(xattr, "user."):
		return kind == unix.S_IFREG || kind == unix.S_IFDIR
	case xattr == defaultACLXattr:
		return kind == unix.S_IFDIR
	case xattr == accessACLXattr:
		return kind != unix.S_IFLNK
	}
	return true
}

func (a attributes) xattrBytes() (total int) {
	for name, value := range a.xattrs {
		total += len(name) + len(value)
	}
	return total
}

func (a attributes) diskBytes() int64 { return wholeBlocks(a.xattrBytes()) }

func (a attributes) isPlainDirectory() bool {
	return a.uid == 0 && a.gid == 0 && a.mode == plainDirectory.mode && len(a.xattrs) == 0
}

// apply sets the owner first, because that clears setuid bits and file capabilities.
func (a attributes) apply(dirFD int, name string, kind uint32) error {
	if err := unix.Fchownat(dirFD, name, userns.Owner(a.uid), userns.Owner(a.gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return os.NewSyscallError("chown", err)
	}
	if kind != unix.S_IFLNK {
		if err := unix.Fchmodat(dirFD, name, a.mode, 0); err != nil {
			return os.NewSyscallError("chmod", err)
		}
	}
	for xattr, value := range a.xattrs {
		if !fitsKind(xattr, kind) {
			continue
		}
		if err := setXattr(dirFD, name, xattr, value); err != nil {
			return err
		}
	}
	times := []unix.Timespec{a.mtime, a.mtime}
	return os.NewSyscallError("utimens", unix.UtimesNanoAt(dirFD, name, times, unix.AT_SYMLINK_NOFOLLOW))
}

func setXattr(dirFD int, name, xattr, value string) error {
	err := unix.Lsetxattr(pathAt(dirFD, name), xattr, []byte(value), 0)
	if err == nil {
		return nil
	}
	// ext4 also says ENOSPC when one file's attributes outgrow a block.
	var fs unix.Statfs_t
	if errors.Is(err, unix.ENOSPC) && unix.Fstatfs(dirFD, &fs) == nil && fs.Bavail > 1024 {
		return tooLarge("the attribute %.200q is more than the store's filesystem holds for one file", xattr)
	}
	return fmt.Errorf("set the attribute %.200q: %w", xattr, err)
}

// readXattrs returns the attributes of an open file that a tar could have given it.
func readXattrs(fd int) (map[string]string, error) {
	file := fdPath(fd)
	size, err := unix.Listxattr(file, nil)
	if err != nil || size == 0 {
		return nil, os.NewSyscallError("listxattr", err)
	}
	const maxXattrBytes = 64 << 10
	buf := make([]byte, maxXattrBytes)
	if size, err = unix.Listxattr(file, buf); err != nil {
		return nil, os.NewSyscallError("listxattr", err)
	}
	xattrs := map[string]string{}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if !keepsXattr(name) {
			continue
		}
		if size, err = unix.Getxattr(file, name, buf); err != nil {
			return nil, os.NewSyscallError("getxattr", err)
		}
		xattrs[name] = string(buf[:size])
	}
	return xattrs, nil
}

func fdPath(fd int) string { return fmt.Sprintf("/proc/self/fd/%d", fd) }

package guest

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// unpacker writes an archive's entries under one directory. Like tar, it follows the links that lead to
// an entry, inside the sandbox, and replaces whatever has the entry's own name.
type unpacker struct {
	root     string
	rootMade bool
	who      owner // of parents that the archive leaves out

	dir     int // the last entry's parent
	dirPath string
	stamps  []stamp
}

// stamp is a directory's time, which is set last because new entries change it.
type stamp struct {
	path string
	time unix.Timespec
}

func unpack(data io.Reader, root string, who owner) error {
	dir, made, err := makeDirs(root, who)
	if err != nil {
		return err
	}
	u := &unpacker{root: strings.TrimRight(root, "/"), rootMade: made, who: who, dir: dir}
	defer func() { unix.Close(u.dir) }()
	for {
		entry, err := wire.ReadEntry(data)
		if err == io.EOF { //nolint:errorlint // io.Reader's contract
			break
		}
		if err != nil {
			return err
		}
		if err := u.add(entry, io.LimitReader(data, entry.Size)); err != nil {
			return pathError("unpack", entry.Name, err)
		}
	}
	for _, s := range slices.Backward(u.stamps) {
		_ = setTime(unix.AT_FDCWD, s.path, s.time) // a later entry may have replaced it
	}
	return nil
}

// locate returns the absolute path of a name in the archive.
func (u *unpacker) locate(name string) (string, error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", api.Errorf(api.CodeInvalidArchive, "the entry name %q leads out of the directory", name)
	}
	return u.root + path.Clean("/"+name), nil
}

func (u *unpacker) enter(dirPath string) error {
	if dirPath == u.dirPath {
		return nil
	}
	dir, _, err := makeDirs(dirPath, u.who)
	if err == nil {
		unix.Close(u.dir)
		u.dir, u.dirPath = dir, dirPath
	}
	return err
}

func (u *unpacker) add(entry *wire.Entry, data io.Reader) error {
	full, err := u.locate(entry.Name)
	if err != nil {
		return err
	}
	dirPath, name := splitPath(full)
	if name == "" {
		if entry.Kind != wire.EntryDirectory {
			return api.Errorf(api.CodeInvalidArchive, "the entry %q names the directory itself", entry.Name)
		}
		// An upload into /tmp must not give it the owner and mode of the sender's directory.
		if !u.rootMade {
			return nil
		}
		name = "."
	}
	if err := u.enter(dirPath); err != nil {
		return err
	}
	modified := unix.Timespec{Sec: entry.Seconds, Nsec: entry.Nanos}
	switch entry.Kind {
	case wire.EntryDirectory:
		u.stamps = append(u.stamps, stamp{full, modified})
		return u.addDirectory(name, entry)
	case wire.EntryHardLink:
		return u.addHardLink(full, name, entry)
	case wire.EntryFile:
		err = replaceFile(u.dir, name, data, func(fd int) error { return setAttributes(fd, entry) })
	default:
		err = u.addSpecial(name, entry)
	}
	if err != nil {
		return err
	}
	return setTime(u.dir, name, modified)
}

func (u *unpacker) addDirectory(name string, entry *wire.Entry) error {
	fd, err := openAt(u.dir, name, asDirectory|unix.O_NOFOLLOW, 0)
	if err != nil {
		var st unix.Stat_t
		if unix.Fstatat(u.dir, name, &st, 0) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return nil // a link such as /bin stays, and its target is left as it is
		}
		if err = u.replace(name, func() error { return unix.Mkdirat(u.dir, name, 0o700) }); err != nil {
			return err
		}
		if fd, err = openAt(u.dir, name, asDirectory|unix.O_NOFOLLOW, 0); err != nil {
			return err
		}
	}
	defer unix.Close(fd)
	return setAttributes(fd, entry)
}

func (u *unpacker) addHardLink(full, name string, entry *wire.Entry) error {
	target, err := u.locate(entry.Target)
	if err != nil || target == full {
		return err
	}
	targetPath, targetName := splitPath(target)
	targetDir, err := openAt(unix.AT_FDCWD, targetPath, asDirectory, 0)
	if err != nil {
		return err
	}
	defer unix.Close(targetDir)
	return u.replace(name, func() error { return unix.Linkat(targetDir, targetName, u.dir, name, 0) })
}

func (u *unpacker) addSpecial(name string, entry *wire.Entry) error {
	if entry.Kind == wire.EntrySymlink {
		if err := u.replace(name, func() error { return unix.Symlinkat(entry.Target, u.dir, name) }); err != nil {
			return err
		}
		return unix.Fchownat(u.dir, name, keptAs(entry.UID), keptAs(entry.GID), unix.AT_SYMLINK_NOFOLLOW)
	}
	if err := u.replace(name, func() error { return unix.Mkfifoat(u.dir, name, 0o600) }); err != nil {
		return err
	}
	fd, err := openAt(u.dir, name, unix.O_RDONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return setAttributes(fd, entry)
}

// replace calls create, again after an unlink if something that is no directory has the name.
func (u *unpacker) replace(name string, create func() error) error {
	if err := create(); !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := unix.Unlinkat(u.dir, name, 0); err != nil {
		return err
	}
	return create()
}

// setAttributes goes in the one order that works: chown clears setuid bits and capabilities.
func setAttributes(fd int, entry *wire.Entry) error {
	if err := errors.Join(unix.Fchown(fd, keptAs(entry.UID), keptAs(entry.GID)), unix.Fchmod(fd, uint32(entry.Mode))); err != nil {
		return err
	}
	for pair := range slices.Chunk(entry.Xattrs, 2) {
		if name, value := pair[0], pair[1]; portableXattr(name) {
			// Not every filesystem in a sandbox takes them: /dev/shm on an older kernel, for one.
			if err := unix.Fsetxattr(fd, name, []byte(value), 0); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
				return err
			}
		}
	}
	return nil
}

// portableXattr leaves out what belongs to another machine, such as an SELinux label.
func portableXattr(name string) bool {
	return strings.HasPrefix(name, "user.") || strings.HasPrefix(name, "system.posix_acl_") || name == "security.capability"
}

func setTime(dir int, name string, t unix.Timespec) error {
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

package native

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Shell is an image's own, which the sandbox gets as /dev/Name, where the workload cannot replace it.
type Shell struct{ Name, HostPath string }

// Path is where the guest finds it, or "" for the zero value.
func (s Shell) Path() string {
	if s.Name == "" {
		return ""
	}
	return "/dev/" + s.Name
}

func (a *attachment) cloneShell(shell Shell) (err error) {
	if shell.Name == "" {
		return nil
	}
	if a.shell, err = a.keep(unix.OpenTree(unix.AT_FDCWD, shell.HostPath, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)); err != nil {
		return err
	}
	attr := a.mapped(unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV)
	attr.Attr_clr = unix.MOUNT_ATTR_NOEXEC
	return unix.MountSetattr(a.shell, "", unix.AT_EMPTY_PATH, attr)
}

func (a *attachment) attachShell(shell Shell) error {
	if shell.Name == "" {
		return nil
	}
	return mountAt(a.shell, baseStage+shell.Path())
}

// systemEntries are what Spec.ReadOnlySystem covers at the top of a root. The last four are parts of /usr in the host image.
var systemEntries = []string{"usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "opt", "libexec", "local", "share", "include"}

// protectSystem mounts each entry on itself, read-only. A link is mounted too, which keeps it from being replaced.
func (a *attachment) protectSystem(root int, onlyLinks bool) error {
	for _, name := range systemEntries {
		var st unix.Stat_t
		if unix.Fstatat(root, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil || onlyLinks && st.Mode&unix.S_IFMT != unix.S_IFLNK {
			continue
		}
		mount, err := a.keep(unix.OpenTree(root, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_SYMLINK_NOFOLLOW))
		if err == nil {
			err = errors.Join(
				unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
				unix.MoveMount(mount, "", root, name, unix.MOVE_MOUNT_F_EMPTY_PATH),
			)
		}
		if err != nil {
			return fmt.Errorf("/%s: %w", name, err)
		}
	}
	return nil
}

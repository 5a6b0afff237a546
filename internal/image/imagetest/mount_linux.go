package imagetest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/testenv"
	"github.com/sandlot-rl/sandlot/internal/thread"
)

// Overlay mounts layer directories, bottom first, under a writable layer, and returns a path to the result.
func Overlay(t testing.TB, layers ...string) string {
	t.Helper()
	dir := t.TempDir()
	// A mount's options hold one page, so the layers get short names.
	var lower []string
	for i, layer := range slices.Backward(layers) {
		lower = append(lower, strconv.Itoa(i))
		must(t, os.Symlink(layer, filepath.Join(dir, strconv.Itoa(i))))
	}
	must(t, errors.Join(os.Mkdir(dir+"/upper", 0o755), os.Mkdir(dir+"/work", 0o755)))
	// Without volatile, unmounting would sync the whole filesystem.
	return mount(t, dir, "overlay", "volatile,redirect_dir=on,upperdir=upper,workdir=work,lowerdir="+strings.Join(lower, ":"))
}

// SmallDisk returns a path to an empty filesystem of that size.
func SmallDisk(t testing.TB, bytes int) string {
	t.Helper()
	return mount(t, t.TempDir(), "tmpfs", fmt.Sprint("size=", bytes))
}

// mount works in a private mount namespace and keeps only a descriptor, so nothing can stay mounted.
func mount(t testing.TB, dir, fsType, options string) string {
	t.Helper()
	testenv.Root(t)
	var fd int
	must(t, thread.Spend(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS); err != nil {
			return err
		}
		if err := errors.Join(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""), unix.Chdir(dir), unix.Mkdir("root", 0o755)); err != nil {
			return err
		}
		if err := unix.Mount(fsType, "root", fsType, 0, options); err != nil {
			return fmt.Errorf("mount %s: %w", fsType, err)
		}
		fd, err = unix.Open("root", unix.O_PATH|unix.O_CLOEXEC, 0)
		return errors.Join(err, unix.Unmount("root", unix.MNT_DETACH))
	}))
	t.Cleanup(func() { unix.Close(fd) })
	return fmt.Sprintf("/proc/self/fd/%d/", fd)
}

// Listing describes a tree in order of path, an entry a string: "dir/", "file=contents",
// "link->target", or "other?" for anything else. Modes other than 0755 for a directory and 0644 for
// a file follow, as in "tmp/ 1777", and so do owners other than root, as in "home/ 7:7".
func Listing(t testing.TB, root string) []string {
	t.Helper()
	var lines []string
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil {
			return fmt.Errorf("%s is listed but not there: %w", path, err)
		}
		line, usualMode := strings.TrimPrefix(path, filepath.Clean(root)+"/"), uint32(0o644)
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			line, usualMode = line+"/", 0o755
		case unix.S_IFREG:
			var body []byte
			body, err = os.ReadFile(path)
			line += "=" + string(body)
		case unix.S_IFLNK:
			var target string
			target, err = os.Readlink(path)
			line, usualMode = line+"->"+target, 0o777
		default:
			line += "?"
		}
		if mode := stat.Mode & 0o7777; mode != usualMode {
			line += fmt.Sprintf(" %o", mode)
		}
		if stat.Uid != 0 || stat.Gid != 0 {
			line += fmt.Sprintf(" %d:%d", stat.Uid, stat.Gid)
		}
		lines = append(lines, line)
		return err
	}))
	return lines
}

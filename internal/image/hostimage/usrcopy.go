//go:build linux

package hostimage

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// CopyUsr returns a copy of usr within dir, which it makes unless this boot has one of the same files. It is for a node in a
// container, whose own /usr most kernels cannot ID-map, and which sandboxes outlive. So other copies stay until the next boot.
func CopyUsr(ctx context.Context, usr, dir string) (string, error) {
	// A clone lacks what is mounted beneath, as an overlay would.
	mount, err := unix.OpenTree(unix.AT_FDCWD, usr, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return "", os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(mount)
	source := fmt.Sprintf("/proc/self/fd/%d/", mount)
	digest, errDigest := digestTree(source)
	boot, errBoot := os.ReadFile("/proc/sys/kernel/random/boot_id")
	thisBoot := strings.TrimSpace(string(boot)) + "-"
	// It holds setuid programs, which the host's users must not reach.
	if err := errors.Join(errDigest, errBoot, os.MkdirAll(dir, 0o700)); err != nil {
		return "", err
	}
	if err := removeAllBut(dir, thisBoot); err != nil {
		return "", err
	}
	// No other boot trusts it, so it need not be synced.
	whole, draft := filepath.Join(dir, thisBoot+digest), filepath.Join(dir, "new")
	if _, err := os.Stat(whole); err == nil {
		return whole, nil
	}
	if err = os.Mkdir(draft, 0o755); err == nil {
		err = delta.CopyTree(ctx, draft, source, 0, nil)
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(draft))
	}
	return whole, os.Rename(draft, whole)
}

// digestTree counts files by their size and time.
func digestTree(root string) (string, error) {
	hash := sha256.New()
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			return err
		}
		h := headerOf(name, info)
		if fmt.Fprintf(hash, "%q %o %d %d", name, info.Mode(), h.Uid, h.Gid); !info.IsDir() { // a mount point changes its directory's time
			fmt.Fprintf(hash, " %d %d", h.Size, h.ModTime.UnixNano())
		}
		return nil
	})
	return fmt.Sprintf("%.16x", hash.Sum(nil)), err
}

func removeAllBut(dir, prefix string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

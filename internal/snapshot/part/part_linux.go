package part

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
)

// Part is an immutable directory, which stays while it is held.
type Part struct {
	store  *Store
	id     string
	vault  *disk.Vault // nil unless it is encrypted
	holds  atomic.Int64
	synced atomic.Bool
	whereabouts
}

// ID names the part to Store.Hold.
func (p *Part) ID() string { return p.id }

// path is the directory; for an encrypted part, the one with its vault and its key.
func (p *Part) path() string {
	if p.vault != nil {
		return p.store.path(vaultsDir, p.id)
	}
	return p.store.path(plainDir, p.id)
}

// Hold adds a hold to one that the caller has.
func (p *Part) Hold() { p.holds.Add(1) }

// Release gives up a hold. After the last, the part is deleted in the background.
func (p *Part) Release() {
	if p.holds.Add(-1) == 0 {
		p.store.deleteLater(p.path())
		p.store.shelf.Discard(p.id)
	}
}

// Layer returns the part's directory. For an encrypted one, that is within the mounts that mount makes.
func (p *Part) Layer() (dir string, mount func() (int, error)) {
	if p.vault == nil {
		return p.path(), nil
	}
	return disk.VaultDir, p.mount
}

func (p *Part) mount() (int, error) {
	sealed, err := os.ReadFile(filepath.Join(p.path(), keyFile))
	if err != nil {
		return -1, err
	}
	key, err := p.store.key.Open(keyPurpose, sealed)
	if err != nil {
		return -1, fmt.Errorf("open a snapshot: %w", err)
	}
	defer clear(key)
	return p.vault.Mount((*disk.Key)(key))
}

// Open returns a path, good until done is called, by which this process and its children can read the part.
func (p *Part) Open() (dir string, done func(), err error) {
	if p.vault == nil {
		return p.path(), func() {}, nil
	}
	mount, err := p.mount()
	if err != nil {
		return "", nil, err
	}
	return inVault(mount), func() { unix.Close(mount) }, nil
}

func inVault(mount int) string {
	return fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), mount, disk.VaultDir)
}

// MarkSynced notes that an earlier run has synced the part.
func (p *Part) MarkSynced() { p.synced.Store(true) }

const (
	// Beyond manyFiles, one sync of the filesystem is quicker, though it also writes out every sandbox's disk.
	manyFiles   = 1000
	syncsAtOnce = 16
)

// Sync returns once the parts would survive a power cut.
func Sync(parts ...*Part) error {
	paths := map[string]bool{}
	var fresh []*Part
	var errList error
	for _, p := range parts {
		if !p.synced.Load() {
			fresh, paths[filepath.Dir(p.path())] = append(fresh, p), true
			errList = errors.Join(errList, listTree(p.path(), paths))
		}
	}
	var err error
	if errList != nil {
		err = onFile(fresh[0].path(), unix.Syncfs)
	} else {
		err = syncEach(paths)
	}
	if err != nil {
		return fmt.Errorf("sync a snapshot: %w", err)
	}
	for _, p := range fresh {
		p.MarkSynced()
	}
	return nil
}

func syncEach(paths map[string]bool) error {
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for path := range paths {
		syncs.Go(func() error { return onFile(path, unix.Fsync) })
	}
	return syncs.Wait()
}

// listTree adds what can be synced by itself, and fails on a tree that is too large or deep for that.
func listTree(dir string, paths map[string]bool) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (len(paths) >= manyFiles || len(path) >= unix.PathMax) {
			return unix.E2BIG
		}
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			paths[path] = true
		}
		return err
	})
}

func onFile(path string, call func(fd int) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return call(fd)
}

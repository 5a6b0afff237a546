package disk

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// VaultDir is the encrypted directory of a vault.
const VaultDir = "upper"

// NewVault makes an encrypted disk in a new file. Once that is filled, call Finish.
func NewVault(path string, sizeBytes int64, key *Key) (*Disk, error) {
	backing, err := unix.Open(path, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR|unix.O_NOATIME|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", path, err)
	}
	defer unix.Close(backing)
	return newIn(backing, min(max(sizeBytes, MinSize), MaxSize), key)
}

// Finish writes all of the disk to its file, and closes it.
func (d *Disk) Finish() error {
	root, err := unix.Openat(d.Mount, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Syncfs(root)
		unix.Close(root)
	}
	// Read-only, so that nothing is left to write even if a process that is being forked delays the unmount.
	if err == nil {
		err = makeReadOnly(d.Mount)
	}
	return errors.Join(err, d.Close())
}

func makeReadOnly(mount int) error {
	config, err := unix.Fspick(mount, "", unix.FSPICK_EMPTY_PATH|unix.FSPICK_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(config)
	if err := unix.FsconfigSetFlag(config, "ro"); err != nil {
		return err
	}
	_, err = retryRaces(func() (struct{}, error) { return struct{}{}, unix.FsconfigReconfigure(config) }, unix.EBUSY)
	return err
}

// Vault reads a finished vault. Its mounts share a loop device, which goes with the last of them.
type Vault struct {
	Path string

	mu   sync.Mutex
	last Identity
}

var readOnly = append([]string{"ro"}, disposable...)

// Mount returns a new detached mount, which the caller closes.
func (v *Vault) Mount(key *Key) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	mount, err := remount(v.last, readOnly)
	if err != nil {
		if mount, err = v.attach(); err != nil {
			return -1, err
		}
	}
	if err := key.unlock(mount); err != nil {
		unix.Close(mount)
		return -1, err
	}
	return mount, nil
}

func (v *Vault) attach() (int, error) {
	backing, err := unix.Open(v.Path, unix.O_RDONLY|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", v.Path, err)
	}
	defer unix.Close(backing)
	device, err := attach(backing)
	if err != nil {
		return -1, err
	}
	defer device.close()
	if v.last, err = device.identity(backing); err != nil {
		return -1, err
	}
	return device.mount(readOnly)
}

// Reopen returns a new detached mount, not ID-mapped, of a disk that is mounted somewhere.
func Reopen(id Identity) (int, error) { return remount(id, nil) }

func remount(id Identity, flags []string) (int, error) {
	errGone := fmt.Errorf("loop%d no longer has the disk", id.Loop)
	if id.Sequence == 0 {
		return -1, errGone
	}
	// While it is open, it cannot be given to another.
	device, err := openLoop(id.Loop, unix.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer device.close()
	if released, err := Released(id); released || err != nil {
		return -1, errors.Join(errGone, err)
	}
	return detachedMount("ext4", device.path(), flags)
}

package native

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// sealGuest copies the guest's program into memory that nobody can change, so that no sandbox holds
// a file of the host. As they cannot read it either, the kernel makes the guest untraceable.
func sealGuest(path string) (int, error) {
	program, err := os.Open(path)
	if err != nil {
		return -1, api.Errorf(api.CodeHostUnsupported, "the guest program must lie beside sandlot (`make build` puts it there): %w", err)
	}
	defer program.Close()
	return seal(program)
}

// seal returns the only file of a new read-only tmpfs. CRIU cannot restore a process that runs from a memfd.
func seal(program io.Reader) (_ int, err error) {
	const name = "sandlot-guest"
	var a attachment
	defer a.close()
	mount := -1
	fs, err := a.keep(unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC))
	if err == nil {
		err = unix.FsconfigCreate(fs)
	}
	if err == nil {
		mount, err = a.keep(unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV))
	}
	if err == nil {
		err = copyTo(procFD(mount)+"/"+name, program, 0o111)
	}
	if err == nil {
		// A child that was forked meanwhile has it open for writing until its exec.
		err = poll(context.Background(), "the program is closed", func() (bool, error) {
			err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
			if errors.Is(err, unix.EBUSY) {
				return false, nil
			}
			return true, err
		})
	}
	if err != nil {
		return -1, fmt.Errorf("seal the guest program: %w", err)
	}
	return unix.Openat(mount, name, unix.O_PATH|unix.O_CLOEXEC, 0)
}

func copyTo(path string, from io.Reader, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, from)
	return errors.Join(err, file.Chmod(mode), file.Close())
}

// restoredPrograms has one sealed copy of each guest program that a dump has brought, which may be another release's.
type restoredPrograms struct {
	mu       sync.Mutex
	byDigest map[string]int
}

func (r *restoredPrograms) open(digest, path string) (*os.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.byDigest[digest]; !known {
		program, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer program.Close()
		fd, err := seal(program)
		if err != nil {
			return nil, err
		}
		r.byDigest[digest] = fd
	}
	return os.Open(procFD(r.byDigest[digest]))
}

func (r *restoredPrograms) close() {
	for _, fd := range r.byDigest {
		unix.Close(fd)
	}
}

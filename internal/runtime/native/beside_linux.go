package native

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// blankBeside makes a blank in another box's network namespace, and apart from it in all else.
func (r *Runtime) blankBeside(ctx context.Context, resources Resources, other *Box) (*Box, error) {
	optional, err := r.offerControllers(resources)
	if err != nil {
		return nil, err
	}
	network, err := other.openOfGuest("ns/net", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer unix.Close(network)
	return r.newBlankIn(ctx, network, resources, optional)
}

// openOfGuest opens an entry of the guest's directory in /proc.
func (b *Box) openOfGuest(name string, flags int) (fd int, err error) {
	err = b.withGuest(func(guest *process) error {
		fd, err = unix.Open("/proc/"+strconv.Itoa(guest.pid)+"/"+name, flags|unix.O_CLOEXEC, 0)
		if err == nil && guest.ended() { // its ID may be another's
			unix.Close(fd)
			return unix.ESRCH
		}
		return err
	})
	return fd, err
}

// withGuest keeps Destroy waiting meanwhile.
func (b *Box) withGuest(work func(*process) error) error {
	b.inUse.RLock()
	defer b.inUse.RUnlock()
	if b.ending {
		return api.Errorf(api.CodeSandboxNotFound, "the sandbox has been destroyed")
	}
	return work(b.guest)
}

// GuestPID returns the guest's ID on the host.
func (b *Box) GuestPID() (pid int, err error) {
	err = b.withGuest(func(guest *process) error {
		pid = guest.pid
		return nil
	})
	return pid, err
}

// OpenPath finds a path of the sandbox from its root, without opening what is there. The caller closes it.
func (b *Box) OpenPath(name string) (int, error) {
	root, err := b.openOfGuest("root", unix.O_PATH)
	if err != nil {
		return -1, err
	}
	defer unix.Close(root)
	return resolve(root, name, unix.RESOLVE_IN_ROOT)
}

// Pin mounts each directory on itself, so that it cannot be renamed, and no file can be linked or moved across its edge.
func (b *Box) Pin(dirs ...string) error {
	root, err := b.openOfGuest("root", unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	pin := func(name string) error {
		dir, err := resolve(root, name, unix.RESOLVE_IN_ROOT)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		mount, err := unix.OpenTree(dir, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
		if err != nil {
			return err
		}
		defer unix.Close(mount)
		return unix.MoveMount(mount, "", dir, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	}
	return b.withGuest(func(guest *process) error {
		return b.rt.mounters.run(func() error {
			err := unix.Setns(guest.fd, unix.CLONE_NEWNS)
			for i := 0; err == nil && i < len(dirs); i++ {
				if err = pin(dirs[i]); err != nil {
					err = fmt.Errorf("pin %s: %w", dirs[i], err)
				}
			}
			return err
		})
	})
}

// asHostUser runs work on a thread that has those effective IDs, and all of its capabilities.
func asHostUser(uid, gid int, work func() error) error {
	done := make(chan error)
	inOwnThread(func() (reusable bool) {
		header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var sets [2]unix.CapUserData
		become := func(uid, gid int) error {
			_, _, errGroup := unix.RawSyscall(unix.SYS_SETRESGID, ^uintptr(0), uintptr(gid), ^uintptr(0))
			_, _, errUser := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0))
			if _, _, errCaps := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(&sets)), 0); errGroup|errUser|errCaps != 0 {
				return fmt.Errorf("act as host user %d: %w", uid, max(errGroup, errUser, errCaps))
			}
			return nil
		}
		ownUID, ownGID := unix.Geteuid(), unix.Getegid()
		err := unix.Capget(header, &sets[0])
		if err != nil {
			done <- err
			return true
		}
		if err = become(uid, gid); err == nil {
			err = work()
		}
		errBack := become(ownUID, ownGID)
		done <- errors.Join(err, errBack)
		return errBack == nil
	})
	return <-done
}

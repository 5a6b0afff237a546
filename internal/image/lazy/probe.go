//go:build linux

package lazy

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// probe checks that this kernel reports an open of a file beneath an overlay.
func (h *Host) probe() error {
	if h.opts.Guest == "" {
		return errors.New("there is no guest program to run the relay")
	}
	dir := h.path("lazy", "probe")
	watched, other := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	defer os.RemoveAll(dir)
	if err := errors.Join(os.MkdirAll(watched, 0o700), os.MkdirAll(other, 0o700), os.WriteFile(filepath.Join(watched, "file"), nil, 0o600)); err != nil {
		return err
	}
	top, err := os.Open(watched)
	if err != nil {
		return err
	}
	defer top.Close()
	overlay, err := mountOverlay(top)
	if err != nil {
		return err
	}
	group, err := newGroup()
	if err != nil {
		return errors.Join(err, unix.Close(overlay))
	}
	opened := make(chan struct{})
	defer h.work.Go(func() { // closing a group takes milliseconds, and lets the open through
		unix.Close(group)
		<-opened
		unix.Close(overlay)
	})
	err = watch(group, unix.FAN_MARK_ADD, int(top.Fd()))
	go func() {
		defer close(opened)
		if fd, err := unix.Openat(overlay, "file", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			unix.Close(fd)
		}
	}()
	for err == nil {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(group), Events: unix.POLLIN}}, 10); n > 0 {
			break
		}
		select {
		case <-opened:
			err = errors.New("the kernel does not report opens beneath an overlay")
		default:
		}
	}
	return err
}

// mountOverlay returns a detached overlay of a directory and its sibling b.
func mountOverlay(top *os.File) (int, error) {
	config, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(config)
	path := fdPath(int(top.Fd()))
	if err := errors.Join(unix.FsconfigSetString(config, "lowerdir", path+":"+path+"/../b"), unix.FsconfigCreate(config)); err != nil {
		return -1, os.NewSyscallError("fsconfig", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	return mount, os.NewSyscallError("fsmount", err)
}

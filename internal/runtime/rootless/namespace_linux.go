// Package rootless puts an ordinary user's node in a user namespace, whose root is that user. Sandboxes nest in it.
//
// A Go program has threads, and so cannot change its own user namespace: it starts another process there.
package rootless

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// Namespace is an open user namespace.
type Namespace struct{ file *os.File }

// Close lets it end with its last process.
func (ns *Namespace) Close() { ns.file.Close() }

// New makes a namespace with the user's subordinate IDs, or with the user alone. Its error may be an *Obstacle.
func New(subordinate bool) (*Namespace, error) {
	if err := Probe(); err != nil {
		return nil, err
	}
	runtime.LockOSThread() // whose end would be the child's
	defer runtime.UnlockOSThread()
	s := new(spawn.Script)
	s.DropFiles()
	s.Call("end with the parent", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	s.Call("wait for the maps", unix.SYS_NANOSLEEP, spawn.Pointer(s, &unix.Timespec{Sec: 120}), 0)
	pid, err := s.Start(spawn.Options{Clone: spawn.CloneArgs{Flags: unix.CLONE_NEWUSER | unix.CLONE_FILES}})
	if err != nil {
		return nil, fmt.Errorf("make a user namespace: %w", err)
	}
	defer func() {
		_ = unix.Kill(pid, unix.SIGKILL) // our own unreaped child
		_, _ = wait(pid)
		runtime.KeepAlive(s)
	}()
	mapIDs := mapSelf
	if subordinate {
		mapIDs = mapSubordinates
	}
	if err := mapIDs(pid); err != nil {
		return nil, err
	}
	return namespaceOf(pid)
}

func mapSelf(pid int) error {
	write := func(name, text string) error {
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, name), []byte(text), 0)
	}
	return errors.Join(write("setgroups", "deny"), write("uid_map", fmt.Sprintf("0 %d 1", os.Geteuid())), write("gid_map", fmt.Sprintf("0 %d 1", os.Getegid())))
}

func namespaceOf(pid int) (*Namespace, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
	if err != nil {
		return nil, err
	}
	return &Namespace{file}, nil
}

// parent closes ns.
func (ns *Namespace) parent() (*Namespace, error) {
	defer ns.Close()
	fd, err := unix.IoctlRetInt(int(ns.file.Fd()), unix.NS_GET_PARENT)
	if err != nil {
		return nil, fmt.Errorf("open a sandbox's outer user namespace: %w", err)
	}
	return &Namespace{os.NewFile(uintptr(fd), "user namespace")}, nil
}

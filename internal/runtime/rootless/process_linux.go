package rootless

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// Command is a program to run as a namespace's root, with mounts of its own.
type Command struct {
	Path string
	Args []string // with its name
	// Stdin and Stdout, unless nil, replace this process's.
	Stdin, Stdout *os.File
	// Detached gives it a session of its own. Else it is killed when the thread that started it ends.
	Detached bool
}

// Process is a Command that has started.
type Process struct{ pid int }

// Start runs a command in the namespace.
func (ns *Namespace) Start(c Command) (*Process, error) {
	var s spawn.Script
	s.Call("enter the user namespace", unix.SYS_SETNS, ns.file.Fd(), unix.CLONE_NEWUSER)
	s.Call("make a mount namespace", unix.SYS_UNSHARE, unix.CLONE_NEWNS)
	for number, file := range [...]*os.File{c.Stdin, c.Stdout} {
		if file != nil {
			s.Call("pass a pipe", unix.SYS_DUP3, file.Fd(), uintptr(number), 0)
		}
	}
	if c.Detached {
		s.Call("start a session", unix.SYS_SETSID)
	} else {
		s.Call("end with the parent", unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL))
	}
	s.Call("run "+c.Path, unix.SYS_EXECVE, s.String(c.Path), s.Strings(c.Args), s.Strings(os.Environ()))
	pid, err := s.Start(spawn.Options{Clone: spawn.CloneArgs{Flags: unix.CLONE_VFORK}})
	if err != nil {
		return nil, err
	}
	if failure := s.Failure(); failure != nil {
		_, _ = wait(pid) // its status says less
		return nil, failure
	}
	return &Process{pid}, nil
}

// Wait passes the signals on until the process ends. It returns its status, as a shell would.
func (p *Process) Wait(signals <-chan os.Signal) (int, error) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		// It stays unreaped, so that its ID is no other's when a signal is sent.
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			err = unix.Waitid(unix.P_PID, p.pid, nil, unix.WEXITED|unix.WNOWAIT, nil)
		}
	}()
	for {
		select {
		case signal := <-signals:
			_ = unix.Kill(p.pid, signal.(unix.Signal)) // it may have ended
		case <-ended:
			return wait(p.pid)
		}
	}
}

func wait(pid int) (int, error) {
	for {
		var status unix.WaitStatus
		switch _, err := unix.Wait4(pid, &status, 0, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, fmt.Errorf("wait for process %d: %w", pid, err)
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}

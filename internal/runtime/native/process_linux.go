package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process is a pidfd that Go's poller watches, so that waiting holds no thread.
type process struct {
	pid  int
	fd   int
	file *os.File
}

func openProcess(pid int) (*process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", pid, err)
	}
	return &process{pid: pid, fd: fd, file: os.NewFile(uintptr(fd), "pidfd")}, nil
}

func (p *process) kill() error {
	if err := unix.PidfdSendSignal(p.fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("kill process %d: %w", p.pid, err)
	}
	return nil
}

func (p *process) ended() bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// wait waits for the process to end until ctx's deadline, reaps it if it is our child, and closes p.
func (p *process) wait(ctx context.Context) error {
	deadline, _ := ctx.Deadline()
	err := p.file.SetReadDeadline(deadline)
	var raw syscall.RawConn
	if err == nil {
		raw, err = p.file.SyscallConn()
	}
	if err == nil {
		err = raw.Read(func(uintptr) bool { return p.ended() })
	}
	if err != nil {
		return err
	}
	_ = unix.Waitid(unix.P_PIDFD, p.fd, nil, unix.WEXITED, nil) // an adopted guest is another's to reap
	p.close()
	return nil
}

// awaitStatus leaves the process to be reaped. It returns zero if that lives on, or its status is lost.
func (p *process) awaitStatus(limit time.Duration) unix.WaitStatus {
	for deadline := time.Now().Add(limit); !p.ended(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return 0
		}
	}
	const exitCode = 49 // of the fields after the name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) > exitCode && unix.PidfdSendSignal(p.fd, 0, nil, 0) == nil {
		status, _ := strconv.Atoi(fields[exitCode])
		return unix.WaitStatus(status)
	}
	// Another has reaped it. Linux 6.15 and later remember.
	info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
	_ = unix.IoctlPidfdInfo(p.fd, &info)
	return unix.WaitStatus(info.Exit_code)
}

func (p *process) close() { p.file.Close() }

// statusOf returns the values on one line of a process's status.
func statusOf(pid int, label string) []string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // one that is gone has none
	_, rest, _ := strings.Cut(string(status), "\n"+label+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// innerPID returns a process's ID in its sandbox, or -1 if it is in the node's own namespace or gone.
func innerPID(pid int) int {
	if ids := statusOf(pid, "NSpid"); len(ids) > 1 {
		inner, _ := strconv.Atoi(ids[1])
		return inner
	}
	return -1
}

func anonymousBytes(pid int) (total int64) {
	for _, label := range [...]string{"RssAnon", "VmSwap"} {
		if values := statusOf(pid, label); len(values) > 0 {
			kib, _ := strconv.ParseInt(values[0], 10, 64)
			total += kib << 10
		}
	}
	return total
}

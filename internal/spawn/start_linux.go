package spawn

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CloneArgs is the kernel's struct clone_args.
type CloneArgs struct {
	Flags      uint64
	PidFD      uint64
	ChildTID   uint64
	ParentTID  uint64
	ExitSignal uint64
	_          [5]uint64 // stack, its size, TLS, chosen IDs and their count
	Cgroup     uint64
}

// frame is what the assembly works on. It knows this layout.
type frame struct {
	trap       uintptr
	args       [3]uintptr
	cookie     uint64
	first      *call
	failedCall uint64
	errno      uint64
}

// Options says how to start a script's child.
type Options struct {
	Clone CloneArgs
	// Cookie goes in clone3's unused sixth argument, where a seccomp filter can look for it.
	Cookie uint64
	// OldClone serves where clone3 is missing or denied. The child then starts with this process's
	// signal handlers, and of Clone only the flags and ParentTID count.
	OldClone bool
}

// Start clones a child that runs the script and then exits, unless the script calls execve.
// The child shares this process's memory, and has no signal handlers. The caller reaps it.
func (s *Script) Start(opts Options) (pid int, err error) {
	if s.invalid != nil {
		return 0, s.invalid
	}
	s.Call("exit", unix.SYS_EXIT, 0)
	args := opts.Clone
	args.Flags |= unix.CLONE_VM | unix.CLONE_CLEAR_SIGHAND
	args.ExitSignal = uint64(unix.SIGCHLD)
	s.frame = frame{trap: unix.SYS_CLONE3, args: [3]uintptr{Pointer(s, &args), unsafe.Sizeof(args)}, cookie: opts.Cookie, first: &s.calls[0]}
	if opts.OldClone {
		s.frame.trap, s.frame.args = unix.SYS_CLONE, [3]uintptr{uintptr(args.Flags&^unix.CLONE_CLEAR_SIGHAND | args.ExitSignal), 0, uintptr(args.ParentTID)}
	}
	result := blockingClone(&s.frame)
	if result < 0 {
		return 0, fmt.Errorf("clone: %w", unix.Errno(-result))
	}
	return result, nil
}

// Run runs the script to its end in a child that shares this process's files.
func (s *Script) Run(args CloneArgs) error {
	args.Flags |= unix.CLONE_FILES | unix.CLONE_VFORK
	pid, err := s.Start(Options{Clone: args})
	if err != nil {
		return err
	}
	var status unix.WaitStatus
	for {
		if _, err = unix.Wait4(pid, &status, 0, nil); err != unix.EINTR { //nolint:errorlint // a bare errno
			break
		}
	}
	if failure := s.Failure(); failure != nil {
		return failure
	}
	if err != nil {
		return fmt.Errorf("wait for the set-up process: %w", err)
	}
	if status != 0 {
		return fmt.Errorf("the set-up process ended with wait status %#x", uint32(status))
	}
	return nil
}

// Error is the call at which a child stopped.
type Error struct {
	Step  Step
	Name  string
	Errno unix.Errno
}

func (e *Error) Error() string { return e.Name + ": " + e.Errno.Error() }

func (e *Error) Unwrap() error { return e.Errno }

// Failure says where the child has stopped, or returns nil.
func (s *Script) Failure() *Error {
	errno := atomic.LoadUint64(&s.frame.errno)
	if errno == 0 {
		return nil
	}
	index := atomic.LoadUint64(&s.frame.failedCall)
	return &Error{Step: Step(index), Name: s.names[index], Errno: unix.Errno(errno)}
}

// blockingClone lets the scheduler work on while the kernel makes namespaces or waits for a vfork.
//
//go:nosplit
//go:norace
func blockingClone(f *frame) int {
	entersyscall()
	result := cloneAndRun(f)
	exitsyscall()
	return result
}

// cloneAndRun returns in the parent only, with the child's ID or a negated errno.
func cloneAndRun(f *frame) int

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

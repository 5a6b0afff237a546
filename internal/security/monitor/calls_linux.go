package monitor

import (
	"maps"

	"golang.org/x/sys/unix"
)

// call says which of a system call's arguments, counted from 1, to record. Zero is none.
type call struct {
	kind             Kind
	dir, path, other int // without a dir, a relative path starts from the working directory
	arg              int
	raw, rawBytes    int // a pointer, and the argument that says how much it points to
	onlyFailed       bool
}

// row is a call as the kernel program reads it, with offsets into the saved registers.
type row struct{ Kind, OnlyFailed, Dir, Path, Other, Arg, Raw, RawBytes int32 }

const (
	rowKind, rowOnlyFailed, rowDir, rowPath, rowOther, rowArg, rowRaw, rowRawBytes = 0, 4, 8, 12, 16, 20, 24, 28

	maxCallNumber = 511
)

func (c call) row() row {
	at := func(argument int) int32 {
		if argument == 0 {
			return -1
		}
		return argumentOffsets[argument-1]
	}
	r := row{Kind: int32(c.kind), Dir: at(c.dir), Path: at(c.path), Other: at(c.other), Arg: at(c.arg), Raw: at(c.raw), RawBytes: at(c.rawBytes)}
	if c.onlyFailed {
		r.OnlyFailed = 1
	}
	return r
}

func watchedCalls() map[uint32]call {
	calls := map[uint32]call{
		unix.SYS_OPENAT:    {kind: Open, dir: 1, path: 2, arg: 3},
		unix.SYS_OPENAT2:   {kind: open2, dir: 1, path: 2, raw: 3, rawBytes: 4},
		unix.SYS_TRUNCATE:  {kind: Create, path: 1},
		unix.SYS_UNLINKAT:  {kind: Remove, dir: 1, path: 2},
		unix.SYS_RENAMEAT:  {kind: Rename, other: 2, dir: 3, path: 4},
		unix.SYS_RENAMEAT2: {kind: Rename, other: 2, dir: 3, path: 4},
		unix.SYS_LINKAT:    {kind: Link, other: 2, dir: 3, path: 4},
		unix.SYS_SYMLINKAT: {kind: Symlink, other: 1, dir: 2, path: 3},
		unix.SYS_FCHMODAT:  {kind: Chmod, dir: 1, path: 2, arg: 3},
		unix.SYS_FCHMODAT2: {kind: Chmod, dir: 1, path: 2, arg: 3},
		unix.SYS_EXECVE:    {kind: FailedExec, path: 1, onlyFailed: true},
		unix.SYS_CONNECT:   {kind: Connect, raw: 2, rawBytes: 3},
		unix.SYS_KILL:      {kind: Signal, arg: 1},
		// Only refusals: a debugger at work makes thousands of these.
		unix.SYS_PTRACE:            {kind: Trace, arg: 2, onlyFailed: true},
		unix.SYS_PROCESS_VM_READV:  {kind: Trace, arg: 1, onlyFailed: true},
		unix.SYS_PROCESS_VM_WRITEV: {kind: Trace, arg: 1, onlyFailed: true},
		unix.SYS_MKNODAT:           {kind: mark, path: 2},
	}
	for _, number := range []uint32{
		unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_FSOPEN, unix.SYS_OPEN_TREE, unix.SYS_SETNS, unix.SYS_UNSHARE,
		unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_PIDFD_GETFD, unix.SYS_BPF, unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_KEYCTL, unix.SYS_SYSLOG,
		unix.SYS_CLOCK_SETTIME, unix.SYS_SETTIMEOFDAY, unix.SYS_REBOOT, unix.SYS_SETHOSTNAME,
	} {
		calls[number] = call{kind: Privileged}
	}
	maps.Copy(calls, olderCalls)
	return calls
}

package monitor

import "golang.org/x/sys/unix"

// Offsets in the kernel's pt_regs.
var argumentOffsets = [...]int32{112, 104, 96, 56}

const (
	numberOffset = 120
	// A process with this code segment numbers its calls otherwise.
	segmentOffset, segment32Bit = 136, 0x23
)

var olderCalls = map[uint32]call{
	unix.SYS_OPEN:    {kind: Open, path: 1, arg: 2},
	unix.SYS_CREAT:   {kind: Create, path: 1},
	unix.SYS_UNLINK:  {kind: Remove, path: 1},
	unix.SYS_RENAME:  {kind: Rename, other: 1, path: 2},
	unix.SYS_LINK:    {kind: Link, other: 1, path: 2},
	unix.SYS_SYMLINK: {kind: Symlink, other: 1, path: 2},
	unix.SYS_CHMOD:   {kind: Chmod, path: 1, arg: 2},
}

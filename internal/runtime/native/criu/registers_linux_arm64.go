package criu

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func replaceSyscall(pid int, regs unix.PtraceRegs, call [4]uint64) error {
	copy(regs.Regs[:], call[1:])
	if err := unix.PtraceSetRegs(pid, &regs); err != nil {
		return err
	}
	number := int32(call[0])
	set := unix.Iovec{Base: (*byte)(unsafe.Pointer(&number)), Len: 4}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SETREGSET, uintptr(pid), unix.NT_ARM_SYSTEM_CALL, uintptr(unsafe.Pointer(&set)), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func syscallAtEntry(regs *unix.PtraceRegs) (number, first uint64) { return regs.Regs[8], regs.Regs[0] }

func syscallResult(regs *unix.PtraceRegs) int64 { return int64(regs.Regs[0]) }

// rewind turns the registers at a call's entry into those before its instruction.
func rewind(regs *unix.PtraceRegs) { regs.Pc -= 4 }

package criu

import "golang.org/x/sys/unix"

func replaceSyscall(pid int, regs unix.PtraceRegs, call [4]uint64) error {
	regs.Orig_rax, regs.Rdi, regs.Rsi, regs.Rdx = call[0], call[1], call[2], call[3]
	return unix.PtraceSetRegs(pid, &regs)
}

func syscallAtEntry(regs *unix.PtraceRegs) (number, first uint64) { return regs.Orig_rax, regs.Rdi }

func syscallResult(regs *unix.PtraceRegs) int64 { return int64(regs.Rax) }

// rewind turns the registers at a call's entry into those before its instruction.
func rewind(regs *unix.PtraceRegs) { regs.Rax, regs.Rip = regs.Orig_rax, regs.Rip-2 }

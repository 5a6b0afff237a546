package criu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// becomeOwner changes the user of a CRIU that waits for goOn at its first hook, and keeps its
// capabilities. CRIU has no option for that, and will not start as anyone but root.
//
// A user namespace belongs to its maker's effective user, whose quotas it draws on. The owner also has
// every capability in it, which a dump needs on a host whose root lacks CAP_SYS_RESOURCE. In a restore the
// change waits until the namespace is about to be made, as CRIU's helpers must be root.
func becomeOwner(criuPID, uid int, restoring bool, goOn func() error) error {
	const keepCapabilities, same = 1 << 2, ^uint64(0) // SECBIT_NO_SETUID_FIXUP
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(criuPID), 0, unix.PTRACE_O_TRACESYSGOOD, 0, 0); errno != 0 {
		return fmt.Errorf("trace CRIU: %w", errno)
	}
	t := &tracee{pid: criuPID}
	if t.err = unix.PtraceInterrupt(criuPID); t.err == nil {
		t.wait()
		t.err = errors.Join(t.err, goOn())
	}
	for t.step(); restoring && t.err == nil && !t.makesUserNamespace(); t.step() {
		t.step()
	}
	t.inject(unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, keepCapabilities, 0)
	t.inject(unix.SYS_SETRESUID, uint64(uid), uint64(uid), same) // libxtables exits if these two differ
	t.inject(unix.SYS_SETRESGID, same, uint64(uid), same)
	t.inject(unix.SYS_SETFSUID, 0, 0, 0)
	t.inject(unix.SYS_SETFSGID, 0, 0, 0)
	if !restoring { // a dumpable child's files in /proc would be out of its reach until its IDs are mapped
		t.inject(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1, 0)
	}
	if t.err == nil {
		t.err = unix.PtraceDetach(criuPID)
	}
	if t.err != nil && !errors.Is(t.err, errRefused) {
		_ = unix.Kill(criuPID, unix.SIGKILL) // our own unreaped child, in an unknown state
		return fmt.Errorf("change CRIU's user: %w", t.err)
	}
	return t.err
}

// tracee is a stopped process. After the first error, its methods do nothing.
type tracee struct {
	pid  int
	regs unix.PtraceRegs
	err  error
}

const syscallStop = unix.SIGTRAP | 0x80

// wait returns the signal of the next stop. It leaves an exit for others to collect.
func (t *tracee) wait() syscall.Signal {
	const trapped = 4 // CLD_TRAPPED
	var info unix.Siginfo
	var status unix.WaitStatus
	for t.err = unix.EINTR; errors.Is(t.err, unix.EINTR); {
		t.err = unix.Waitid(unix.P_PID, t.pid, &info, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT|unix.WALL, nil)
	}
	if t.err == nil && info.Code != trapped {
		t.err = errRefused
	} else if t.err == nil {
		_, t.err = unix.Wait4(t.pid, &status, unix.WALL, nil)
	}
	return status.StopSignal()
}

// step runs to the next entry to a system call, or exit from one.
func (t *tracee) step() {
	for signal := syscall.Signal(0); t.err == nil; {
		if t.err = unix.PtraceSyscall(t.pid, int(signal)); t.err != nil {
			return
		}
		if signal = t.wait(); signal == syscallStop {
			t.err = unix.PtraceGetRegs(t.pid, &t.regs)
			return
		}
	}
}

func (t *tracee) makesUserNamespace() bool {
	number, flags := syscallAtEntry(&t.regs)
	if number == unix.SYS_CLONE3 {
		var word [8]byte
		_, t.err = unix.PtracePeekData(t.pid, uintptr(flags), word[:])
		flags = binary.NativeEndian.Uint64(word[:])
	}
	return (number == unix.SYS_CLONE || number == unix.SYS_CLONE3) && flags&unix.CLONE_NEWUSER != 0
}

// inject makes a system call in place of the one being entered, and then enters that one again.
func (t *tracee) inject(number, a, b, c uint64) {
	entry := t.regs
	if t.err == nil {
		t.err = replaceSyscall(t.pid, entry, [4]uint64{number, a, b, c})
	}
	if t.step(); t.err == nil && syscallResult(&t.regs) < 0 {
		t.err = syscall.Errno(-syscallResult(&t.regs))
	}
	if rewind(&entry); t.err == nil {
		t.err = unix.PtraceSetRegs(t.pid, &entry)
	}
	t.step()
}

package seccomp

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// OwnLimitsOnly is a filter, to go beneath the usual one, that lets no process set another's resource limits.
// It shields the guest of a sandbox that has one ID, where the kernel would let every process at it.
var OwnLimitsOnly = sync.OnceValues(func() ([]unix.SockFilter, error) {
	const pid, newLimit = 0, 2
	prlimit := numbers{302, 340, 261}
	var a assembler
	refused, allowed := a.fail(unix.EPERM), a.verdict(unix.SECCOMP_RET_ALLOW)
	a.ifEqual(0, allowed, refused)
	a.ifEqual(0, a.load(highHalf(newLimit)), refused)
	a.ifEqual(0, allowed, a.load(lowHalf(newLimit)))
	arguments, next := a.load(lowHalf(pid)), allowed
	for _, abi := range abis[runtime.GOARCH] {
		a.ifEqual(uint32(prlimit[abi.column]), arguments, allowed)
		next = a.ifEqual(abi.arch, a.load(offsetNumber), next)
	}
	a.load(offsetArch)
	return a.finish()
})

// Package tether starts programs that must not outlive this process.
package tether

import (
	"os/exec"
	"runtime"
	"syscall"
)

// Start starts a command, which has a SysProcAttr, and has the kernel send it the signal when this
// process ends. The channel receives the result of Wait.
func Start(cmd *exec.Cmd, signal syscall.Signal) (<-chan error, error) {
	cmd.SysProcAttr.Pdeathsig = signal
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// The signal comes when the starting thread ends, which another goroutine could otherwise cause.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}

// Package thread runs work that changes its thread for good, as by entering a namespace.
package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Spend runs work on a thread that ends with it. That is never the main thread, which cannot end and which /proc/self shows.
func Spend(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		defer runtime.UnlockOSThread()
		done <- Spend(work)
	}()
	return <-done
}

package tether

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
)

func TestAProgramOutlivesOtherThreads(t *testing.T) {
	cmd := exec.Command("cat")
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	exited, err := Start(cmd, syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	for range 200 {
		var threads sync.WaitGroup
		threads.Go(runtime.LockOSThread) // and so the thread ends
		threads.Wait()
	}
	input.Close()
	if err := <-exited; err != nil {
		t.Error(err)
	}
}

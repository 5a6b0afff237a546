package testenv

import (
	"fmt"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// The addresses that Outside sets up. The first two are in a range for documentation, which passes for public.
const (
	HostAddress    = "198.51.100.1"
	PublicAddress  = "198.51.100.2"
	PrivateAddress = "10.9.0.2"
)

// Outside joins a test that is InOwnNamespaces to another host, which has the public and the private address.
// Sockets that are made within do are that host's.
func Outside(t testing.TB) (do func(func())) {
	t.Helper()
	work, thread := make(chan func()), make(chan int)
	go func() {
		runtime.LockOSThread() // it ends with the namespace
		if unix.Unshare(unix.CLONE_NEWNET) != nil {
			close(thread)
			return
		}
		thread <- unix.Gettid()
		for job := range work {
			job()
		}
	}()
	t.Cleanup(func() { close(work) })
	do = func(job func()) {
		done := make(chan struct{})
		work <- func() { defer close(done); job() }
		<-done
	}
	run := func(script string) {
		if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", script, err, out)
		}
	}
	tid, made := <-thread
	if !made {
		t.Fatal("could not make a network namespace")
	}
	run(fmt.Sprintf("ip link add near type veth peer name far netns %d; ip addr add %s/24 dev near; ip link set near up; ip route add %s dev near", tid, HostAddress, PrivateAddress))
	do(func() {
		run(fmt.Sprintf("ip addr add %s/24 dev far; ip addr add %s dev far; ip link set far up", PublicAddress, PrivateAddress))
	})
	return do
}

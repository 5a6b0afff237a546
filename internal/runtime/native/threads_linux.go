package native

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// inPrivateMounts runs work on a new thread that has a mount namespace of its own, and ends the
// thread afterwards. The namespace follows the host's mounts and shows the host none of its own.
func inPrivateMounts(work func(err error)) {
	inOwnThread(func() bool {
		err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err != nil {
			err = fmt.Errorf("make a mount namespace: %w", err)
		}
		work(err)
		return false
	})
}

// inOwnThread starts work on a thread that nothing else uses meanwhile, and that ends with it unless it is reusable.
func inOwnThread(work func() (reusable bool)) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread is what /proc/self shows. Hold it until another has been taken.
			taken := make(chan struct{})
			inOwnThread(func() bool {
				close(taken)
				return work()
			})
			<-taken
		} else if !work() {
			return
		}
		runtime.UnlockOSThread()
	}()
}

func openOwnMounts() (int, error) {
	fd, err := unix.Open("/proc/thread-self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open the mount namespace: %w", err)
	}
	return fd, nil
}

// mounters are threads with private mount namespaces, where roots are put together out of sight.
// They start on demand.
type mounters struct {
	jobs  chan func(setUp error) (reusable bool)
	slots chan struct{} // one for each thread
}

func newMounters() *mounters {
	return &mounters{jobs: make(chan func(error) bool), slots: make(chan struct{}, min(runtime.GOMAXPROCS(0)+1, 16))}
}

// run calls work on a mounter, which may enter other mount namespaces and change directory.
func (m *mounters) run(work func() error) error {
	done := make(chan error, 1)
	job := func(err error) bool {
		if err == nil {
			err = work()
		}
		done <- err
		return err == nil // after a failure the namespace may hold anything, so it goes with its thread
	}
	select {
	case m.jobs <- job:
		return <-done
	default:
	}
	select {
	case m.jobs <- job:
	case m.slots <- struct{}{}:
		inPrivateMounts(func(err error) { m.serve(job, err) })
	}
	return <-done
}

func (m *mounters) serve(job func(error) bool, err error) {
	defer func() { <-m.slots }()
	home := -1
	if err == nil {
		home, err = openOwnMounts()
	}
	defer closeFD(&home)
	for job != nil && job(err) && unix.Setns(home, unix.CLONE_NEWNS) == nil {
		job = <-m.jobs
	}
}

// close waits for the threads to finish.
func (m *mounters) close() {
	close(m.jobs)
	for range cap(m.slots) {
		m.slots <- struct{}{}
	}
}

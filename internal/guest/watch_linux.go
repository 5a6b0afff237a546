package guest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// watch kills a command when it is cancelled or out of time, and gathers the facts by which the
// node tells the sandbox's own limits from pressure on the host.
type watch struct {
	v2          bool
	memoryLimit int64
	began       time.Time
	clock       *clock
	beganAt     time.Duration // on that clock
	before      counters

	due               context.Context
	release           func()
	callOff           func() bool
	killed            chan error
	runnable, cpuUsed int64
}

type counters struct{ memoryKills, memoryLimitHits, cpuUsed int64 }

func (g *guest) watch(e *execution, t tree, kill func() error) *watch {
	t.announce(e.req.ID)
	w := &watch{v2: g.v2, memoryLimit: e.box.memoryBytes, began: time.Now(), clock: &g.clock, beganAt: g.clock.now(), due: e.cancelled, release: func() {}, killed: make(chan error, 1)}
	w.before = counters{memoryKills: memoryKills(), memoryLimitHits: memoryLimitHits(w.v2)}
	var runnableBefore map[int]int64
	if e.req.Timeout > 0 {
		due, expire := context.WithCancelCause(e.cancelled)
		callOff := g.clock.after(time.Duration(e.req.Timeout), func() { expire(context.DeadlineExceeded) })
		w.due, w.release = due, func() {
			callOff()
			expire(nil)
		}
		if w.before.cpuUsed = cpuUsed(w.v2); e.req.Shell != "" {
			runnableBefore = runnableTimes(g.trees.threads(t)) // a shell's tree has a past
		}
	}
	w.callOff = context.AfterFunc(w.due, func() {
		if w.timedOut() {
			for thread, runnable := range runnableTimes(g.trees.threads(t)) {
				w.runnable = max(w.runnable, runnable-runnableBefore[thread])
			}
			if w.cpuUsed = cpuUsed(w.v2) - w.before.cpuUsed; w.cpuUsed < 0 { // a restore has reset the count
				w.runnable, w.cpuUsed = 0, 0
			}
		}
		w.killed <- kill()
	})
	return w
}

func (w *watch) timedOut() bool { return errors.Is(context.Cause(w.due), context.DeadlineExceeded) }

// conclude calls the kill off, or waits for it, and returns how the command really ended.
func (w *watch) conclude(exit *wire.Exit, err error) (*wire.Exit, error) {
	defer w.release()
	if !w.callOff() {
		exit, err = killedExit(api.OutcomeCancelled), <-w.killed // the kill may be why it did not start
		if w.timedOut() {
			exit.Outcome, exit.Runnable, exit.CPUUsed = string(api.OutcomeTimedOut), w.runnable, w.cpuUsed
		}
	}
	exit.StartedAt, exit.Duration = w.began.UnixNano(), int64(w.clock.now()-w.beganAt)
	w.explainMemoryKill(exit)
	return exit, err
}

// explainMemoryKill notes the kills since the command began. They are its outcome if it died of
// SIGKILL, or is a shell that passed on such a death as status 137.
func (w *watch) explainMemoryKill(exit *wire.Exit) {
	kills := memoryKills() - w.before.memoryKills
	if kills > 0 || w.timedOut() {
		exit.AtMemoryLimit = memoryLimitHits(w.v2) > w.before.memoryLimitHits
	}
	if kills <= 0 {
		return
	}
	exit.MemoryKills, exit.MemoryPeak, exit.MemoryLimit = kills, memoryPeak(), w.memoryLimit
	if outcome := api.Outcome(exit.Outcome); exit.Code == killedCode && (outcome == api.OutcomeExited || outcome == api.OutcomeSignaled) {
		exit.Outcome, exit.Signal = string(api.OutcomeOutOfMemory), int64(unix.SIGKILL)
	}
}

// memoryLimitHits counts the times that the sandbox has run into its own limit. Cgroup v1 also counts
// those that dropping cached files has relieved.
func memoryLimitHits(v2 bool) int64 {
	if v2 {
		return readCounter(wire.MemoryEventsFD, "oom ")
	}
	var hits int64
	for _, name := range [...]string{"memory.failcnt", "memory.memsw.failcnt"} {
		count, _ := strconv.ParseInt(strings.TrimSpace(readKernelFile(unix.AT_FDCWD, "/sys/fs/cgroup/memory/"+name)), 10, 64)
		hits += count
	}
	return hits
}

// cpuUsed returns the whole workload's CPU time.
func cpuUsed(v2 bool) int64 {
	if v2 {
		return readCounter(wire.CPUUsageFD, "usage_usec ") * int64(time.Microsecond)
	}
	return readCounter(wire.CPUUsageFD, "")
}

// runnableTimes returns how long each thread has run or waited for a CPU.
func runnableTimes(threads []int) map[int]int64 {
	const enough = 256
	times := map[int]int64{}
	for _, thread := range threads[:min(len(threads), enough)] {
		if fields := strings.Fields(readKernelFile(unix.AT_FDCWD, "/proc/"+strconv.Itoa(thread)+"/schedstat")); len(fields) > 1 {
			ran, _ := strconv.ParseInt(fields[0], 10, 64)
			waited, _ := strconv.ParseInt(fields[1], 10, 64)
			times[thread] = ran + waited
		}
	}
	return times
}

// readKernelFile reads a file on a mount that the workload cannot change. What is gone reads as empty.
func readKernelFile(dir int, path string) string {
	fd, err := unix.Openat(dir, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text []byte
	var buf [512]byte
	for {
		n, _ := unix.Read(fd, buf[:])
		if n <= 0 {
			return string(text)
		}
		text = append(text, buf[:n]...)
	}
}

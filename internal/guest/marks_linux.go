package guest

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// markedTrees serves where the guest has no cgroups. A tree is a value of a resource limit that
// every child inherits and no kernel enforces. A process that lowers that limit leaves its tree.
type markedTrees struct {
	resource uintptr
	label    string // in /proc/PID/limits
	last     atomic.Int64
}

func markedByLocks() trees { return &markedTrees{resource: unix.RLIMIT_LOCKS, label: "Max file locks"} }

func (t tree) mark() uint64 { return 1<<50 + uint64(t) }

func (ts *markedTrees) acquire() (tree, error) { return tree(ts.last.Add(1)), nil }

func (*markedTrees) release(tree) {}

func (ts *markedTrees) join(t tree, s *spawn.Script, _ *spawn.CloneArgs) (int, error) {
	s.Call("mark the command", unix.SYS_PRLIMIT64, 0, ts.resource, spawn.Pointer(s, &unix.Rlimit{Cur: t.mark(), Max: t.mark()}), 0)
	return -1, nil
}

func (ts *markedTrees) kill(t tree) error {
	// All are stopped first, as each death would make room for another fork.
	const maxRounds = 100
	var stopped []int
	for range maxRounds {
		pids := ts.processes(t)
		if signalAll(pids, unix.SIGSTOP); slices.Equal(pids, stopped) {
			break
		}
		stopped = pids
	}
	for pause := 100 * time.Microsecond; len(stopped) > 0; pause = min(2*pause, 20*time.Millisecond) {
		signalAll(stopped, unix.SIGKILL)
		time.Sleep(pause)
		stopped = ts.processes(t)
	}
	return nil
}

// processes leaves out zombies, which a parent outside the tree may never reap.
func (ts *markedTrees) processes(t tree) (pids []int) {
	mark := strconv.FormatUint(t.mark(), 10)
	for _, pid := range workloadProcesses() {
		_, limit, _ := strings.Cut(readKernelFile(unix.AT_FDCWD, "/proc/"+strconv.Itoa(pid)+"/limits"), ts.label)
		if limit, _, _ = strings.Cut(limit, "\n"); !strings.Contains(limit, mark) {
			continue
		}
		// A first thread that has ended leaves the others running.
		if stat := statOf(pid); len(stat) > statThreads && (stat[statState] != "Z" || stat[statThreads] != "1") {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (ts *markedTrees) threads(t tree) []int { return ts.processes(t) }

func workloadProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc") // the workload cannot change it
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

func countThreads() (count int64) {
	for _, pid := range workloadProcesses() {
		if stat := statOf(pid); len(stat) > statThreads {
			threads, _ := strconv.ParseInt(stat[statThreads], 10, 64)
			count += threads
		}
	}
	return count
}

const statState, statThreads = 0, 17

// statOf returns the fields of a process's stat that follow its name.
func statOf(pid int) []string {
	stat := readKernelFile(unix.AT_FDCWD, "/proc/"+strconv.Itoa(pid)+"/stat")
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

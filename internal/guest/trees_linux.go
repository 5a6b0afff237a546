package guest

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// trees tells which processes each running command has started.
type trees interface {
	// acquire returns an empty tree.
	acquire() (tree, error)
	release(tree)
	// join puts the script's child in the tree before anything else. The caller closes fd once the child has started.
	join(t tree, s *spawn.Script, clone *spawn.CloneArgs) (fd int, err error)
	// kill returns once the tree is empty.
	kill(tree) error
	processes(tree) []int
	threads(tree) []int
}

// cgroupTrees gives each a cgroup, which nothing can leave. On cgroup v1 these are in the pids hierarchy.
type cgroupTrees struct {
	v2    bool
	joins int // files from wire.FirstJoinFD on

	mu    sync.Mutex
	taken []bool // by tree: a command runs in it
}

// tree is a number, which names its cgroup if it has one.
type tree int

func (t tree) name() string { return strconv.Itoa(int(t)) }

// announce tells the node's eBPF program, if any, which command the tree now has. The call itself fails.
func (t tree) announce(execID string) { _ = unix.Mknodat(-1, t.name()+" "+execID, unix.S_IFIFO, 0) }

func (t tree) open(file string, flags int) (int, error) {
	return unix.Openat(wire.TreesFD, t.name()+"/"+file, flags|unix.O_CLOEXEC, 0)
}

func (t tree) write(file, text string) error {
	fd, err := t.open(file, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(text))
	return err
}

// openTrees makes the first tree at once, off the path of the first command.
func openTrees(v2 bool, joins int) (trees, error) {
	ts := &cgroupTrees{v2: v2, joins: joins}
	t, err := ts.acquire()
	if err == nil {
		ts.release(t)
	}
	return ts, err
}

// acquire passes over a tree that still holds an earlier command's services.
func (ts *cgroupTrees) acquire() (tree, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for t := tree(0); ; t++ {
		if int(t) == len(ts.taken) {
			ts.taken = append(ts.taken, false)
		}
		if ts.taken[t] {
			continue
		}
		count := ts.count(t)
		if count < 0 {
			if err := unix.Mkdirat(wire.TreesFD, t.name(), 0o755); err != nil {
				return 0, fmt.Errorf("make a cgroup for the command: %w", err)
			}
		}
		if count <= 0 {
			ts.taken[t] = true
			return t, nil
		}
	}
}

func (ts *cgroupTrees) release(t tree) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.taken[t] = false
}

// count is zero for an empty tree, and negative for one that does not exist.
func (ts *cgroupTrees) count(t tree) int64 {
	file, prefix := "pids.current", ""
	if ts.v2 {
		file, prefix = "cgroup.events", "populated "
	}
	fd, err := t.open(file, unix.O_RDONLY)
	if err != nil {
		return -1
	}
	defer unix.Close(fd)
	return readCounter(fd, prefix)
}

// join also puts the child under the sandbox's limits. Neither way takes the kernel's global migration lock, which costs milliseconds.
func (ts *cgroupTrees) join(t tree, s *spawn.Script, clone *spawn.CloneArgs) (fd int, err error) {
	if ts.v2 {
		fd, err = t.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
		clone.Flags |= unix.CLONE_INTO_CGROUP
		clone.Cgroup = uint64(fd)
		return fd, err
	}
	// Joining by a write, unlike forking, ignores the limit on processes.
	number := func(file string) int {
		n, _ := strconv.Atoi(strings.TrimSpace(readKernelFile(wire.TreesFD, file)))
		return n
	}
	if count := number("pids.current"); count > 0 && count >= number("pids.max") {
		return -1, limitError(unix.EAGAIN)
	}
	fd, err = t.open("tasks", unix.O_WRONLY)
	self := s.String("0")
	s.Call("join the command's cgroup", unix.SYS_WRITE, uintptr(fd), self, 1)
	for i := range ts.joins {
		s.Call("come under the sandbox's limits", unix.SYS_WRITE, uintptr(wire.FirstJoinFD+i), self, 1)
	}
	return fd, err
}

// kill also removes the tree: a cgroup that has been killed is not reused.
func (ts *cgroupTrees) kill(t tree) error {
	file, text := "pids.max", "0" // no more forks, so killing those listed comes to an end
	if ts.v2 {
		file, text = "cgroup.kill", "1"
	}
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := t.write(file, text); err != nil {
			return fmt.Errorf("kill the command's cgroup: %w", err)
		}
		if !ts.v2 {
			signalAll(ts.processes(t), unix.SIGKILL)
		}
		switch err := unix.Unlinkat(wire.TreesFD, t.name(), unix.AT_REMOVEDIR); err {
		case nil:
			return nil
		case unix.EBUSY:
			time.Sleep(pause)
		default:
			return fmt.Errorf("remove the command's cgroup: %w", err)
		}
	}
}

func (ts *cgroupTrees) processes(t tree) []int { return t.members("cgroup.procs") }

func (ts *cgroupTrees) threads(t tree) []int {
	if ts.v2 {
		return t.members("cgroup.threads")
	}
	return t.members("tasks")
}

// members returns the IDs in one of the tree's lists.
func (t tree) members(list string) (ids []int) {
	for field := range strings.FieldsSeq(readKernelFile(wire.TreesFD, t.name()+"/"+list)) {
		if id, _ := strconv.Atoi(field); id > 1 {
			ids = append(ids, id)
		}
	}
	return ids
}

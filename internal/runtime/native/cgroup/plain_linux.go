package cgroup

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/runtime/stamp"
)

// Where a node has no cgroups, a group is a plain directory that names its guest. The workload is the rest of that
// guest's PID namespace, and signals stand in for the freezer. Nothing is limited.

const (
	guestFile = "/guest"
	// frozenFile is there while the group is frozen. It lists the processes that had stopped already.
	frozenFile = "/frozen"
)

// PlainHost returns a host whose roots are directories in dir.
func PlainHost(dir string) *Host { return &Host{plain: true, own: map[string]string{PIDs: dir}} }

// Plain reports whether the group is no cgroup.
func (g *Group) Plain() bool { return g.root.Plain }

// NoteGuest tells a plain group what the kernel would tell a cgroup.
func (g *Group) NoteGuest(pid int) error {
	return os.WriteFile(g.Dir()+guestFile, []byte(stamp.Of(pid)), 0o600)
}

func (g *Group) notedGuests() ([]int, error) {
	text, err := os.ReadFile(g.Dir() + guestFile)
	if pid := stamp.Find(string(text)); pid != 0 {
		return []int{pid}, nil
	}
	return nil, ignoreMissing(err)
}

// member is a process of the sandbox, as its own /proc shows it.
type member struct {
	dir         string
	pid, parent int
	threads     int64
	cpu         time.Duration
	// borrowsMemory is true from a fork to its exec.
	borrowsMemory bool
}

func statFields(dir string) []string {
	stat, _ := os.ReadFile(dir + "/stat") // one that has ended has none
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

// members returns the workload's processes by rising ID, and the CPU time of those that the guest has reaped.
func (g *Group) members() (all []member, reaped time.Duration, _ error) {
	guests, err := g.notedGuests()
	if len(guests) == 0 {
		return nil, 0, err
	}
	proc := fmt.Sprintf("/proc/%d/root/proc/", guests[0])
	entries, err := os.ReadDir(proc)
	for _, entry := range entries {
		const parent, flags, ownTime, childTime, threads = 1, 6, 11, 13, 17
		const tick, forkedWithoutExec = 10 * time.Millisecond, 0x40
		pid, _ := strconv.Atoi(entry.Name())
		if pid == 0 {
			continue
		}
		fields := statFields(proc + entry.Name())
		if len(fields) <= threads {
			continue
		}
		number := func(i int) int64 { n, _ := strconv.ParseInt(fields[i], 10, 64); return n }
		spent := func(i int) time.Duration { return time.Duration(number(i)+number(i+1)) * tick }
		if pid == 1 {
			reaped = spent(childTime)
			continue
		}
		all = append(all, member{proc + entry.Name(), pid, int(number(parent)), number(threads), spent(ownTime) + spent(childTime), number(flags)&forkedWithoutExec != 0})
	}
	slices.SortFunc(all, func(a, b member) int { return a.pid - b.pid })
	if again, _ := g.notedGuests(); len(again) == 0 { // its ID may have been another's
		return nil, 0, nil
	}
	return all, reaped, ignoreMissing(err)
}

func (g *Group) plainUsage() (u Usage, err error) {
	var all []member
	all, u.CPU, err = g.members()
	for _, m := range all {
		u.CPU, u.Threads = u.CPU+m.cpu, u.Threads+m.threads
	}
	return u, err
}

func (m member) signal(signal unix.Signal) {
	if fd, err := unix.Open(m.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.PidfdSendSignal(fd, signal, nil, 0) // it may have ended
		unix.Close(fd)
	}
}

// isIn reports whether each thread is in one of those states.
func (m member) isIn(states string) bool {
	threads, _ := os.ReadDir(m.dir + "/task") // one that has ended has none
	return !slices.ContainsFunc(threads, func(thread os.DirEntry) bool {
		fields := statFields(m.dir + "/task/" + thread.Name())
		return len(fields) > 0 && !strings.Contains(states, fields[0])
	})
}

const stoppedOrDead = "TtZX"

// stop is Freeze. It takes two calm rounds, as a process may fork or wake another just before it stops.
func (g *Group) stop() (bool, error) {
	before, _, err := g.members()
	if _, missing := os.Stat(g.Dir() + frozenFile); err == nil && missing != nil {
		var spared []byte
		for _, m := range before {
			if m.isIn("T") {
				spared = fmt.Appendln(spared, m.pid)
			}
		}
		err = os.WriteFile(g.Dir()+frozenFile, spared, 0o600)
	}
	if err != nil || !stopAll(before) {
		return false, err
	}
	after, _, err := g.members()
	return stopAll(after) && slices.Equal(before, after), err
}

// stopAll goes parents first, so that a shell does not see its job stop. It reports whether all had stopped.
func stopAll(all []member) bool {
	calm := true
	for _, m := range all {
		if m.isIn(stoppedOrDead) {
			continue
		}
		m.signal(unix.SIGSTOP)
		// The parent of a vfork waits, deaf to signals, for a child that has stopped.
		calm = calm && m.isIn(stoppedOrDead+"D") && slices.ContainsFunc(all, func(child member) bool { return child.parent == m.pid && child.borrowsMemory })
	}
	return calm
}

// resume is Thaw.
func (g *Group) resume() error {
	spared, err := readIDs(g.Dir(), frozenFile)
	if err != nil {
		return ignoreMissing(err)
	}
	all, _, err := g.members()
	for _, m := range slices.Backward(all) {
		if !slices.Contains(spared, m.pid) {
			m.signal(unix.SIGCONT)
		}
	}
	return errors.Join(err, ignoreMissing(os.Remove(g.Dir()+frozenFile)))
}

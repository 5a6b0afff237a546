package native

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
)

// Box is one sandbox's kernel resources, or a blank's. It costs the node three descriptors: the
// guest's pidfd, the control channel and the disk. Any part may be missing in one that is half made.
type Box struct {
	rt        *Runtime
	group     *cgroup.Group
	ids       idRange
	resources Resources
	guest     *process
	session   *wire.Session
	disk      *disk.Disk     // nil after a restart
	diskID    *disk.Identity // nil without a quota
	// trafficBefore is what the loop device had counted when the box got it.
	trafficBefore disk.Traffic
	cpus          []int // nil unless pinned
	// gvisor says that guest is runsc, with all of the sandbox below it and within its limits.
	gvisor        bool
	sharesNetwork bool

	inUse      sync.RWMutex // held by Usage, and to set ending
	ending     bool
	destroying sync.Mutex
	gone       bool
	stuck      atomic.Bool  // the last Destroy failed
	squeezedAt atomic.Int64 // Unix nanoseconds

	networked atomic.Bool
	frozen    atomic.Bool
	swapping  sync.Mutex
	maySwap   bool
}

func (r *Runtime) newBox(group *cgroup.Group) *Box {
	return &Box{rt: r, group: group, ids: noRange}
}

// Guest returns the connection to the box's guest. It ends if the guest dies.
func (b *Box) Guest() *wire.Session { return b.session }

// State is what a later run of the node needs to adopt a box.
type State struct {
	Name    string         `json:"name"`
	Root    *cgroup.Root   `json:"cgroup_root"`
	IDRange int            `json:"id_range"`
	Disk    *disk.Identity `json:"disk,omitempty"`

	TrafficBefore disk.Traffic `json:"traffic_before,omitzero"`
	MemoryBytes   int64        `json:"memory_bytes,omitempty"`
	BestEffort    bool         `json:"best_effort,omitempty"`
	CPUs          []int        `json:"pinned_cpus,omitempty"`
	// Frozen is how the box is to be once adopted, whatever a crash has cut short.
	Frozen  bool `json:"frozen,omitempty"`
	Network bool `json:"network,omitempty"`
	GVisor  bool `json:"gvisor,omitempty"`
}

// State returns what to store about the box.
func (b *Box) State() State {
	return State{
		Name: b.group.Name(), Root: b.group.Root(), IDRange: int(b.ids), Disk: b.diskID,
		TrafficBefore: b.trafficBefore, MemoryBytes: b.resources.MemoryBytes, BestEffort: b.resources.BestEffort, CPUs: b.cpus,
		Frozen: b.Frozen(), Network: b.HasNetwork(), GVisor: b.gvisor,
	}
}

// teardownLimit bounds the wait for a kernel that will not let go of something.
const teardownLimit = time.Minute

// Destroy returns once the box's processes, mounts, disk and cgroups are gone, but for the empty
// cgroups that a crowded node parks. After an error it may be called again, and Sweep does so.
func (b *Box) Destroy() error {
	b.destroying.Lock()
	defer b.destroying.Unlock()
	if b.gone {
		return nil
	}
	b.beginEnding()
	park, removeCgroups := b.rt.shouldPark(b.group), b.group.Remove
	if park {
		removeCgroups = b.group.RemoveAllButReusable
	}
	err := b.tearDown(removeCgroups)
	if b.stuck.Store(err != nil); err != nil {
		return err
	}
	if b.gone = true; park {
		b.rt.park(b.group)
	} else {
		b.rt.disown(b.group)
	}
	return nil
}

func (b *Box) tearDown(removeCgroups func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), teardownLimit)
	defer cancel()
	began := time.Now()
	if err := b.killGuest(ctx); err != nil {
		return err
	}
	b.rt.observe("destroy_processes", began)
	killed := time.Now()
	// The two do not wait for each other, and each spends most of its time waiting.
	diskGone := make(chan error, 1)
	go func() {
		err := b.removeDisk(ctx)
		b.rt.observe("destroy_disk", killed)
		diskGone <- err
	}()
	err := removeCgroups()
	b.rt.observe("destroy_cgroups", killed)
	if err := errors.Join(err, <-diskGone); err != nil {
		return err
	}
	if b.ids != noRange {
		b.rt.ids.release(b.ids, b.group.Root() == b.rt.roots.current)
		b.ids = noRange
	}
	return nil
}

// Kill is the first part of Destroy: it returns once the box's processes have ended.
func (b *Box) Kill() error {
	b.destroying.Lock()
	defer b.destroying.Unlock()
	b.beginEnding()
	ctx, cancel := context.WithTimeout(context.Background(), teardownLimit)
	defer cancel()
	return b.killGuest(ctx)
}

func (b *Box) beginEnding() {
	b.inUse.Lock()
	b.ending = true
	b.inUse.Unlock()
	b.rt.forget(b)
}

// killGuest ends every process: the kernel kills a PID namespace with its first process, and reports
// that one's end only after all the others'.
func (b *Box) killGuest(ctx context.Context) error {
	if b.guest != nil {
		if err := b.guest.kill(); err != nil {
			return err
		}
		if b.Frozen() {
			if err := b.Thaw(); err != nil {
				return err
			}
		}
		_ = b.group.LiftIOLimits() // like the next, it only hastens
		// Dying takes CPU time too, of which a sandbox may have little.
		unthrottle := time.AfterFunc(50*time.Millisecond, b.unthrottle)
		defer unthrottle.Stop()
		if err := b.guest.wait(ctx); err != nil {
			return fmt.Errorf("wait for the sandbox's processes to end: %w", err)
		}
		b.guest = nil
	}
	if b.session != nil {
		b.session.Close()
	}
	return nil
}

// unthrottle spares a dying box the wait for CPU time. Writing a quota visits every CPU cgroup on the
// host, so it is not for one that is slow only because thousands are dying with it.
func (b *Box) unthrottle() {
	_ = b.group.SetIdle(false)
	if b.group.HasProcesses() {
		_ = b.group.LiftCPULimit()
	}
}

// poll waits for something that the kernel finishes in the background and does not announce.
func poll(ctx context.Context, what string, done func() (bool, error)) error {
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return fmt.Errorf("wait until %s: %w", what, ctx.Err())
		}
		time.Sleep(pause)
	}
}

// abandon destroys a box that could not be finished, and returns the typed cause.
func (b *Box) abandon(cause error) error {
	if api.CodeOf(cause) == "" {
		for _, errno := range [...]unix.Errno{unix.ENOSPC, unix.EAGAIN, unix.ENOMEM, unix.EMFILE, unix.ENFILE} {
			if errors.Is(cause, errno) { // ENOSPC is what the limits on namespaces give
				cause = api.Errorf(api.CodeNodeFull, "the node is at one of its host's limits: %w", cause)
				break
			}
		}
	}
	return errors.Join(cause, b.Destroy())
}

// letGo closes the node's handles and leaves the sandbox running.
func (b *Box) letGo() {
	b.session.Close()
	b.guest.close()
	if b.disk != nil {
		b.disk.Close()
	}
}

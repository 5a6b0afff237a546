package native

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/seccomp"
	"github.com/sandlot-rl/sandlot/internal/spawn"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// step is a part of making a box. What it makes, it notes in the box, so that Destroy can undo it.
type step struct {
	name string
	run  func() error
}

// runStage runs steps that are observed as one.
func (b *Box) runStage(stage string, steps ...step) error {
	began := time.Now()
	for _, s := range steps {
		var err error
		if fail := b.rt.cfg.failStep; fail != nil {
			err = fail(s.name)
		}
		if err == nil {
			err = s.run()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	b.rt.observe(stage, began)
	return nil
}

// newBlank makes all of a sandbox but its root, with those optional controllers.
func (r *Runtime) newBlank(ctx context.Context, resources Resources, optional ...string) (*Box, error) {
	return r.newBlankIn(ctx, ownNetwork, resources, optional)
}

// ownNetwork stands for the descriptor of a network namespace to join.
const ownNetwork = -1

func (r *Runtime) newBlankIn(ctx context.Context, network int, resources Resources, optional []string) (*Box, error) {
	cpus, err := ParseCPUSet(resources.CPUSet)
	if err != nil {
		return nil, err
	}
	b := r.newBox(r.roots.current.PlanGroup(strings.ToLower(rand.Text()[:16]), optional))
	b.resources, b.cpus, b.sharesNetwork = resources.size(), cpus, network != ownNetwork
	r.own(b)
	var secret [8]byte
	rand.Read(secret[:])
	cookie := binary.NativeEndian.Uint64(secret[:]) | 1<<63 // nothing that an unused register holds by chance
	cgroupNS := -1
	defer closeFD(&cgroupNS)

	// The cgroup comes first: recovery finds everything else through it.
	err = b.runStage("blank_cgroups",
		step{"make the cgroups", b.makeCgroups},
		step{"claim host IDs", func() (err error) {
			if !r.rootless {
				b.ids, err = r.ids.claim()
			}
			return err
		}},
		step{"delegate the cgroups", func() (err error) {
			if b.group.V2() {
				cgroupNS, err = b.group.OpenNamespace()
			}
			return errors.Join(err, b.group.Delegate(b.rootID()))
		}},
		step{"set the limits", func() error { return b.group.SetLimits(cgroup.Limits{}, resources.Limits) }},
		step{"pin the cgroups", b.pin},
	)
	if err == nil {
		err = b.runStage("blank_spawn", step{"start the guest", func() error { return b.startGuest(cgroupNS, network, cookie) }})
	}
	if err == nil {
		err = b.runStage("blank_disk", step{"make the disk", b.makeDisk}) // while the guest boots
	}
	if err == nil {
		err = b.runStage("blank_connect", step{"connect to the guest", func() error { return b.connect(ctx, cookie) }},
			step{"check the isolation", b.checkIsolation})
	}
	if err != nil {
		return nil, b.abandon(err)
	}
	return b, nil
}

func (b *Box) startGuest(cgroupNS, network int, cookie uint64) error {
	filter, err := seccomp.Filter(cookie)
	if err != nil {
		return err
	}
	filters := [][]unix.SockFilter{filter}
	if userns.Own().Count == 1 {
		shield, err := seccomp.OwnLimitsOnly()
		if err != nil {
			return err
		}
		filters = [][]unix.SockFilter{shield, filter}
	}
	s := newSetup(b, cgroupNS, network, filters)
	if b.rt.cfg.breakScript != nil {
		b.rt.cfg.breakScript(&s.Script)
	}
	var clone spawn.CloneArgs
	if b.group.V2() {
		dir, err := unix.Open(b.group.GuestDir(), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open the guest's cgroup: %w", err)
		}
		defer unix.Close(dir)
		clone = spawn.CloneArgs{Flags: unix.CLONE_INTO_CGROUP, Cgroup: uint64(dir)}
	}
	err = s.Run(clone)
	pid := int(atomic.LoadInt32(&s.pid))
	if pid == 0 {
		return err
	}

	// From here the second process reads the script, and must be seen out of it whatever happens.
	if err == nil {
		b.guest, err = openProcess(pid)
	}
	if err == nil {
		err = b.writeIDMaps(pid)
	}
	if err == nil && b.group.Plain() {
		err = b.group.NoteGuest(pid)
	}
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // our own unreaped child
	}
	atomic.StoreUint32(&s.gate, 1)
	futex(&s.gate, futexWake, 1)
	for atomic.LoadUint32(&s.alive) != 0 {
		futex(&s.alive, futexWait, 1)
	}
	if b.guest == nil {
		_, _ = unix.Wait4(pid, nil, 0, nil) // Destroy has no handle to reap it by
	}
	if failure := s.Failure(); err == nil && failure != nil {
		return failure
	}
	return err
}

// futex's errors only ever mean that the word should be read again.
func futex(word *uint32, op, value uintptr) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), op, value, 0, 0, 0)
}

func (b *Box) writeIDMaps(pid int) error {
	uids := fmt.Sprintf("0 %d %d\n", b.rootID(), idsPerRange)
	gids := uids
	if b.rt.rootless {
		uids, gids = userns.Own().Mirrors()
	}
	for _, file := range [...][2]string{{"/uid_map", uids}, {"/gid_map", gids}} {
		name, mapping := file[0], []byte(file[1])
		fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, mapping)
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", name, err)
		}
	}
	return nil
}

// connect takes the node's end of the control channel out of the guest, and greets it.
func (b *Box) connect(ctx context.Context, cookie uint64) error {
	fd := -1
	// After a restart, the guest may not have offered a new end yet.
	err := poll(ctx, "the guest offers its channel", func() (_ bool, err error) {
		if fd, err = unix.PidfdGetfd(b.guest.fd, wire.NodeFD, 0); err != nil {
			return false, fmt.Errorf("take the control channel: %w", err)
		}
		var st unix.Stat_t
		if unix.Fstat(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFSOCK {
			closeFD(&fd)
		}
		return fd >= 0, nil
	})
	if err != nil {
		return err
	}
	if b.gvisor {
		if fd, err = sendChannel(fd); err != nil {
			return err
		}
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return err
	}
	b.session = wire.Dial(os.NewFile(uintptr(fd), "control channel"))
	return b.session.Greet(ctx, wire.Welcome{Cookie: int64(cookie), Suspended: b.Frozen()})
}

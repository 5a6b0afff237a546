package native

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/gvisor"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// createInGVisor makes a box whose first process is `runsc run`. The namespaces around it hold the root, runsc's
// state and its helpers, so that these all end with it.
func (r *Runtime) createInGVisor(ctx context.Context, spec Spec) (*Box, error) {
	runsc, err := gvisor.Find(r.cfg.RunscPath)
	if err != nil {
		return nil, err
	}
	optional, err := r.offerControllers(spec.Resources)
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("runsc's log", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	log := os.NewFile(uintptr(fd), "runsc's log")
	defer log.Close()

	b := r.newBox(r.roots.current.PlanGroup(strings.ToLower(rand.Text()[:16]), optional))
	b.gvisor, b.resources = true, spec.Resources
	b.resources.MemoryBytes += gvisor.OverheadBytes
	b.resources.PIDs = min(gvisor.HostTasks(spec.PIDs), api.MaxPIDs)
	b.cpus, _ = ParseCPUSet(spec.CPUSet) // it has been checked
	b.networked.Store(true)
	r.own(b)
	a := &attachment{box: b, parents: map[string]int{}}
	err = b.runStage("gvisor_start",
		step{"make the cgroups", func() error { return errors.Join(b.group.Make(), b.group.MakeWhole()) }},
		step{"set the limits", func() error { return errors.Join(b.group.SetLimits(cgroup.Limits{}, b.resources.Limits), b.pin()) }},
		step{"make the disk", b.makeDisk},
		step{"clone the shell", func() error { return a.cloneShell(spec.Shell) }},
		step{"clone the sandlot program", func() error { return a.cloneCLI(spec.WithCLI) }},
		step{"clone the volumes", func() error { return a.cloneVolumes(spec.Volumes) }},
		step{"start runsc", func() error {
			done := make(chan error)
			inPrivateMounts(func(err error) {
				if err == nil {
					err = a.startRunsc(runsc, spec, fd)
				}
				done <- err
			})
			return <-done
		}},
		step{"set the class and the I/O limits", b.setStanding},
		step{"connect to the guest", func() error { return withLog(b.connect(ctx, 0), log) }},
	)
	// The node never reads it again, so it must not grow.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW) // it allows seals
	if a.close(); err != nil {
		return nil, b.abandon(err)
	}
	r.track(b)
	return b, nil
}

func withLog(err error, log *os.File) error {
	if err == nil {
		return nil
	}
	text, _ := io.ReadAll(io.NewSectionReader(log, 0, 1024))
	return fmt.Errorf("%w; runsc said %q", err, text)
}

// startRunsc runs on a thread of its own, whose namespaces runsc inherits.
func (a *attachment) startRunsc(runsc string, spec Spec, log int) error {
	b, dir := a.box, a.box.rt.stageDir()
	sandbox := gvisor.Sandbox{
		Dir: dir, Root: dir + "/root", Hostname: hostname, ShmBytes: spec.ShmBytes, Processes: spec.PIDs,
	}
	return b.runStage("attach_root",
		step{"make a network namespace", func() error { return unix.Unshare(unix.CLONE_NEWNET) }},
		step{"make the network device", func() error {
			device, err := egress.OpenDevice()
			device.Close() // a nil one only complains
			return err
		}},
		step{"stage the disk", a.stageDisk},
		step{"stage the layers", func() error { return a.stageStack(spec) }},
		step{"mount the root", func() error { return a.mountOverlay(spec.KeepLinks) }},
		step{"mount the data sets", func() error { return a.mountDatasets(spec.Datasets) }},
		step{"clear the stage", a.clearStage},
		step{"attach the root", func() error {
			if err := unix.Mount("sandlot", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700,size=4m"); err != nil {
				return err
			}
			return errors.Join(os.Mkdir(sandbox.Root, 0o700), os.Mkdir(dir+"/empty", 0o755), unix.MoveMount(a.root, "", unix.AT_FDCWD, sandbox.Root, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}},
		step{"attach the volumes", func() (err error) {
			sandbox.Mounts, err = a.attachForRunsc(sandbox.Root, spec)
			return err
		}},
		step{"describe the sandbox", func() error {
			config, err := sandbox.Config()
			// runsc shows a sandbox the total that it finds in /proc/meminfo.
			total := fmt.Appendf(nil, "MemTotal: %d kB\n", spec.MemoryBytes>>10)
			return errors.Join(err, os.WriteFile(dir+"/config.json", config, 0o600), os.WriteFile(dir+"/meminfo", total, 0o644))
		}},
		step{"run it", func() error { return b.spawnRunsc(runsc, sandbox, log) }},
	)
}

// attachForRunsc mounts what belongs in the root, and lists it for runsc, which would otherwise take it for part of that.
func (a *attachment) attachForRunsc(root string, spec Spec) (mounts []gvisor.Mount, err error) {
	// Placeholders, so that no link leads a volume there, and runsc's mount points stay out of snapshots.
	for _, name := range [...]string{"/proc", "/dev", "/sys"} {
		if err := unix.Mount("sandlot", root+name, "tmpfs", inert, "mode=755,size=64k"); err != nil {
			return nil, err
		}
	}
	if err := a.attachHostMounts(); err != nil {
		return nil, err
	}
	for _, m := range a.hostMounts {
		at, err := os.Readlink(fmt.Sprint("/proc/thread-self/fd/", m.fd))
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, gvisor.Mount{HostPath: at, Path: strings.TrimPrefix(at, root), ReadOnly: m.readOnly})
	}
	if spec.ReadOnlySystem {
		err = a.protectSystem(a.root, false)
	}
	if shell := root + "/../shell"; err == nil && spec.Shell.Name != "" {
		mounts, err = append(mounts, gvisor.Mount{HostPath: shell, Path: spec.Shell.Path(), ReadOnly: true}), mountAt(a.shell, shell)
	}
	return mounts, err
}

func (b *Box) spawnRunsc(runsc string, sandbox gvisor.Sandbox, log int) error {
	var s spawn.Script
	s.DropFiles()
	s.OpenPath(os.DevNull, unix.O_RDONLY)
	s.OpenPath(os.DevNull, unix.O_WRONLY)
	s.OpenPath(procFD(log), unix.O_WRONLY|unix.O_APPEND)
	// runsc passes one end to the guest and keeps the other, for each node to take.
	s.Call("make the guest's socket", unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM, 0, spawn.Pointer(&s, new([2]int32)))
	s.Expect()
	s.Expect()
	s.OpenPath(procFD(b.rt.guestFD), unix.O_RDONLY)

	clone := spawn.CloneArgs{Flags: unix.CLONE_FILES | unix.CLONE_VFORK | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	if b.group.V2() {
		dir, err := unix.Open(b.group.WholeDir(), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		clone.Flags, clone.Cgroup = clone.Flags|unix.CLONE_INTO_CGROUP, uint64(dir)
	} else {
		for _, dir := range append([]string{b.group.WholeDir()}, b.group.FlatDirs()...) {
			s.WriteFile(dir+"/tasks", "0")
		}
	}
	s.WriteFile(oomScoreFile, strconv.Itoa(sandboxOOMScore))
	s.Call("leave the node's session", unix.SYS_SETSID)
	s.Call("mount /proc", unix.SYS_MOUNT, s.String("proc"), s.String("/proc"), s.String("proc"), inert, 0)
	s.Call("cover /proc/meminfo", unix.SYS_MOUNT, s.String(sandbox.Dir+"/meminfo"), s.String("/proc/meminfo"), 0, unix.MS_BIND, 0)
	// runsc takes a file there for a sign of the host's network namespace, though on newer kernels all have it.
	s.Call("cover /proc/sys/net/core", unix.SYS_MOUNT, s.String(sandbox.Dir+"/empty"), s.String("/proc/sys/net/core"), 0, unix.MS_BIND, 0)
	raiseLoopback(&s)
	cpus := b.firstCPUs() // gVisor has as many as it may use
	s.Call("pin runsc", unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*cpus), spawn.Pointer(&s, cpus))
	s.Call("leave the node's directory", unix.SYS_CHDIR, s.String("/"))
	s.Call("run runsc", unix.SYS_EXECVE, s.String(runsc), s.Strings(sandbox.Args()), s.Strings([]string{"TMPDIR=" + sandbox.Dir}))
	pid, err := s.Start(spawn.Options{Clone: clone})
	if err != nil {
		return err
	}
	if b.guest, err = openProcess(pid); err != nil {
		_ = unix.Kill(pid, unix.SIGKILL) // our own unreaped child
		_, _ = unix.Wait4(pid, nil, 0, nil)
		return err
	}
	if failure := s.Failure(); failure != nil {
		return failure
	}
	return nil
}

// firstCPUs chooses where a box starts. The balancer may move it.
func (b *Box) firstCPUs() *unix.CPUSet {
	cpus := slices.Clone(b.cpus)
	var allowed unix.CPUSet
	if len(cpus) == 0 && unix.SchedGetaffinity(0, &allowed) == nil {
		for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
			if allowed.IsSet(cpu) {
				cpus = append(cpus, cpu)
			}
		}
	}
	mathrand.Shuffle(len(cpus), func(i, j int) { cpus[i], cpus[j] = cpus[j], cpus[i] })
	return affinityOf(cpus[:min(len(cpus), b.resources.VisibleCPUs())])
}

// sendChannel gives the guest one end of a new channel over door, which it closes, and returns the other.
func sendChannel(door int) (int, error) {
	defer unix.Close(door)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[1])
	if err := unix.Sendmsg(door, []byte{0}, unix.UnixRights(pair[1]), nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT); err != nil {
		unix.Close(pair[0])
		return -1, fmt.Errorf("send the control channel: %w", err)
	}
	return pair[0], nil
}

// GuestSharesLimits reports whether the guest is frozen with the workload, and can die of its limits.
func (b *Box) GuestSharesLimits() bool { return b.gvisor }

// Wrecked says what the workload did to end the guest, or returns "". The channel has broken.
func (b *Box) Wrecked() string {
	b.inUse.RLock()
	defer b.inUse.RUnlock()
	if !b.gvisor || b.ending {
		return ""
	}
	status := b.guest.awaitStatus(5 * time.Second)
	switch memory, processes := b.group.Overran(); {
	case memory && b.SqueezedSince(time.Now().Add(-time.Minute)):
	case memory:
		return "it ran out of memory"
	case processes:
		return "it ran out of processes"
	case status.ExitStatus() > 128, status.ExitStatus() == 2: // a signal, or one that Go caught
		return "it killed the guest, which gVisor does not protect"
	}
	return ""
}

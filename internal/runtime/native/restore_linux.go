package native

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/checkpoint-restore/go-criu/v7/rpc"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/criu"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
)

// Restore returns a box that continues the processes of the first dump; the rest are its parents.
// Its guest has started already. A failure leaves nothing behind.
//
// The box is made as any other is. Its first guest then gives way to the restored one, which takes over
// its mounts, cgroups and host IDs.
func (r *Runtime) Restore(ctx context.Context, spec Spec, dumps []SavedLayer) (*Box, error) {
	program, err := r.criu.Find()
	if err != nil {
		return nil, err
	}
	defer cgroup.HastenMoves()()
	b, err := r.Create(ctx, spec)
	if err != nil {
		return nil, err
	}
	r.forget(b)
	err = b.onStage(dumps, func(s *stage) error {
		job := &restore{stage: s, readOnlySystem: spec.ReadOnlySystem, inherit: map[string]*os.File{}}
		defer closeAll(maps.Values(job.inherit))
		return b.runStage("restore",
			step{"read the dump", job.readDump},
			step{"take the new box's files", job.takeFiles},
			step{"take the new box's mounts", job.takeMounts},
			step{"restore /dev", func() error {
				dev := criuStage + "/" + mountKey(slices.Index(job.manifest.Mounts, "/dev"))
				return errors.Join(
					os.WriteFile(dev+bootIDInDev, job.manifest.BootID, 0),
					delta.CopyTree(ctx, dev, filepath.Join(stagedDump(0), devDir), b.ids.root(), nil),
				)
			}},
			step{"end the first guest", func() error { return job.endFirstGuest(ctx) }},
			step{"run CRIU", func() error { return job.run(ctx, program) }},
			step{"connect to the guest", func() error { return b.connect(ctx, 0) }},
			step{"check the isolation", b.checkIsolation},
		)
	})
	if err != nil {
		b.killRestoring()
		if api.CodeOf(err) == "" && ctx.Err() == nil {
			err = api.Errorf(api.CodeRestoreFailed, "the snapshot's processes could not be restored: %w", err)
		}
		return nil, b.abandon(err)
	}
	r.track(b)
	return b, nil
}

// killRestoring ends the processes that CRIU has half made, whereupon it gives up.
func (b *Box) killRestoring() {
	pids, _ := b.group.Restoring() // what stays keeps the cgroup from being removed, which is reported
	for _, pid := range pids {
		if p, err := openProcess(pid); err == nil {
			if again, _ := b.group.Restoring(); slices.Contains(again, pid) {
				_ = p.kill()
			}
			p.close()
		}
	}
}

type restore struct {
	*stage
	readOnlySystem bool
	manifest       *manifest
	inherit        map[string]*os.File
}

// readDump also gives the dump the new box's host IDs, which forks would otherwise share.
func (r *restore) readDump() (err error) {
	if r.manifest, err = readManifest(stagedDump(0)); err != nil {
		return err
	}
	r.options.ImagesDirFd, err = r.openDir(stagedImages(0))
	return errors.Join(err, r.editImage(criu.InventoryImage, criu.WithOwnNetwork), r.editImage(criu.UserNamespaceImage, func(image []byte) ([]byte, error) {
		return criu.WithHostIDs(image, r.box.ids.root(), idsPerRange)
	}))
}

func (r *restore) editImage(pattern string, edit func([]byte) ([]byte, error)) error {
	paths, _ := filepath.Glob(filepath.Join(stagedImages(0), pattern)) // the pattern is well formed
	if len(paths) != 1 {
		return fmt.Errorf("%d files match %s", len(paths), pattern)
	}
	image, err := os.ReadFile(paths[0])
	if err == nil {
		image, err = edit(image)
	}
	if err != nil {
		return err
	}
	return r.cover(paths[0], image)
}

func (r *restore) takeFiles() error {
	if have := wire.FirstJoinFD - wire.TreesFD + len(r.box.group.FlatDirs()); have != len(r.manifest.Files) {
		return api.Errorf(api.CodeInvalidRequest, "the snapshot's processes were under other cgroup controllers: give cpuset and io as its source had them, or ask for files_only")
	}
	for i, key := range r.manifest.Files {
		fd, err := unix.PidfdGetfd(r.box.guest.fd, wire.TreesFD+i, 0)
		if err != nil {
			return err
		}
		r.inherit[criu.AsIs(key)] = os.NewFile(uintptr(fd), key)
	}
	program, err := r.box.rt.restored.open(r.manifest.Digest, filepath.Join(stagedDump(0), programFile))
	if err != nil {
		return err
	}
	r.inherit[criu.AsIs(r.manifest.Program)] = program
	// To the guest it looks as if its node had died, so it offers a new channel.
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	r.inherit[fmt.Sprintf("socket:[%d]", r.manifest.Channel)] = os.NewFile(uintptr(pair[0]), "control channel")
	return unix.Close(pair[1])
}

// takeMounts copies the box's root and external mounts, each by itself, to the stage.
func (r *restore) takeMounts() error {
	home, err := r.keep(openOwnMounts())
	if err != nil {
		return err
	}
	if err := unix.Setns(r.box.guest.fd, unix.CLONE_NEWNS|unix.CLONE_NEWCGROUP); err != nil {
		return err
	}
	points := append(slices.Clip(r.manifest.Mounts), "/")
	mounts := make([]int, len(points))
	for i, point := range points {
		if mounts[i], err = r.cloneMountAt(point); err != nil {
			return fmt.Errorf("%q: %w", point, err)
		}
	}
	if err := unix.Setns(home, unix.CLONE_NEWNS); err != nil {
		return err
	}
	for i, mount := range mounts {
		path := criuStage + "/" + mountKey(i)
		if err := mountAt(mount, path); err != nil {
			return err
		}
		if points[i] == "/" {
			r.options.Root = &path
		} else {
			r.options.ExtMnt = append(r.options.ExtMnt, &rpc.ExtMountMap{Key: new(mountKey(i)), Val: &path})
		}
	}
	// A user namespace may mount a procfs only where one is in full view, which a container's is not.
	return errors.Join(unix.Mkdir(criuStage+"/proc", 0o755), unix.Mount("proc", criuStage+"/proc", "proc", inert, ""))
}

func (r *restore) cloneMountAt(point string) (int, error) {
	fd, err := r.keep(unix.Openat2(unix.AT_FDCWD, point, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}))
	var st unix.Statx_t
	if err == nil {
		err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &st)
	}
	if err != nil || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return -1, errors.Join(errors.New("the new sandbox has no mount there"), err)
	}
	return r.keep(unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH))
}

// endFirstGuest also makes the trees that the restored one knows.
func (r *restore) endFirstGuest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), teardownLimit)
	defer cancel()
	b := r.box
	if err := errors.Join(b.guest.kill(), b.guest.wait(ctx)); err != nil {
		return err
	}
	b.guest = nil
	b.session.Close()
	return asHostID(b.ids.root(), func() (err error) {
		for name := range r.manifest.Trees {
			err = errors.Join(err, b.group.MakeTree(name))
		}
		return err
	})
}

func (r *restore) run(ctx context.Context, program *criu.Installation) error {
	b := r.box
	// Room for the guest and for CRIU's buffers, which are the workload's only for now.
	limits, roomy := b.resources.Limits, b.resources.Limits
	roomy.MemoryBytes, roomy.PIDs, roomy.CPUs = roomy.MemoryBytes+64<<20, roomy.PIDs+256, max(roomy.CPUs, 1)
	if err := b.group.SetLimits(limits, roomy); err != nil {
		return err
	}
	_, _ = unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0) // a kernel may have no keyrings
	r.options.RstSibling = new(true)
	_, err := program.Run(ctx, criu.Call{
		Request: &rpc.CriuReq{Type: rpc.CriuReqType_RESTORE.Enum(), Opts: r.options},
		Inherit: r.inherit,
		Owner:   b.ids.root(),
		Hooks: map[string]func(int) error{
			criu.SetUpNamespaces: r.adoptGuest,
			criu.PostRestore:     r.placeProcesses,
		},
		Stop: func(*os.Process) { b.killRestoring() },
	})
	if err == nil {
		err = b.group.EndRestore()
	}
	overLimit := false
	if err == nil {
		err = b.group.SetLimits(roomy, limits)
		overLimit = errors.Is(err, unix.EBUSY) // on v2 there are kills instead
	}
	if overLimit || b.group.HasMemoryKills() {
		return api.Errorf(api.CodeLimitReached, "the snapshot's processes need more than %d MiB: raise memory_mb, or ask for files_only", limits.MemoryBytes>>20)
	}
	return err
}

// adoptGuest limits the guest before it has memory or children, and gives its network namespace what a blank's has.
func (r *restore) adoptGuest(pid int) (err error) {
	if r.box.guest, err = openProcess(pid); err != nil {
		return err
	}
	moved := make(chan error) // by a thread that is not in the sandbox's cgroup namespace
	go func() { moved <- r.box.group.BeginRestore(pid) }()
	if err := errors.Join(<-moved, unix.Setns(r.box.guest.fd, unix.CLONE_NEWNET)); err != nil {
		return err
	}
	socket, err := r.keep(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0))
	if err != nil {
		return err
	}
	lo, _ := unix.NewIfreq("lo") // the name fits
	lo.SetUint16(loopbackUp)
	err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo)
	for _, setting := range networkSettings(r.box.ids.root()) {
		err = errors.Join(err, os.WriteFile(criuStage+setting[0], []byte(setting[1]), 0))
	}
	if err == nil && r.manifest.Network { // its sockets may be bound to the device's address
		var device *os.File
		device, err = egress.OpenDevice()
		r.box.networked.Store(device.Close() == nil)
	}
	return err
}

func (r *restore) placeProcesses(guestPID int) error {
	group := r.box.group
	treeOf := map[int]string{}
	for name, pids := range r.manifest.Trees {
		for _, pid := range pids {
			treeOf[pid] = name
		}
	}
	pids, err := group.Restoring()
	for _, pid := range pids {
		if name, known := treeOf[innerPID(pid)]; known {
			err = errors.Join(err, group.MoveToTree(pid, name))
		}
	}
	if err = errors.Join(err, group.MoveToGuest(guestPID)); err != nil || !r.readOnlySystem {
		return err
	}
	done := make(chan error)
	inPrivateMounts(func(err error) {
		if err == nil {
			err = unix.Setns(r.box.guest.fd, unix.CLONE_NEWNS)
		}
		if err == nil {
			err = r.protectSystem(unix.AT_FDCWD, true)
		}
		done <- err
	})
	return <-done
}

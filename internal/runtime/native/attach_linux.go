package native

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

// attach turns a blank into a sandbox. This is the part of a create that the caller waits for.
func (b *Box) attach(spec Spec) error {
	prepared := b.resources
	b.resources = spec.Resources
	a := &attachment{box: b, parents: map[string]int{}}
	defer a.close()
	if err := b.runStage("attach_limits",
		step{"open the user namespace", a.openUserNamespace},
		step{"clone the shell", func() error { return a.cloneShell(spec.Shell) }},
		step{"adjust the limits", func() error { return b.group.SetLimits(prepared.Limits, spec.Limits) }},
		step{"resize the disk", func() error {
			if prepared.DiskBytes == spec.DiskBytes || b.diskID == nil {
				return nil
			}
			ctx, cancel := context.WithTimeout(context.Background(), teardownLimit)
			defer cancel()
			if err := b.removeDisk(ctx); err != nil {
				return err
			}
			return b.makeDisk()
		}},
		step{"set the class and the I/O limits", b.setStanding},
	); err != nil {
		return err
	}
	steps := []step{
		{"stage the disk", a.stageDisk},
		{"stage the layers", func() error { return a.stageStack(spec) }},
		{"mount the root", func() error { return a.mountOverlay(spec.KeepLinks) }},
		{"clone /usr", func() error { return a.cloneUsr(spec) }},
		{"mount the data sets", func() error { return a.mountDatasets(spec.Datasets) }},
		{"clear the stage", a.clearStage},
		{"enter the sandbox's mounts", func() error { return unix.Setns(b.guest.fd, unix.CLONE_NEWNS) }},
		{"size /dev/shm", func() error {
			if prepared.ShmBytes == spec.ShmBytes {
				return nil
			}
			return a.resizeShm(spec.ShmBytes)
		}},
		{"attach the shell", func() error { return a.attachShell(spec.Shell) }},
		{"attach the root", a.attachRoot},
		{"attach /usr", a.attachUsr},
	}
	if len(spec.Volumes) > 0 || spec.WithCLI {
		if err := b.runStage("attach_volumes",
			step{"clone the sandlot program", func() error { return a.cloneCLI(spec.WithCLI) }},
			step{"clone the volumes", func() error { return a.cloneVolumes(spec.Volumes) }},
		); err != nil {
			return err
		}
		steps = append(steps, step{"attach the volumes", a.attachHostMounts})
	}
	if spec.ReadOnlySystem {
		steps = append(steps, step{"protect the system", func() error { return a.protectSystem(a.root, false) }})
	}
	return b.rt.mounters.run(func() error { return b.runStage("attach_root", steps...) })
}

// attachment builds a root on a mounter's stage. Linux before 6.15 takes overlay layers only from
// mounts that are attached, but overlayfs keeps private copies, so the stage is cleared at once.
type attachment struct {
	box     *Box
	files   []int
	userNS  int
	layers  []string       // descriptor numbers, bottom first
	parents map[string]int // the staged directories of layers
	root    int
	shell   int
	usr     []usrMount

	hostMounts []hostMount
}

// keep closes a call's new descriptor with the attachment.
func (a *attachment) keep(fd int, err error) (int, error) {
	if err == nil {
		a.files = append(a.files, fd)
	}
	return fd, err
}

func (a *attachment) close() {
	for _, fd := range a.files {
		unix.Close(fd)
	}
}

// mapped adds the sandbox's ID mapping to a private mount's flags. Under gVisor the host's kernel sees no ID of the workload's, and there is none.
func (a *attachment) mapped(flags uint64) *unix.MountAttr {
	if a.box.gvisor || a.box.rt.rootless {
		return &unix.MountAttr{Attr_set: flags, Propagation: unix.MS_PRIVATE}
	}
	return &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP | flags, Propagation: unix.MS_PRIVATE, Userns_fd: uint64(a.userNS)}
}

// owner is the host ID that the sandbox's root has on those mounts.
func (a *attachment) owner() int {
	if a.box.gvisor {
		return 0
	}
	return a.box.rootID()
}

// stage attaches a mount with the sandbox's ID mapping, so that the disk holds the image's own IDs.
func (a *attachment) stage(mount, dir int, path string, flags uint64) error {
	if err := unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, a.mapped(flags)); errors.Is(err, unix.EINVAL) {
		return api.Errorf(api.CodeHostUnsupported, "its filesystem has no ID-mapped mounts, which ext4, XFS and btrfs have: %w", err)
	} else if err != nil {
		return err
	}
	return unix.MoveMount(mount, "", dir, path, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (a *attachment) openUserNamespace() (err error) {
	a.userNS, err = a.keep(unix.Open("/proc/"+strconv.Itoa(a.box.guest.pid)+"/ns/user", unix.O_RDONLY|unix.O_CLOEXEC, 0))
	return err
}

func (a *attachment) stageDisk() error {
	return a.stage(a.box.disk.Mount, unix.AT_FDCWD, a.box.rt.stageDir(), 0)
}

func (a *attachment) stageStack(spec Spec) error {
	for _, dir := range append(slices.Clip(spec.Layers), a.box.rt.PlatformLayer()) {
		if _, err := a.stageLayer(SavedLayer{Dir: dir}); err != nil {
			return err
		}
	}
	for i, saved := range spec.Saved {
		layer, err := a.stageLayer(saved)
		if err == nil && i == len(spec.Saved)-1 {
			err = a.inheritRoot(layer)
		}
		if err != nil {
			return err
		}
	}
	if !spec.WithCLI {
		return nil
	}
	_, err := a.stageLayer(SavedLayer{Dir: a.box.rt.cli.layer})
	return err
}

// stageLayer maps each directory of layers once. The mounts pile up on one spot: they need only be
// attached, as the layers are reached by descriptor.
func (a *attachment) stageLayer(l SavedLayer) (layer int, err error) {
	parent, name := filepath.Split(l.Dir)
	if parent == "/" { // the host's /usr, which may be a mount of its own
		parent, name = l.Dir, "."
	}
	mount, staged := a.parents[parent]
	switch {
	case l.Mount != nil:
		name, staged = l.Dir, false
		mount, err = a.keep(l.Mount())
	case !staged:
		mount, err = a.keep(unix.OpenTree(unix.AT_FDCWD, parent, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC))
		a.parents[parent] = mount
	}
	if err == nil && !staged {
		err = a.stage(mount, a.box.disk.Mount, "lower", unix.MOUNT_ATTR_RDONLY)
	}
	if err == nil {
		layer, err = a.keep(unix.Openat(mount, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0))
	}
	if err != nil {
		return -1, fmt.Errorf("%s: %w", l.Dir, err)
	}
	a.layers = append(a.layers, strconv.Itoa(layer))
	return layer, nil
}

// inheritRoot passes on a snapshot's owner and mode of /, which overlayfs takes from the writable layer.
func (a *attachment) inheritRoot(layer int) error {
	var st unix.Stat_t
	if err := unix.Fstat(layer, &st); err != nil {
		return err
	}
	disk := a.box.disk.Mount
	return errors.Join(unix.Fchownat(disk, "upper", int(st.Uid), int(st.Gid), 0), unix.Fchmodat(disk, "upper", st.Mode&0o7777, 0))
}

// mountOverlay names the layers by descriptor, which fits hundreds in one page of options and keeps
// the host's paths out of the sandbox's mountinfo.
func (a *attachment) mountOverlay(keepLinks bool) error {
	if err := unix.Chdir("/proc/thread-self/fd"); err != nil {
		return err
	}
	slices.Reverse(a.layers)
	disk := strconv.Itoa(a.box.disk.Mount)
	// Volatile makes fsync free: the disk does not outlive the host's uptime anyway.
	options := "lowerdir=" + strings.Join(a.layers, ":") + ",upperdir=" + disk + "/upper,workdir=" + disk + "/work,metacopy=off,xino=auto,volatile"
	switch {
	case a.box.rt.rootless: // the kernel gives it neither redirects nor an index
		options += ",userxattr,index=off"
	case keepLinks:
		options += ",redirect_dir=on,index=on"
	default:
		options += ",redirect_dir=on,index=off"
	}
	if len(options) >= unix.Getpagesize() {
		return api.Errorf(api.CodeInvalidImage, "%d layers are more than one root can hold", len(a.layers)-1)
	}
	err := asHostID(a.owner(), func() error { return unix.Mount("overlay", disk+"/root", "overlay", unix.MS_NODEV, options) })
	if err != nil {
		return err
	}
	if a.root, err = a.keep(unix.OpenTree(a.box.disk.Mount, "root", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)); err != nil {
		return err
	}
	// When it cannot write its work directory, overlayfs goes read-only and says nothing.
	var fs unix.Statfs_t
	if err := unix.Fstatfs(a.root, &fs); err != nil || fs.Flags&unix.ST_RDONLY != 0 {
		return errors.Join(errors.New("overlayfs could not use the writable layer"), err)
	}
	return nil
}

// asHostID runs work with this thread's filesystem IDs changed and its capabilities kept. Overlayfs
// acts as whoever mounted it, and the host's root has no ID on a mapped mount.
func asHostID(id int, work func() error) error {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(header, &sets[0]); err != nil {
		return err
	}
	become := func(id int) error {
		_, _, _ = unix.RawSyscall(unix.SYS_SETFSGID, uintptr(id), 0, 0) // these two report no errors
		_, _, _ = unix.RawSyscall(unix.SYS_SETFSUID, uintptr(id), 0, 0)
		if _, _, errno := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
			return fmt.Errorf("restore capabilities: %w", errno)
		}
		return nil
	}
	err := become(id)
	if err == nil {
		err = work()
	}
	return errors.Join(err, become(0))
}

func (a *attachment) clearStage() error { return unix.Unmount(a.box.rt.stageDir(), unix.MNT_DETACH) }

func (a *attachment) resizeShm(bytes int64) error {
	fs, err := a.keep(unix.Fspick(unix.AT_FDCWD, baseStage+"/dev", unix.FSPICK_CLOEXEC))
	if err != nil {
		return err
	}
	if err := unix.FsconfigSetString(fs, "size", strconv.FormatInt(bytes, 10)); err != nil {
		return err
	}
	return unix.FsconfigReconfigure(fs)
}

// attachRoot covers the base with the root. This thread's own root stays the base, so the staged
// mounts are still in its reach; the sandbox has no path to them.
func (a *attachment) attachRoot() error {
	online := baseOnline + "/" + strconv.Itoa(a.box.resources.VisibleCPUs())
	if err := unix.Mount(online, baseStage+"/sys"+onlineCPUsFile, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("list the CPUs: %w", err)
	}
	if err := unix.MoveMount(a.root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	for _, name := range [...]string{"proc", "dev", "sys"} {
		if err := unix.MoveMount(unix.AT_FDCWD, baseStage+"/"+name, a.root, name, 0); err != nil {
			return fmt.Errorf("move /%s: %w", name, err)
		}
	}
	return nil
}

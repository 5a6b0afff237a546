package native

import (
	"cmp"
	"os"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/spawn"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// hostname is the same everywhere, so that one shared layer can hold /etc/hosts and a command's
// output does not vary with its sandbox.
const hostname = "sandlot"

// setup is the script that makes a blank. It has two halves. A first process, as the host's root,
// gathers what only root can, and clones the second into new namespaces. That one builds the
// sandbox's kernel filesystems, gives up its powers and becomes the guest.
type setup struct {
	spawn.Script
	box *Box

	pid   int32  // the second process's, written by the kernel
	gate  uint32 // the node opens it once the ID maps are written
	alive uint32 // the kernel clears it when the second process calls execve or exits

	guest, dev, bootID uintptr
	views              []view
	devices            []view // the host's, where none can be made
}

// view is a mount of the host's that the sandbox sees.
type view struct {
	mount  uintptr
	target string
}

func newSetup(b *Box, cgroupNS, network int, filters [][]unix.SockFilter) *setup {
	s := &setup{box: b, alive: 1}
	s.DropFiles()
	s.openGuestFiles()
	s.openCgroupViews()
	s.makeDev()
	s.enterNamespaces(cgroupNS, network)

	s.becomeSandboxRoot()
	if !b.sharesNetwork {
		raiseLoopback(&s.Script)
	}
	s.mountDev()
	s.mountProc()
	s.mountSys()
	s.openChannel()
	s.confine(filters)
	s.execGuest()
	return s
}

// openGuestFiles fills the descriptors that package wire lists, in their order.
func (s *setup) openGuestFiles() {
	group := s.box.group
	s.OpenPath("/", unix.O_PATH)
	for range wire.TreesFD - 1 {
		s.Open("hold a descriptor's place", unix.SYS_DUP, 0)
	}
	// A mount of its own, so that ".." leads nowhere.
	if group.Plain() {
		s.OpenPath(os.DevNull, unix.O_RDONLY)
	} else {
		s.cloneMount(group.WorkDir(cgroup.PIDs), 0)
	}
	events, peak := group.MemoryFiles()
	s.OpenPath(events, unix.O_RDONLY)
	s.OpenPath(peak, unix.O_RDONLY)
	s.OpenPath(group.CPUUsageFile(), unix.O_RDONLY)
	for _, dir := range group.FlatDirs() {
		s.OpenPath(dir+"/tasks", unix.O_WRONLY)
	}
	s.guest = s.OpenPath(procFD(s.box.rt.guestFD), unix.O_PATH|unix.O_CLOEXEC)
}

func (s *setup) cloneMount(path string, flags uint64) uintptr {
	fd := s.Open("clone "+path, unix.SYS_OPEN_TREE, spawn.WorkingDir, s.String(path), unix.OPEN_TREE_CLONE)
	attr := &unix.MountAttr{Attr_set: flags, Propagation: unix.MS_PRIVATE}
	s.Call("restrict "+path, unix.SYS_MOUNT_SETATTR, fd, s.String(""), unix.AT_EMPTY_PATH, spawn.Pointer(&s.Script, attr), unsafe.Sizeof(*attr))
	return fd
}

func (s *setup) openCgroupViews() {
	const flags = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
	group := s.box.group
	if group.Plain() {
		return
	}
	if group.V2() {
		s.views = []view{{s.cloneMount(group.WorkDir(cgroup.PIDs), flags), ""}}
		return
	}
	for _, controller := range s.box.rt.controllers() {
		s.views = append(s.views, view{s.cloneMount(group.WorkDir(controller), flags), "/" + controller})
	}
	// A JVM heeds no limit unless it finds cpuset mounted too. One file will do, and shows no other cgroup.
	if dir := cmp.Or(group.OptionalDir(cgroup.CPUSet), s.box.rt.host.Own(cgroup.CPUSet)); dir != "" {
		s.views = append(s.views, view{s.cloneMount(dir+"/cpuset.effective_cpus", flags), cpusetView})
	}
}

var devices = []struct {
	name         string
	major, minor uint32
}{{"null", 1, 3}, {"zero", 1, 5}, {"full", 1, 7}, {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}}

// makeDev makes the tmpfs of /dev and /dev/shm: one for both, as each superblock on the host slows
// the removal of every memory cgroup. Its devices work because the host's root mounts it.
func (s *setup) makeDev() {
	root := s.box.rootID()
	fs := s.Open("open tmpfs", unix.SYS_FSOPEN, s.String("tmpfs"), 0)
	for _, option := range [][2]string{
		{"source", "tmpfs"}, {"mode", "755"}, {"uid", strconv.Itoa(root)}, {"gid", strconv.Itoa(root)},
		{"size", strconv.FormatInt(s.box.resources.ShmBytes, 10)}, {"nr_inodes", "65536"},
	} {
		s.Call("set tmpfs option "+option[0], unix.SYS_FSCONFIG, fs, unix.FSCONFIG_SET_STRING, s.String(option[0]), s.String(option[1]), 0)
	}
	s.Call("make /dev", unix.SYS_FSCONFIG, fs, unix.FSCONFIG_CMD_CREATE, 0, 0, 0)
	s.dev = s.Open("mount /dev", unix.SYS_FSMOUNT, fs, 0, unix.MOUNT_ATTR_NOSUID)
	s.Close(fs)
	s.Call("clear the umask", unix.SYS_UMASK, 0)
	for _, device := range devices {
		name := s.String(device.name)
		if s.box.rt.rootless {
			// Device 0:0 is the one that anybody may make, and listings then give the right type.
			s.Call("make /dev/"+device.name, unix.SYS_MKNODAT, s.dev, name, unix.S_IFCHR|0o666, 0)
			s.devices = append(s.devices, view{s.cloneMount("/dev/"+device.name, unix.MOUNT_ATTR_RDONLY), "/dev/" + device.name})
			continue
		}
		s.Call("make /dev/"+device.name, unix.SYS_MKNODAT, s.dev, name, unix.S_IFCHR|0o666, uintptr(unix.Mkdev(device.major, device.minor)))
		s.Call("chown /dev/"+device.name, unix.SYS_FCHOWNAT, s.dev, name, uintptr(root), uintptr(root), 0)
	}
}

func (s *setup) enterNamespaces(cgroupNS, network int) {
	s.WriteFile(oomScoreFile, strconv.Itoa(sandboxOOMScore))
	clone := &spawn.CloneArgs{
		Flags: unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS |
			unix.CLONE_VM | unix.CLONE_PARENT | unix.CLONE_PARENT_SETTID | unix.CLONE_CHILD_CLEARTID,
		ParentTID: uint64(spawn.Pointer(&s.Script, &s.pid)),
		ChildTID:  uint64(spawn.Pointer(&s.Script, &s.alive)),
	}
	if s.box.group.V2() {
		s.join(cgroupNS, unix.CLONE_NEWCGROUP)
	} else {
		if !s.box.group.Plain() {
			s.WriteFile(s.box.group.GuestDir()+"/tasks", "0")
		}
		clone.Flags |= unix.CLONE_NEWCGROUP
	}
	if s.box.sharesNetwork {
		s.join(network, unix.CLONE_NEWNET)
		clone.Flags &^= unix.CLONE_NEWNET
	}
	if len(s.box.cpus) > 0 { // the guest picks its commands' CPUs from its own
		set := affinityOf(s.box.cpus)
		s.Call("pin the guest", unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*set), spawn.Pointer(&s.Script, set))
	}
	s.join(s.box.rt.baseNS, unix.CLONE_NEWNS)
	// The kernel charges a namespace's queued signals, message queues and inotify watches to the user
	// who made it. Were that root, all sandboxes would share one quota with the host's daemons.
	s.Call("become the namespaces' owner", unix.SYS_SETRESUID, ^uintptr(0), uintptr(s.box.rootID()), ^uintptr(0))
	header, sets := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, new([2]unix.CapUserData)
	_ = unix.Capget(header, &sets[0]) // with none, the clone may be refused
	s.Call("keep root's capabilities", unix.SYS_CAPSET, spawn.Pointer(&s.Script, header), spawn.Pointer(&s.Script, sets))
	s.HandOn("make the namespaces", clone)
}

func (s *setup) join(namespace int, kind uintptr) {
	fd := s.OpenPath(procFD(namespace), unix.O_RDONLY)
	s.Call("enter a namespace", unix.SYS_SETNS, fd, kind)
	s.Close(fd)
}

const futexWait, futexWake = 0, 1

// lastID is the highest in a sandbox.
func lastID() int { return userns.Own().Count - 1 }

func (s *setup) becomeSandboxRoot() {
	// If the node dies before it opens the gate, the IDs stay unmapped and the next call fails.
	s.Try(unix.SYS_FUTEX, spawn.Pointer(&s.Script, &s.gate), futexWait, 0, spawn.Pointer(&s.Script, &unix.Timespec{Sec: 30}))
	if lastID() > 0 { // with one ID the kernel forbids it
		s.Call("drop the host's groups", unix.SYS_SETGROUPS, 0, 0)
	}
	// prlimit lets a process at any other whose real and effective IDs all equal its own. These two
	// differ, so the guest's limits are out of every workload's reach.
	s.Call("set the group", unix.SYS_SETRESGID, uintptr(lastID()), 0, 0)
	s.Call("set the user", unix.SYS_SETRESUID, 0, 0, 0)
	s.Call("leave the node's session", unix.SYS_SETSID)
	s.Try(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0) // a kernel may have no keyrings
	s.Call("set the host name", unix.SYS_SETHOSTNAME, s.String(hostname), uintptr(len(hostname)))
	s.Call("set the domain name", unix.SYS_SETDOMAINNAME, s.String("(none)"), uintptr(len("(none)")))
	// 1 is the one size at which a crash does not run the host's core handler.
	var core unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_CORE, &core) == nil && core.Max > 0 {
		s.Call("turn off core dumps", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_CORE, spawn.Pointer(&s.Script, &unix.Rlimit{Cur: 1, Max: core.Max}), 0)
	}
}

const loopbackUp = unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING

func raiseLoopback(s *spawn.Script) {
	type interfaceFlags struct {
		name  [unix.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}
	up := &interfaceFlags{name: [unix.IFNAMSIZ]byte{'l', 'o'}, flags: loopbackUp}
	socket := s.Open("open a socket", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM, 0)
	s.Call("bring up loopback", unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, spawn.Pointer(s, up))
	s.Close(socket)
}

// execGuest ends the script.
func (s *setup) execGuest() {
	version := wire.CgroupV1
	if s.box.group.V2() {
		version = wire.CgroupV2
	} else if s.box.group.Plain() {
		version = wire.NoCgroups
	}
	argv := []string{"sandlot-guest", version, strconv.Itoa(len(s.box.group.FlatDirs()))}
	if s.box.rt.rootless {
		argv = append(argv, strconv.Itoa(lastID()+1))
	}
	// Go's monitor thread would wake every 20 µs while there is work.
	s.Call("let timers be late", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(2*time.Millisecond))
	s.Call("run the guest", unix.SYS_EXECVEAT, s.guest, s.String(""), s.Strings(argv), s.Strings(wire.GuestEnv), unix.AT_EMPTY_PATH)
}

// openChannel also replaces the placeholders, which are the host's root directory.
func (s *setup) openChannel() {
	null := s.OpenPath(baseStage+"/dev/null", unix.O_RDWR)
	for fd := range uintptr(wire.GuestFD) {
		s.Call("open the standard files", unix.SYS_DUP3, null, fd, 0)
	}
	s.Close(null)
	s.Close(wire.GuestFD)
	s.Close(wire.NodeFD)
	s.Call("make the control channel", unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM, 0, spawn.Pointer(&s.Script, new([2]int32)))
	s.Expect()
	s.Expect()
}

// workloadCapabilities are Docker's defaults without CAP_NET_RAW.
const workloadCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE |
	1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_MKNOD | 1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP

var lastCapability = sync.OnceValue(func() int {
	last := 0
	for unix.Prctl(unix.PR_CAPBSET_READ, uintptr(last+1), 0, 0, 0) == nil {
		last++
	}
	return last
})

// confine leaves no_new_privs off, which sudo needs; the user namespace bounds what setuid can give.
func (s *setup) confine(filters [][]unix.SockFilter) {
	// At execve root gets the bounding set.
	for capability := range lastCapability() + 1 {
		if uint64(workloadCapabilities|1<<wire.GuestMark)&(1<<capability) == 0 {
			s.Call("drop a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, uintptr(capability))
		}
	}
	for _, filter := range filters {
		program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		s.Call("install the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, spawn.Pointer(&s.Script, program))
	}
}

// existing returns those of the names that this kernel has in /proc.
func existing(names ...string) func() []string {
	return sync.OnceValue(func() (found []string) {
		for _, name := range names {
			if _, err := os.Lstat("/proc/" + name); err == nil {
				found = append(found, name)
			}
		}
		return found
	})
}

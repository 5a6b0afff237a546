package native

import (
	"strconv"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// A blank's /dev, /proc and /sys wait under baseStage until there is a root to move them into.
// Paths are safe here: nothing of an image or a workload exists yet.

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

func (s *setup) mount(fstype, target string, flags uintptr, options string) {
	s.Call("mount "+target, unix.SYS_MOUNT, s.String(fstype), s.String(baseStage+target), s.String(fstype), flags, s.String(options))
}

func (s *setup) bind(source, target string) {
	s.Call("bind "+target, unix.SYS_MOUNT, s.String(source), s.String(baseStage+target), 0, unix.MS_BIND, 0)
}

func (s *setup) place(mount uintptr, target string) {
	s.Call("place "+target, unix.SYS_MOVE_MOUNT, mount, s.String(""), spawn.WorkingDir, s.String(baseStage+target), unix.MOVE_MOUNT_F_EMPTY_PATH)
	s.Close(mount)
}

func (s *setup) mountDev() {
	for name, mode := range map[string]uintptr{"pts": 0o755, "mqueue": 0o755, "shm": 0o1777} {
		s.Call("make /dev/"+name, unix.SYS_MKDIRAT, s.dev, s.String(name), mode)
	}
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		s.Call("link /dev/"+name, unix.SYS_SYMLINKAT, s.String(target), s.dev, s.String(name))
	}
	s.place(s.dev, "/dev")
	for _, device := range s.devices {
		s.place(device.mount, device.target)
	}
	const ttyGroup = 5
	// Terminals come from one pool for the whole host, so each sandbox gets a share.
	s.mount("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=256,gid="+strconv.Itoa(min(ttyGroup, lastID())))
	s.makeBootID()
	s.mount("mqueue", "/dev/mqueue", inert, "")
	s.bind(baseStage+"/dev/shm", "/dev/shm")
}

// A box has a boot ID of its own. Its file is in /dev, beneath a mount that hides it.
const bootIDPath, bootIDInDev = "/proc/sys/kernel/random/boot_id", "/mqueue/boot_id"

func (s *setup) makeBootID() {
	const file = baseStage + "/dev" + bootIDInDev
	s.Call("make the boot ID", unix.SYS_MKNODAT, spawn.WorkingDir, s.String(file), unix.S_IFREG|0o444, 0)
	s.WriteFile(file, uuid.NewString()+"\n")
	s.bootID = s.cloneMount(file, unix.MOUNT_ATTR_RDONLY)
}

var (
	maskedProcFiles = existing("kcore", "keys", "key-users", "kpagecgroup", "kpagecount", "kpageflags", "interrupts",
		"latency_stats", "sched_debug", "sysrq-trigger", "timer_list")
	maskedProcDirs = existing("acpi", "asound", "bus", "fs", "irq", "scsi")
)

// networkSettings let any user ping and listen on a low port, as under Docker. Root is the sandbox's, as the writer sees it.
func networkSettings(root int) [2][2]string {
	return [...][2]string{
		{"/proc/sys/net/ipv4/ping_group_range", strconv.Itoa(root) + " " + strconv.Itoa(root+lastID())},
		{"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
	}
}

func (s *setup) mountProc() {
	s.mount("proc", "/proc", inert, "")
	for _, setting := range networkSettings(0) {
		if !s.box.sharesNetwork {
			s.WriteFile(baseStage+setting[0], setting[1])
		}
	}
	s.bind(baseStage+"/proc/sys", "/proc/sys")
	readOnly := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	s.Call("make /proc/sys read-only", unix.SYS_MOUNT_SETATTR, spawn.WorkingDir, s.String(baseStage+"/proc/sys"), 0, spawn.Pointer(&s.Script, readOnly), unsafe.Sizeof(*readOnly))
	s.place(s.bootID, bootIDPath)
	for _, name := range maskedProcFiles() {
		s.bind(baseStage+"/dev/null", "/proc/"+name)
	}
	for _, name := range maskedProcDirs() {
		s.bind(baseEmpty, "/proc/"+name)
	}
}

func (s *setup) mountSys() {
	s.bind(baseSys, "/sys")
	for _, v := range s.views {
		s.place(v.mount, "/sys/fs/cgroup"+v.target)
	}
	if s.box.group.V2() {
		s.bind(baseAliases, "/sys/fs/cgroup/"+cgroup.NamespaceAlias)
	}
}

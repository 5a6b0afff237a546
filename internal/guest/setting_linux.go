package guest

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

const native = "native"

// setting is what differs between the runtimes.
type setting struct {
	runtime   string
	v2        bool
	trees     trees
	noCgroups bool
	// These are for where the guest has no cgroups of its own.
	awaitNode    func() (*os.File, error)
	maxProcesses uint64
	shell        string
}

// settle takes the guest's arguments. Elsewhere than under native, it does what that would have done.
// It comes before anything opens a file.
func settle(kind string, number int) (in setting, err error) {
	if kind == wire.CgroupV1 || kind == wire.CgroupV2 {
		in = setting{runtime: native, v2: kind == wire.CgroupV2}
		in.trees, err = openTrees(in.v2, number)
		return in, err
	}
	if kind == wire.NoCgroups {
		return setting{runtime: native, noCgroups: true, trees: markedByLocks()}, nil
	}
	in = setting{runtime: kind, maxProcesses: uint64(number)}
	door, _ := unix.FcntlInt(wire.GuestFD, unix.F_DUPFD_CLOEXEC, wire.FirstJoinFD) // only gVisor gives one
	for fd := wire.GuestFD; fd < wire.FirstJoinFD && err == nil; fd++ {
		err = openAs(fd, os.DevNull)
	}
	switch {
	case err != nil:
	case kind == wire.GVisor:
		err = in.settleInGVisor(door)
	case kind == wire.Docker:
		unix.Close(door)
		err = in.settleInDocker()
	default:
		err = errors.New("its runtime is unknown")
	}
	if err != nil {
		return in, err
	}
	// With two group IDs, its limits are out of every workload's reach.
	return in, errors.Join(syscall.Setresgid(api.MaxID, 0, 0), openAs(0, os.DevNull), openAs(1, os.DevNull))
}

// openAs puts a file at a descriptor.
func openAs(number int, path string) error {
	flags := unix.O_RDONLY
	if path == os.DevNull {
		flags = unix.O_RDWR
	}
	fd, err := unix.Open(path, flags, 0)
	if err != nil || fd == number {
		return err
	}
	defer unix.Close(fd)
	return unix.Dup3(fd, number, 0)
}

func (in *setting) settleInGVisor(door int) error {
	in.trees = &markedTrees{resource: unix.RLIMIT_RSS, label: "Max resident set"} // it has no limit on locks
	in.awaitNode = func() (*os.File, error) {
		control := make([]byte, unix.CmsgSpace(4))
		_, size, _, _, err := unix.Recvmsg(door, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		for errors.Is(err, unix.EINTR) {
			_, size, _, _, err = unix.Recvmsg(door, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		}
		messages, errParse := unix.ParseSocketControlMessage(control[:max(size, 0)])
		if len(messages) == 0 {
			return nil, errors.Join(errors.New("the node sent no channel"), err, errParse)
		}
		fds, err := unix.ParseUnixRights(&messages[0])
		if err == nil {
			err = unix.SetNonblock(fds[0], true)
		}
		if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fds[0]), "control channel"), nil
	}
	// runsc covers an empty /tmp with memory, which a snapshot would miss.
	var fs unix.Statfs_t
	if unix.Statfs("/tmp", &fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		_ = unix.Unmount("/tmp", 0) // else the image links it to /dev/shm
	}
	return nil
}

func (in *setting) settleInDocker() error {
	in.trees = markedByLocks()
	files := [...]string{"memory/memory.oom_control", "memory/memory.max_usage_in_bytes", "cpuacct/cpuacct.usage"}
	if in.v2 = unix.Access("/sys/fs/cgroup/cgroup.controllers", unix.F_OK) == nil; in.v2 {
		files = [...]string{"memory.events", "memory.peak", "cpu.stat"}
	}
	for i, file := range files {
		_ = openAs(wire.MemoryEventsFD+i, "/sys/fs/cgroup/"+file) // a waived limit has none
	}
	if err := in.keepShell(); err != nil {
		return err
	}
	startSpareThreads()
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	in.awaitNode = func() (*os.File, error) {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		for errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
			fd, _, err = unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		}
		return os.NewFile(uintptr(fd), "control channel"), err
	}
	// The name appears once it is ready. Any user may connect, as the node need not be root; its directory is the guard.
	const draft = wire.DockerBootDir + "/draft"
	return errors.Join(unix.Bind(listener, &unix.SockaddrUnix{Name: draft}), unix.Listen(listener, 4), unix.Chmod(draft, 0o666),
		unix.Rename(draft, wire.DockerBootDir+"/"+wire.DockerSocket))
}

// keepShell copies the image's shell to where the workload cannot replace it.
func (in *setting) keepShell() error {
	path := findShell()
	if path == "" {
		return nil
	}
	_, name := splitPath(path)
	kept := "/" + wire.DockerShellDir + "/" + name
	program, _, err := openRegular(unix.AT_FDCWD, path, 0)
	if err != nil {
		return err
	}
	defer unix.Close(program)
	in.shell = "/dev" + kept
	fd, err := unix.Open(wire.DockerBootDir+kept, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o555)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = copyBuffer(rawFile(fd), rawFile(program))
	return err
}

// startSpareThreads runs while there is room for them. Go keeps them, and would end if a fork storm left it none.
func startSpareThreads() {
	const others = 3 // the main one, the runtime's monitor, and its template for new ones
	var started sync.WaitGroup
	started.Add(wire.GuestThreads - others)
	for range wire.GuestThreads - others {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		}()
	}
	started.Wait()
}

// processLimit stands in for the pids controller. The kernel counts each user of each user namespace apart, and the guest as root.
func processLimit(most uint64, u *user) *unix.Rlimit {
	if stat := statOf(1); u.uid == 0 && len(stat) > statThreads {
		threads, _ := strconv.ParseUint(stat[statThreads], 10, 64)
		most += threads
	}
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil {
		most = min(most, own.Max)
	}
	return &unix.Rlimit{Cur: most, Max: most}
}

// confine adds to a command's script what parts it from a guest that shares its limits. The script has just closed the guest's files.
func (in *setting) confine(s *spawn.Script, files *childFiles, u *user) {
	switch in.runtime {
	case native:
		if in.noCgroups {
			s.Call("limit the processes", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, spawn.Pointer(s, processLimit(in.maxProcesses, u)), 0)
		}
	case wire.GVisor:
		most := in.maxProcesses + wire.GuestThreads
		s.Call("limit the processes", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, spawn.Pointer(s, &unix.Rlimit{Cur: most, Max: most}), 0)
		s.Call("drop the guest's right to unmount", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, unix.CAP_SYS_ADMIN)
	case wire.Docker:
		const standard, first = 3, "1000"
		free := uintptr(standard + slices.Index(append(slices.Clone(files[standard:]), 0), 0))
		s.Call("open the memory score", unix.SYS_OPENAT, spawn.WorkingDir, s.String("/proc/self/oom_score_adj"), unix.O_WRONLY)
		s.Call("come before the guest in a memory kill", unix.SYS_WRITE, free, s.String(first), uintptr(len(first)))
		s.Call("close", unix.SYS_CLOSE, free)
	}
}

package guest

import (
	"errors"
	"fmt"
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/spawn"
)

// The child's descriptors after the three standard ones.
const (
	startupFD = 3
	scriptFD  = 4
)

// process is a program, its tree, and the guest's ends of its pipes.
type process struct {
	child
	program               *program
	tree                  tree
	files                 childFiles
	stdin, stdout, stderr *os.File // stdin is nil for /dev/null, and stderr on a terminal
	onTerminal            bool
}

// childFiles are the descriptors that a child gets, by the number that it gets them under.
// A zero is /dev/null for a standard one, and else closed.
type childFiles [shellStatusFD + 1]int

func (files *childFiles) close() {
	for _, fd := range files {
		if fd != 0 {
			unix.Close(fd)
		}
	}
}

// pipe gives the child one end, and returns the other.
func (files *childFiles) pipe(number int, u *user) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make a pipe: %w", err)
	}
	ours, theirs := ends[0], ends[1]
	if number == 0 {
		ours, theirs = theirs, ours
	}
	files[number] = theirs
	_, err := unix.FcntlInt(uintptr(ours), unix.F_SETFL, unix.O_NONBLOCK)
	if err == nil && u.uid != 0 {
		err = unix.Fchown(ours, int(u.uid), int(u.gid)) // so that /dev/stdout opens
	}
	return os.NewFile(uintptr(ours), "pipe"), err
}

// text gives the child a file that holds text, unless that is empty.
func (files *childFiles) text(number int, text string) error {
	if text == "" {
		return nil
	}
	file, err := files.shared(number)
	if err == nil {
		err = refill(file, text)
	}
	closeAll(file)
	return err
}

// shared gives the child an empty file in memory, and returns it too.
func (files *childFiles) shared(number int) (*os.File, error) {
	fd, err := unix.MemfdCreate("script", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("hold a script: %w", err)
	}
	file := os.NewFile(uintptr(fd), "script")
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	files[number] = max(copied, 0)
	return file, err
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		file.Close() // a nil one only complains
	}
}

// newProcess has open make a program's files, and takes a tree for it, which the caller releases.
func (g *guest) newProcess(prog *program, open func(*process) error) (*process, error) {
	p := &process{program: prog, child: child{ended: make(chan struct{})}}
	err := open(p)
	if err == nil {
		p.tree, err = g.trees.acquire()
	}
	if err != nil {
		p.files.close()
		closeAll(p.stdin, p.stdout, p.stderr)
	}
	return p, err
}

func (p *process) openStandardFiles(req *wire.Exec) error {
	var errs [5]error
	errs[0] = p.files.text(startupFD, p.program.startup)
	errs[1] = p.files.text(scriptFD, p.program.script)
	if req.Rows > 0 {
		return errors.Join(errs[0], errs[1], p.openTerminal(req.Rows, req.Columns))
	}
	if req.Stdin != "" || req.KeepStdinOpen {
		p.stdin, errs[2] = p.files.pipe(0, p.program.user)
	}
	p.stdout, errs[3] = p.files.pipe(1, p.program.user)
	p.stderr, errs[4] = p.files.pipe(2, p.program.user)
	return errors.Join(errs[:]...)
}

// launch returns once the program runs, or says why it does not. Either way p.ended will close.
//
// Until its execve the child shares the guest's memory, and is part of the workload, which can stop
// it for good. So this holds no lock, and kill works meanwhile. The kernel spares a vfork child
// when memory runs out.
func (g *guest) launch(box *sandbox, p *process) error {
	defer p.files.close()
	s, opts := new(spawn.Script), spawn.Options{Cookie: g.cookie.Load(), OldClone: g.runtime != native}
	cgroup, err := g.trees.join(p.tree, s, &opts.Clone)
	if err != nil {
		close(p.ended)
		return fmt.Errorf("join the command's cgroup: %w", err)
	}
	defer unix.Close(cgroup)
	p.writeSetup(s, &g.setting, box.commandCPUs())
	chdir := s.Call("enter", unix.SYS_CHDIR, s.String(p.program.cwd))
	for _, filter := range box.filters {
		program := &unix.SockFprog{Len: uint16(len(filter) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.StringData(filter)))}
		s.Call("give up new privileges", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		s.Call("install a seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, spawn.Pointer(s, program))
	}
	execve := s.Call("run", unix.SYS_EXECVE, s.String(p.program.path), s.Strings(p.program.argv), s.Strings(p.program.env))
	if err := g.reaper.start(&p.child, s, opts); errors.Is(err, unix.EAGAIN) {
		return limitError(unix.EAGAIN)
	} else if err != nil {
		return err
	}
	switch failure := s.Failure(); {
	case failure == nil:
		return nil
	case failure.Step == execve:
		return p.program.execError(failure.Errno)
	case failure.Errno == unix.ENOMEM:
		return limitError(unix.ENOMEM)
	case failure.Step == chdir:
		return p.program.cwdError(failure.Errno)
	default:
		return failure
	}
}

// kill returns once the process and all in its tree are dead. It may run beside launch.
func (g *guest) kill(p *process) error {
	// By ID too, as the child may not have joined its tree. Once that is removed, it cannot.
	g.reaper.signal(&p.child, false, unix.SIGKILL)
	err := g.trees.kill(p.tree)
	for {
		select {
		case <-p.ended:
			g.reaper.reapAll()
			return err
		case <-time.After(10 * time.Millisecond):
			g.reaper.signal(&p.child, false, unix.SIGKILL)
		}
	}
}

func (p *process) writeSetup(s *spawn.Script, in *setting, cpus *unix.CPUSet) {
	u := p.program.user
	// Closed now, not at execve: a path through /proc/self/fd must find nothing of the guest's.
	for number, fd := range p.files {
		if fd != 0 {
			s.Call("pass a file", unix.SYS_DUP3, uintptr(fd), uintptr(number), 0)
		} else if number > 2 {
			s.Call("close a file of the guest's", unix.SYS_CLOSE, uintptr(number))
		}
	}
	s.Call("close the guest's files", unix.SYS_CLOSE_RANGE, uintptr(len(p.files)), math.MaxInt32, 0)
	in.confine(s, &p.files, u)
	s.Call("start a session", unix.SYS_SETSID)
	if p.onTerminal {
		s.Call("take the terminal", unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0)
	}
	s.Try(unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(*cpus), spawn.Pointer(s, cpus)) // the host's set may have shrunk
	s.ResetSignals()
	s.Try(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(50*time.Microsecond)) // gVisor has none
	s.Call("set the umask", unix.SYS_UMASK, 0o022)
	if idCount > 1 { // else the kernel forbids it
		s.Call("set groups", unix.SYS_SETGROUPS, uintptr(len(u.groups)), spawn.Pointer(s, &u.groups[0]))
	}
	s.Call("set the group", unix.SYS_SETRESGID, uintptr(u.gid), uintptr(u.gid), uintptr(u.gid))
	// The capability that the workload lacks keeps tracers off this child and so off the guest's
	// memory. It stays permitted until execve, and must not be regained there.
	s.Call("drop the guest's mark", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, wire.GuestMark)
	if u.uid != 0 {
		s.Call("keep capabilities", unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
		s.Call("set the user", unix.SYS_SETRESUID, uintptr(u.uid), uintptr(u.uid), uintptr(u.uid))
	}
	// A change of IDs resets this to the host's fs.suid_dumpable.
	s.Call("stay undumpable", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
}

package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// openTerminal gives the process a new terminal for its three standard files.
func (p *process) openTerminal(rows, columns int64) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	// Not /dev/ptmx, a link that the workload can replace.
	master, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENOSPC) {
		return api.Errorf(api.CodeLimitReached, "the sandbox has no terminal left")
	}
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	p.stdout, p.onTerminal = os.NewFile(uintptr(master), "terminal"), true
	input, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a terminal: %w", err)
	}
	p.stdin = os.NewFile(uintptr(input), "terminal")
	if err := errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), resize(p.stdout, rows, columns)); err != nil {
		return fmt.Errorf("set up a terminal: %w", err)
	}
	for number := range 3 {
		peer, err := openPeer(master, flags)
		if err != nil {
			return fmt.Errorf("open a terminal's other end: %w", err)
		}
		p.files[number] = peer
	}
	return unix.Fchown(p.files[0], int(p.program.user.uid), -1)
}

func openPeer(master int, flags uintptr) (int, error) {
	if peer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags); errno == 0 {
		return int(peer), nil
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN) // gVisor goes only by name
	if err != nil {
		return -1, err
	}
	return unix.Open("/dev/pts/"+strconv.Itoa(int(number)), int(flags), 0)
}

func resize(terminal *os.File, rows, columns int64) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(rows), Col: uint16(columns)})
	}), err)
}

func (t *commandTable) resize(req *wire.Resize) error {
	cmd, err := t.findRunning(req.ID)
	if err != nil {
		return err
	}
	if cmd.terminal == nil {
		return api.Errorf(api.CodeInvalidRequest, "command %q has no terminal", req.ID)
	}
	_ = resize(cmd.terminal, req.Rows, req.Columns) // fails only if the command has just closed it
	return nil
}

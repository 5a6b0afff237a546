package peer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// CRIUProgram returns the CRIU that a node would use.
func CRIUProgram() (string, error) {
	name := cmp.Or(os.Getenv("SANDLOT_CRIU"), "criu")
	return name, requirePrograms(name)
}

// DumpAndRestore times CRIU alone, on a program in no namespace that has printed its first line. Dir is not synced.
func DumpAndRestore(ctx context.Context, criu, dir string, argv []string) (dump, restore time.Duration, err error) {
	if dir, err = os.MkdirTemp(dir, "criu"); err != nil {
		return 0, 0, err
	}
	defer os.RemoveAll(dir)
	program := exec.Command(argv[0], argv[1:]...)
	program.SysProcAttr, program.Dir = &syscall.SysProcAttr{Setsid: true}, "/"
	stdout, err := program.StdoutPipe()
	if err == nil {
		err = program.Start()
	}
	if err != nil {
		return 0, 0, err
	}
	timed := func(args ...string) (time.Duration, error) {
		began := time.Now()
		_, err := output(ctx, criu, append(args, "--images-dir", dir)...)
		return time.Since(began), err
	}
	if _, err = bufio.NewReader(stdout).ReadString('\n'); err == nil {
		dump, err = timed("dump", "--leave-running", "--tree", strconv.Itoa(program.Process.Pid))
	}
	err = errors.Join(err, program.Process.Kill())
	if _ = program.Wait(); err != nil { // it was killed
		return 0, 0, err
	}
	if restore, err = timed("restore", "--restore-detached", "--restore-sibling"); err != nil {
		return 0, 0, err
	}
	// It has its old ID, and is our child again.
	err = syscall.Kill(program.Process.Pid, syscall.SIGKILL)
	_, errWait := syscall.Wait4(program.Process.Pid, nil, 0, nil)
	return dump, restore, errors.Join(err, errWait)
}

package tempcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/tether"
)

var errExited = errors.New("it has ended")

// process is a child that ends with this one. A nil one has ended.
type process struct {
	pid     *os.Process
	logFile string
	exited  chan struct{}
	exitErr error // read once exited is closed
}

// spawn passes on nothing of the environment but PATH, so no proxy and no credentials.
func spawn(cmd *exec.Cmd, logFile string, unshare uintptr) (*process, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "SANDLOT_CONFIG="+os.DevNull)
	cmd.Stdout, cmd.Stderr = log, log
	// In its own group it misses the terminal's Ctrl-C, and is stopped in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Unshareflags: unshare}
	exited, err := tether.Start(cmd, syscall.SIGTERM)
	if err != nil {
		return nil, err
	}
	p := &process{pid: cmd.Process, logFile: logFile, exited: make(chan struct{})}
	go func() {
		p.exitErr = <-exited
		close(p.exited)
	}()
	return p, nil
}

// awaitReady gives up as soon as the process ends.
func (p *process) awaitReady(ctx context.Context, name string, ready func(context.Context) error) error {
	return Await(ctx, name+" answers", func(ctx context.Context) error {
		select {
		case <-p.exited:
			return fmt.Errorf("start %s: %w", name, p.failure())
		default:
			return ready(ctx)
		}
	})
}

func (p *process) failure() error {
	const shown = 4 << 10
	log, _ := os.ReadFile(p.logFile)
	return fmt.Errorf("%w: %w\n%s", errExited, p.exitErr, log[max(0, len(log)-shown):])
}

func (p *process) kill() {
	if p != nil {
		_ = p.pid.Kill() // it may have ended
		<-p.exited
	}
}

// stop fails unless the process ends, or has ended, in order.
func (p *process) stop() error {
	if p == nil {
		return nil
	}
	_ = p.pid.Signal(syscall.SIGTERM) // it may have ended
	defer time.AfterFunc(waitLimit, p.kill).Stop()
	if <-p.exited; p.exitErr != nil {
		return p.failure()
	}
	return nil
}

package tempnode

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tether"
)

// server is one process of `sandlot serve`, or of a gateway.
type server struct {
	cmd     *exec.Cmd
	stdout  io.ReadCloser
	exited  chan struct{}
	exitErr error // read once exited is closed
	stderr  tail  // likewise
}

// tail keeps the end of a log.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 4 << 10
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-kept):]
	return len(p), nil
}

func startServer(cfg Config, address, key string) (*server, error) {
	cmd := exec.Command(cfg.Binary, "serve", "--json", "--no-pull", "--listen", address,
		"--data", cfg.DataDir, "--pool", strconv.Itoa(cfg.PoolSize))
	cmd.Env = append(os.Environ(), "SANDLOT_API_KEY="+key, "SANDLOT_WAIVE="+strings.Join(cfg.Waivers, ","), "SANDLOT_VOLUME_ROOTS=")
	cmd.Args, cmd.Env = append(cmd.Args, cfg.Flags...), append(cmd.Env, cfg.Env...)
	if cfg.VolumeRoot != "" {
		cmd.Args = append(cmd.Args, "--volume-root", cfg.VolumeRoot)
	}
	return spawn(cmd, cfg.Log)
}

func spawn(cmd *exec.Cmd, log io.Writer) (_ *server, err error) {
	cmd.Env = append(cmd.Env, "SANDLOT_CONFIG="+os.DevNull) // the machine's is for its own server
	s := &server{cmd: cmd, exited: make(chan struct{})}
	// In its own group it misses the terminal's Ctrl-C, and is still there to destroy its sandboxes.
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.cmd.Stderr, s.cmd.WaitDelay = &s.stderr, time.Second
	if log != nil {
		s.cmd.Stderr = io.MultiWriter(&s.stderr, log)
	}
	var exited <-chan error
	if s.stdout, err = s.cmd.StdoutPipe(); err == nil {
		exited, err = tether.Start(s.cmd, syscall.SIGTERM)
	}
	if err != nil {
		return nil, fmt.Errorf("start the node: %w", err)
	}
	go func() {
		s.exitErr = <-exited
		close(s.exited)
	}()
	return s, nil
}

// awaitURL returns once the server answers. On an error it has been ended.
func (s *server) awaitURL(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	url, err := readURL(ctx, s.stdout)
	if err == nil {
		return url, nil
	}
	if exitErr := s.terminate(); exitErr != nil && ctx.Err() == nil {
		return "", exitErr // the server's own account is the one that helps
	}
	return "", fmt.Errorf("start the node: %w", err)
}

func readURL(ctx context.Context, stdout io.ReadCloser) (string, error) {
	defer context.AfterFunc(ctx, func() { stdout.Close() })()
	var started struct{ URL string }
	line, err := bufio.NewReader(stdout).ReadBytes('\n')
	if err != nil {
		return "", errors.Join(ctx.Err(), err)
	}
	err = json.Unmarshal(line, &started)
	return started.URL, err
}

func (s *server) kill() error {
	err := s.cmd.Process.Kill()
	<-s.exited
	if status, _ := s.cmd.ProcessState.Sys().(syscall.WaitStatus); err != nil || status.Signal() != syscall.SIGKILL {
		return errors.Join(errors.New("the node had ended before it was killed"), s.failure())
	}
	return nil
}

// terminate ends the server, and returns why it failed if it did.
func (s *server) terminate() error {
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
	kill := time.AfterFunc(exitLimit, func() { _ = s.cmd.Process.Kill() })
	defer kill.Stop()
	<-s.exited
	return s.failure()
}

// failure explains the exit of a server that has ended.
func (s *server) failure() error {
	if s.exitErr == nil {
		return nil
	}
	log := bytes.TrimSpace(s.stderr)
	var typed api.Error
	if json.Unmarshal(log[bytes.LastIndexByte(log, '\n')+1:], &typed) == nil && typed.Code != "" {
		return &typed
	}
	return fmt.Errorf("the node failed: %w\n%s", s.exitErr, log)
}

package cli_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// hangLimit only stops a hang; it is no speed target.
const hangLimit = 2 * time.Minute

// user runs the real binary on a data directory of its own.
type user struct {
	t      *testing.T
	binary string
	data   string
	env    []string
}

func newUser(t *testing.T) *user {
	testenv.Root(t)
	run := t.TempDir()
	// Too long for a socket's address, and awkward in a URL.
	data := filepath.Join(t.TempDir(), strings.Repeat("long", 30), "a #1%")
	u := &user{t: t, binary: testenv.Binary(t, "sandlot"), data: data}
	u.env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SANDLOT_") })
	u.env = append(u.env, "SANDLOT_CONFIG="+os.DevNull, "SANDLOT_DATA="+data, "SANDLOT_RUN_DIR="+run, "SANDLOT_NO_PULL=1", "SANDLOT_DEFAULT_REGISTRY=localhost")
	t.Cleanup(func() {
		if ids := strings.Fields(u.ok("ls", "-q")); len(ids) > 0 {
			u.ok(append([]string{"rm"}, ids...)...)
		}
	})
	return u
}

func (u *user) with(env ...string) *user {
	changed := *u
	changed.env = slices.Concat(u.env, env)
	return &changed
}

func (u *user) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, u.binary, args...)
	cmd.Env, cmd.WaitDelay = u.env, time.Second
	return cmd
}

type ending struct {
	status         int
	stdout, stderr string
}

func (u *user) run(stdin io.Reader, args ...string) ending {
	u.t.Helper()
	var stdout, stderr strings.Builder
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	return ending{u.status(cmd.Run()), stdout.String(), stderr.String()}
}

func (u *user) status(err error) int {
	u.t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	if err != nil {
		u.t.Error(err)
	}
	return 0
}

// ok returns the trimmed output of a command that must succeed and print no warning.
func (u *user) ok(args ...string) string {
	u.t.Helper()
	got := u.run(nil, args...)
	if got.status != 0 || got.stderr != "" {
		u.t.Errorf("sandlot %q: %+v", args, got)
	}
	return strings.TrimSpace(got.stdout)
}

// script runs shell text in which $sandlot is the binary.
func (u *user) script(text string) string {
	u.t.Helper()
	cmd := u.with("sandlot="+u.binary).command("-ec", text)
	cmd.Path, cmd.Dir = "/bin/sh", u.t.TempDir()
	out, err := cmd.CombinedOutput()
	if err != nil {
		u.t.Errorf("%s: %v\n%s", text, err, out)
	}
	return string(out)
}

// process is a command that is still running, with pipes of ours on stdin and stdout.
type process struct {
	*exec.Cmd
	user          *user
	stdin, stdout *os.File
	lines         *bufio.Reader
	stderr        strings.Builder
}

func (u *user) start(args ...string) *process {
	u.t.Helper()
	p := &process{Cmd: u.command(args...), user: u}
	theirIn, ourIn, err := os.Pipe()
	check(u.t, err)
	ourOut, theirOut, err := os.Pipe()
	check(u.t, err)
	p.Stdin, p.Stdout, p.Stderr = theirIn, theirOut, &p.stderr
	p.stdin, p.stdout, p.lines = ourIn, ourOut, bufio.NewReader(ourOut)
	check(u.t, errors.Join(p.Start(), theirIn.Close(), theirOut.Close()))
	u.t.Cleanup(func() {
		_ = p.Process.Kill() // it has usually ended
		_ = p.Wait()
		ourIn.Close()
		ourOut.Close()
	})
	return p
}

func (p *process) line() string {
	p.user.t.Helper()
	line, err := p.lines.ReadString('\n')
	if err != nil {
		p.user.t.Fatalf("%q: %v; %v: %s", p.Args, err, p.Wait(), p.stderr.String())
	}
	return strings.TrimSpace(line)
}

func (p *process) wantStatus(want int) {
	p.user.t.Helper()
	if got := p.user.status(p.Wait()); got != want {
		p.user.t.Errorf("%q: status %d, want %d: %s", p.Args, got, want, p.stderr.String())
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

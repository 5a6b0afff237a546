package cli_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

func TestRunPassesOnStreamsAndStatus(t *testing.T) {
	u := newUser(t).with("FROM_OUTSIDE=b")
	input := strings.Repeat("\xff\x00é\n", 500_000)
	got := u.run(strings.NewReader(input), "run", "-e", "A=a,a", "-e", "FROM_OUTSIDE", "--", "sh", "-c", "cat; echo $A $FROM_OUTSIDE >&2; exit 7")
	if got != (ending{7, input, "a,a b\n"}) {
		t.Errorf("status %d, %d bytes of stdout, stderr %q", got.status, len(got.stdout), got.stderr)
	}
	equal(t, "flags after the program", u.ok("run", "echo", "--json", "-c"), "--json -c")
	equal(t, "-n", u.run(strings.NewReader("unread"), "run", "-n", "cat"), ending{})

	got = u.run(strings.NewReader("in"), "run", "--json", "-c", "cat; exit 3")
	result := parse[api.ExecResult](t, got.stdout)
	equal(t, "--json", fmt.Sprintln(got.status, result.Outcome, result.ExitCode, result.Stdout), "3 exited 3 in\n")
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestExitStatusesAndTheirExplanations(t *testing.T) {
	u := newUser(t)
	for _, c := range []struct {
		args    []string
		status  int
		mention string
	}{
		{[]string{"run", "-c", "kill -TERM $$"}, 143, ""},
		{[]string{"run", "--timeout", "100ms", "sleep", "900"}, 124, "timed out after 100ms"},
		{[]string{"run", "--memory-mb", "32", "tail", "/dev/zero"}, 137, "out of memory"},
		{[]string{"run", "no-such-program"}, 127, "no-such-program"},
		{[]string{"run", "/etc/passwd"}, 126, "/etc/passwd"},
		{[]string{"run", "--image", "missing", "true"}, 125, "missing"},
		{[]string{"run", "--cpus", "-1", "true"}, 125, "cpus"},
		{[]string{"run", "--timeout", "soon", "true"}, 125, "duration"},
		{[]string{"run"}, 125, "program"},
		{[]string{"exec", "nosuchsandbox", "true"}, 125, "nosuchsandbox"},
		{[]string{"exec", "--json", "nosuchsandbox", "true"}, 125, `"code":"sandbox_not_found"`},
		{[]string{"ttl", "nosuchsandbox", "1h"}, 1, "nosuchsandbox"},
		{[]string{"cp", "a", "b"}, 1, "ID:PATH"},
		{[]string{"image", "pul"}, 1, "pul"},
		{[]string{"lss"}, 1, "unknown command"},
		{[]string{"help", "lss"}, 1, `unknown command "lss"`},
		{[]string{"completion", "tcsh"}, 1, `unexpected argument "tcsh"`},
	} {
		if got := u.run(nil, c.args...); got.status != c.status || got.stdout != "" || !strings.Contains(got.stderr, c.mention) {
			t.Errorf("%q: got %+v, want status %d and %q", c.args, got, c.status, c.mention)
		}
	}
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestRunEndsThoughStdinStaysOpen(t *testing.T) {
	p := newUser(t).start("run", "head", "-n1")
	fmt.Fprintln(p.stdin, "hello")
	equal(t, "output", p.line(), "hello")
	p.wantStatus(0)
}

func TestRunAlwaysDestroysItsSandbox(t *testing.T) {
	u := newUser(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		// With yes, sandlot is soon stuck on a pipe that nobody reads.
		for _, text := range []string{"echo y; sleep 900", "yes"} {
			p := u.start("run", "-c", text)
			p.line()
			equal(t, "sandboxes meanwhile", len(strings.Fields(u.ok("ls", "-q"))), 1)
			check(t, p.Process.Signal(sig))
			p.wantStatus(128 + int(sig))
			equal(t, "sandboxes left", u.ok("ls", "-q"), "")
		}
	}
	p := u.start("run", "yes")
	p.line()
	p.stdout.Close()
	p.wantStatus(128 + int(syscall.SIGPIPE))
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestInterruptedExecKillsTheCommand(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	p := u.start("exec", id, "-c", "setsid sleep 901 & echo up; sleep 902")
	p.line()
	check(t, p.Process.Signal(os.Interrupt))
	p.wantStatus(130)
	equal(t, "sleeps left", u.ok("exec", id, "-c", "grep -lsx sleep /proc/*/comm; true"), "")
}

// openTerminal returns the two ends of a new terminal.
func openTerminal(t *testing.T) (keyboard, device *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { keyboard.Close() })
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	device, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { device.Close() })
	return keyboard, device
}

func TestRunReadsATerminal(t *testing.T) {
	u := newUser(t)
	keyboard, device := openTerminal(t)
	cmd := u.command("run", "cat")
	cmd.Stdin, cmd.SysProcAttr = device, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	_, err := io.WriteString(keyboard, "typed\n\x04")
	check(t, err)
	out, err := cmd.Output()
	check(t, err)
	equal(t, "output", string(out), "typed\n")
}

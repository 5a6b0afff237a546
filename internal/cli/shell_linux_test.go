package cli_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// onScreen is a command on a real terminal.
type onScreen struct {
	*exec.Cmd
	user             *user
	keyboard, device *os.File
	modes            unix.Termios // before the command

	mu     sync.Mutex
	screen strings.Builder
}

func (u *user) onTerminal(args ...string) *onScreen {
	c := &onScreen{Cmd: u.command(args...), user: u}
	c.keyboard, c.device = openTerminal(u.t)
	c.resize(30, 100)
	c.modes = c.currentModes()
	c.Stdin, c.Stdout, c.Stderr = c.device, c.device, c.device
	c.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(u.t, c.Start())
	go func() { _, _ = io.Copy(c, c.keyboard) }() // a terminal ends with an error
	u.t.Cleanup(func() {
		_ = c.Process.Kill() // it has usually ended
		_ = c.Wait()
		if u.t.Failed() {
			u.t.Logf("the screen: %q", c.text())
		}
	})
	testenv.Eventually(u.t, "the terminal is raw", func() bool { return c.currentModes() != c.modes })
	return c
}

func (c *onScreen) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.screen.Write(p)
}

func (c *onScreen) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.screen.String()
}

func (c *onScreen) currentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(c.device.Fd()), unix.TCGETS)
	check(c.user.t, err)
	return *modes
}

func (c *onScreen) resize(rows, columns uint16) {
	check(c.user.t, unix.IoctlSetWinsize(int(c.device.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

// press types keys, and waits until the screen shows want.
func (c *onScreen) press(keys, want string) {
	c.user.t.Helper()
	_, err := io.WriteString(c.keyboard, keys)
	check(c.user.t, err)
	testenv.Eventually(c.user.t, "the screen shows "+want, func() bool { return strings.Contains(c.text(), want) })
}

func (c *onScreen) wantEnd(status int) {
	c.user.t.Helper()
	equal(c.user.t, "status", c.user.status(c.Wait()), status)
	equal(c.user.t, "the terminal's modes", c.currentModes(), c.modes)
}

func TestShellIsARealTerminal(t *testing.T) {
	u := newUser(t).with("TERM=vt220")
	c := u.onTerminal("shell")
	c.press("echo $TERM $(stty size) ${BASH_VERSION:+bash}\r", "vt220 30 100 bash")
	c.resize(41, 123)
	c.press("until [ \"$(stty size)\" = '41 123' ]; do sleep 0.05; done; echo resized-$?\r", "resized-0")
	c.press("sh -c 'echo asleep-$?; exec sleep 900'\r", "asleep-0")
	c.press("\x03", "^C")
	c.press("echo woken-$?\r", "woken-130")
	c.press("exit 7\r", "")
	c.wantEnd(7)
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestShellHangsUpWhenItIsStopped(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	u.ok("exec", id, "-c", "rm -f /bin/bash /usr/bin/bash")
	c := u.onTerminal("shell", id, "--cwd", "/tmp")
	c.press("echo $0 in $PWD\r", "sh in /tmp")
	check(t, c.Process.Signal(syscall.SIGTERM))
	c.wantEnd(128 + int(syscall.SIGTERM))
	testenv.Eventually(t, "the shell has ended", func() bool { return !strings.Contains(u.ok("process", "ls", id), "running") })

	for _, args := range [][]string{{"shell"}, {"shell", id, "--close", "x", "--cpus", "1"}, {"shell", "--close", "x"}} {
		if got := u.run(nil, args...); got.status != 125 || !strings.Contains(got.stderr, "--help") {
			t.Errorf("%q: %+v", args, got)
		}
	}
}

func TestShellOutlastsTheServer(t *testing.T) {
	u := newUser(t).with("SANDLOT_API_KEY=given")
	server, started := u.serve()
	c := u.with("SANDLOT_URL=" + started["url"]).onTerminal("shell")
	c.press("x=kept; echo before-$?\r", "before-0")
	check(t, server.Process.Kill())
	server.wantStatus(-1)

	server = u.start("serve", "--listen", strings.TrimPrefix(started["url"], "http://"), "--pool", "0")
	server.line()
	c.press("echo after-$x\r", "after-kept")
	equal(t, "times shown", strings.Count(c.text(), "before-0"), 1)
	c.press("exit\r", "")
	c.wantEnd(0)
	server.stop()
}

func TestAttachToATerminalDetaches(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	name := u.ok("process", "start", id, "--terminal", "sh")
	c := u.onTerminal("process", "attach", id, name, "--stdin")
	c.press("echo here-$?\r", "here-0")
	c.press("\x1d", "detached")
	c.wantEnd(0)
	if table := u.ok("process", "ls", id); !strings.Contains(table, "running") {
		t.Errorf("the table is\n%s", table)
	}
}

func TestPersistentShell(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	u.ok("exec", id, "--shell", "main", "-c", "cd /tmp; x=kept")
	equal(t, "state", u.ok("exec", id, "--shell", "main", "-c", "echo $PWD $x"), "/tmp kept")
	equal(t, "stdin", u.run(strings.NewReader("piped"), "exec", id, "--shell", "main", "-c", "cat"), ending{0, "piped", ""})
	u.ok("shell", id, "--close", "main")
	if got := u.run(nil, "exec", id, "--shell", "main", "-c", "echo $x; exit 3"); got.status != 3 || got.stdout != "\n" || !strings.Contains(got.stderr, "main ended") {
		t.Errorf("after the close: %+v", got)
	}
}

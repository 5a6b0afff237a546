package runtimetest

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

var processChecks = []check{
	{"BackgroundChildrenLiveOn", func(t *trial) {
		b := t.sandbox()
		b.want("sleep 900 & echo up", "up")
		// It writes far more than a pipe holds, after its command has ended.
		b.want("(while [ ! -e /tmp/go ]; do sleep 0.02; done; head -c 1M /dev/zero && head -c 1M /dev/zero >&2 && touch /tmp/wrote) & echo up", "up")
		b.want("touch /tmp/go; until [ -e /tmp/wrote ]; do sleep 0.02; done; pgrep -cfx 'sleep 900'", "1")
	}},
	{"ATimeoutKillsOnlyItsOwnTree", func(t *trial) {
		b := t.sandbox()
		b.sh("setsid sleep 900 & until pgrep -fx 'sleep 900'; do :; done")
		// A slow machine may need more time to get as far as the sleeps.
		for timeout := 0.5; ; timeout *= 2 {
			result := b.exec(api.ExecRequest{Command: "setsid sleep 901 & (sleep 903 &); echo begun; sleep 902", TimeoutSeconds: timeout})
			if result.Outcome != api.OutcomeTimedOut {
				t.Fatalf("got %+v", result)
			}
			b.wantOf(api.ExecRequest{Argv: []string{"ps", "-o", "args=", "-C", "sleep"}}, "sleep 900")
			if result.Stdout == "begun\n" {
				return
			}
		}
	}},
	{"AStoppedCommandStillTimesOut", func(t *trial) {
		b := t.sandbox()
		for _, argv := range [][]string{
			{"sh", "-c", "kill -STOP $$"},
			{"sh", "-c", "trap '' TERM INT; while :; do :; done"},
			{"python3", "-c", "import ctypes, os; ctypes.CDLL(None).ptrace(0, 0, 0, 0); os.execvp('sleep', ['sleep', '900'])"},
		} {
			if result := b.exec(api.ExecRequest{Argv: argv, TimeoutSeconds: 0.3}); result.Outcome != api.OutcomeTimedOut {
				t.Errorf("%q: got %+v", argv, result)
			}
		}
	}},
	{"AWorkloadThatStopsEverythingCannotWedgeTheGuest", func(t *trial) {
		b := t.create(api.CreateRequest{CPUs: float64(min(2, runtime.NumCPU()))})
		b.sh("(until [ -e /tmp/go ]; do :; done; while :; do kill -STOP -1; done) >/dev/null 2>&1 &")
		t.ok(t.svc.WriteFile(t.Context(), b.id, "/tmp/go", strings.NewReader(""), api.FileOptions{}))
		// Most of these are stopped on their way to execve.
		for range 10 {
			if result := b.exec(api.ExecRequest{Argv: []string{"sleep", "900"}, TimeoutSeconds: 0.05}); result.Outcome != api.OutcomeTimedOut {
				t.Fatalf("got %+v", result)
			}
		}
	}},
	{"AFloodKeepsItsEndsAndItsCount", func(t *trial) {
		size := int64(1_000_000_000)
		info, err := t.svc.Info(t.Context())
		if t.ok(err); testing.Short() || info.Runtimes[0] == api.RuntimeGVisor { // whose pipes are slow
			size /= 50
		}
		result := t.sandbox().exec(api.ExecRequest{Command: fmt.Sprintf("printf head; head -c %d /dev/zero; printf tail; exit 3", size), MaxOutputBytes: 4096})
		if want := "head" + strings.Repeat("\x00", 4088) + "tail"; result.Stdout != want || !result.Truncated || result.StdoutBytes != size+8 || result.ExitCode != 3 {
			t.Errorf("got %d bytes of %d, cut %v, status %d", len(result.Stdout), result.StdoutBytes, result.Truncated, result.ExitCode)
		}
	}},
	{"AFloodStarvesNoOtherCommand", func(t *trial) {
		b := t.sandbox()
		b.sh("(until [ -e /tmp/go ]; do sleep 0.02; done; exec yes) &")
		b.sh("touch /tmp/go")
		testenv.Eventually(t, "yes runs", func() bool { return b.exec(api.ExecRequest{Argv: []string{"pgrep", "-x", "yes"}}).OK() })
		if result := b.exec(api.ExecRequest{Argv: []string{"yes"}, TimeoutSeconds: 0.3}); result.Outcome != api.OutcomeTimedOut {
			t.Errorf("got %s", result.Outcome)
		}
	}},
	{"AHugeHeredocRunsIntact", func(t *trial) {
		body := strings.Repeat("a $line `with` \\ 'all' \"kinds\" é\n", 1<<20/32)
		b := t.sandbox()
		for _, rc := range []string{"", "export FROM_RC=1"} {
			b.sh("echo '" + rc + "' > ~/.bashrc")
			b.want("cat > /tmp/doc <<'END'\n"+body+"END\nsha256sum < /tmp/doc; ls /proc/self/fd | xargs", fmt.Sprintf("%x  -\n0 1 2 3", sha256.Sum256([]byte(body))))
		}
	}},
	{"ShellTextReadsBashrcAndKeepsPath", func(t *trial) {
		b := t.create(api.CreateRequest{Env: map[string]string{"PATH": "/opt/a:/usr/bin:/bin"}, Cwd: "/srv/w"})
		b.sh(`mkdir -p /opt/a /opt/b; cp /bin/true /opt/a/tool-a; cp /bin/true /opt/b/tool-b
			echo 'PATH=/usr/bin' > /etc/profile
			cat > ~/.bashrc <<'END'
case $- in *i*) ;; *) return;; esac
[ -z "$PS1" ] && return
echo noise; echo noise >&2; read stolen; cd /; set -eu
export PATH=/opt/b:$PATH
activate() { echo activated; }
return
END`)
		result := b.exec(api.ExecRequest{Command: `command -v tool-a tool-b; activate; pwd; cat; false; echo "$unset${BASH_ENV-}${PS1-}$-"`, Stdin: "input\n"})
		if want := "/opt/a/tool-a\n/opt/b/tool-b\nactivated\n/srv/w\ninput\nhBc\n"; result.Stdout != want || result.Stderr != "" {
			t.Errorf("got %q and %q", result.Stdout, result.Stderr)
		}
		_, err := t.svc.Exec(t.Context(), b.id, api.ExecRequest{Argv: []string{"tool-b"}})
		t.wantError(err, api.CodeCommandNotFound, api.BlameClient)
	}},
	{"BashrcCannotTakeACommandsPlace", func(t *trial) {
		b := t.sandbox()
		for rc, want := range map[string]string{
			"exit 0": "ran 1", "exec bash": "ran 1", "set -eo pipefail; false": "ran 1", "sleep 900 &": "ran 1", "trap 'exit 0' EXIT": "ran 1",
			`[ "a$$-b" = "a$$""-b" ] || builtin exit`: "ran 1", "builtin exit 0": " 125",
		} {
			t.ok(t.svc.WriteFile(t.Context(), b.id, "/root/.bashrc", strings.NewReader(rc), api.FileOptions{}))
			if result := b.exec(api.ExecRequest{Command: "wait; false | true && printf ran; exit 1"}); fmt.Sprint(result.Stdout, " ", result.ExitCode) != want {
				t.Errorf("%s: got %+v", rc, result)
			}
		}
	}},
	{"ShellTextMayStartWithADash", func(t *trial) {
		t.sandbox().want("-x 2>/dev/null || echo $?", "127")
	}},
	{"ADeletedWorkingDirectoryIsTheWorkloadsFault", func(t *trial) {
		b := t.create(api.CreateRequest{Cwd: "/work"})
		b.sh("rmdir /work")
		_, err := t.svc.Exec(t.Context(), b.id, api.ExecRequest{Command: "true"})
		t.wantError(err, api.CodePathNotFound, api.BlameWorkload)
		b.wantOf(api.ExecRequest{Command: "pwd", Cwd: "/"}, "/")
	}},
	{"DevTTYIsTheTerminal", func(t *trial) {
		t.sandbox().wantPython(`
import os, pty
pid, terminal = pty.fork()
if pid == 0: os.execvp("sh", ["sh", "-c", "echo here > /dev/tty"])
print(os.read(terminal, 100).decode().strip())`, "here")
	}},
	{"ThreadsLocksAndTerminalsWork", func(t *trial) {
		b := t.sandbox()
		for _, user := range []string{"root", "user"} {
			b.wantOf(api.ExecRequest{User: user, Argv: []string{"python3", "-c", `
import multiprocessing, os, pty, threading
thread = threading.Thread(target=print, args=["thread"], kwargs={"flush": True}); thread.start(); thread.join()
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]), flush=True)
pid, terminal = pty.fork()
if pid == 0: os.execvp("sh", ["sh", "-c", "tty"])
print(os.read(terminal, 100).decode()[:9], file=open("/dev/stdout", "w"))`}}, "thread\n[1, 2]\n/dev/pts/")
		}
	}},
}

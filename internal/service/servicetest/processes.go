package servicetest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func (t *trial) background(id string, req api.ProcessRequest) string {
	t.Helper()
	process, err := t.svc.StartProcess(t.ctx, id, req)
	t.ok(err)
	return process.ExecID
}

func (t *trial) feed(id, execID, text string, keepOpen bool) {
	t.Helper()
	t.ok(t.svc.WriteStdin(t.ctx, id, execID, strings.NewReader(text), keepOpen))
}

var errSeen = errors.New("seen enough")

// follow returns a process's output from offset until it holds until, or to its end if that is empty.
func (t *trial) follow(id, execID string, offset int64, until string) (output string, next int64, result *api.ExecResult) {
	t.Helper()
	var all strings.Builder
	result, err := t.svc.Attach(t.ctx, id, execID, offset, func(event api.ExecEvent) error {
		all.WriteString(event.Data)
		if next = event.Offset; until != "" && strings.Contains(all.String(), until) {
			return errSeen
		}
		return nil
	})
	if until == "" {
		t.ok(err)
	} else if !errors.Is(err, errSeen) {
		t.Fatalf("got %q and %v, want %q", all.String(), err, until)
	}
	return all.String(), next, result
}

var processChecks = []check{
	{"StartListFeedAndAttach", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Command: "echo $$; cat >&2; exit 3", KeepStdinOpen: true, ExecID: "talker"})
		pid, offset, _ := t.follow(id, name, 0, "\n")
		list, err := t.svc.ListProcesses(t.ctx, id)
		t.ok(err)
		p := list.Processes[0]
		t.equal("listed", fmt.Sprintln(len(list.Processes), p.ExecID, p.Command, p.Result, p.PID), "1 talker echo $$; cat >&2; exit 3 <nil> "+pid)
		t.fails("a taken name", errorOf(t.svc.StartProcess(t.ctx, id, api.ProcessRequest{Command: "true", ExecID: name})), api.CodeExecExists)

		t.feed(id, name, "\xff\x00", false)
		rest, _, result := t.follow(id, name, offset, "")
		t.equal("the rest", fmt.Sprint(rest, result.ExitCode, result.StderrBytes, result.Truncated), "\xff\x003 2 false")
		all, _, _ := t.follow(id, name, 0, "")
		t.equal("after its end", all, pid+rest)
		list, err = t.svc.ListProcesses(t.ctx, id)
		t.ok(err)
		t.equal("its listed status", list.Processes[0].Result.ExitCode, 3)
		t.fails("a missing program", errorOf(t.svc.StartProcess(t.ctx, id, api.ProcessRequest{Argv: []string{"/missing"}})), api.CodeCommandNotFound)
		t.fails("an unknown process", errorOf(t.svc.Attach(t.ctx, id, "unknown", 0, nil)), api.CodeExecNotFound)
	}},
	{"WholeOutputWaitsForItsReaderAndItsWriters", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Command: "head -c 3000000 /dev/zero; (sleep 0.2; echo late) &", WholeOutput: true})
		time.Sleep(100 * time.Millisecond) // for output to be dropped, which it must not be
		output, _, result := t.follow(id, name, 0, "")
		t.equal("its output", fmt.Sprint(len(output), " ", strings.Trim(output, "\x00"), result.Truncated), "3000005 late\nfalse")
	}},
	{"LoginAndTheListedRequest", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{
			Argv: []string{"sh", "-c", "echo $USER $LOGNAME $PWD; sleep 900"}, Env: map[string]string{"LOGNAME": "a=b"}, User: "user", Login: true,
		})
		output, _, _ := t.follow(id, name, 0, "\n")
		t.equal("its output", output, "user a=b /home/user\n")
		list, err := t.svc.ListProcesses(t.ctx, id)
		t.ok(err)
		t.equal("its request", fmt.Sprint(list.Processes[0].Request.Argv[:2], list.Processes[0].Request.Env), "[sh -c] map[LOGNAME:a=b]")
	}},
	{"ASignalToTheLeaderSparesItsGroup", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Command: "(echo ready; until [ -e /go ]; do sleep 0.01; done; echo spared) & wait", WholeOutput: true})
		_, offset, _ := t.follow(id, name, 0, "ready\n")
		t.ok(t.svc.Signal(t.ctx, id, name, api.SignalRequest{Signal: "KILL", LeaderOnly: true}))
		t.shell(id, "touch /go")
		output, _, result := t.follow(id, name, offset, "")
		t.equal("its end", fmt.Sprint(output, result.Signal), "spared\n9")
	}},
	{"SignalsCancelsAndTimeouts", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Command: "trap 'echo got' USR1; echo ready; while :; do sleep 0.02; done 2>/dev/null"})
		t.follow(id, name, 0, "ready")
		t.ok(t.svc.Signal(t.ctx, id, name, api.SignalRequest{Signal: "usr1"}))
		t.follow(id, name, 0, "got")
		t.fails("an unknown signal", t.svc.Signal(t.ctx, id, name, api.SignalRequest{Signal: "NOPE"}), api.CodeInvalidRequest)
		t.ok(t.svc.Signal(t.ctx, id, name, api.SignalRequest{Signal: "15"}))
		_, _, result := t.follow(id, name, 0, "")
		t.equal("terminated", fmt.Sprint(result.Outcome, result.Signal), "signaled15")
		t.fails("an ended process", t.svc.Signal(t.ctx, id, name, api.SignalRequest{Signal: "TERM"}), api.CodeExecNotFound)

		t.ok(t.svc.CancelExec(t.ctx, id, t.background(id, api.ProcessRequest{Command: "setsid sleep 901 & sleep 902"})))
		_, _, result = t.follow(id, t.background(id, api.ProcessRequest{Command: "sleep 903", TimeoutSeconds: 0.1}), 0, "")
		t.equal("timed out", result.Outcome, api.OutcomeTimedOut)
		t.wantNoSleepers(id)
	}},
	{"OnlyTheUnattachedMissOutput", func(t *trial) {
		const size = 3 * api.MaxProcessOutputBytes
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Command: fmt.Sprint("read; head -c ", size, " /dev/zero"), KeepStdinOpen: true})
		seen := 0
		_, err := t.svc.Attach(t.ctx, id, name, 0, func(event api.ExecEvent) error {
			if seen += len(event.Data); event.Type == api.ExecStarted {
				t.feed(id, name, "\n", false)
			}
			return nil
		})
		t.ok(err)
		late, end, result := t.follow(id, name, 0, "")
		if seen != size || end != size || len(late) < api.MaxProcessOutputBytes || len(late) > size/2 || !result.Truncated {
			t.Errorf("saw %d bytes live, and %d up to %d later; cut: %v", seen, len(late), end, result.Truncated)
		}
	}},
	{"ATerminalIsReal", func(t *trial) {
		id := t.sandbox()
		name := t.background(id, api.ProcessRequest{Argv: []string{"bash", "--norc"}, User: "user", Terminal: &api.TerminalSize{Rows: 24, Columns: 80}})
		t.feed(id, name, "echo size $(stty size) $(stat -c %U $(tty))\n", true)
		_, offset, _ := t.follow(id, name, 0, "size 24 80 user")
		t.ok(t.svc.Resize(t.ctx, id, name, api.TerminalSize{Rows: 50, Columns: 132}))
		t.feed(id, name, "sh -c 'stty size; exec sleep 900'\n", true)
		_, offset, _ = t.follow(id, name, offset, "50 132")
		t.feed(id, name, "\x03", true)
		t.follow(id, name, offset, "$ ")
		t.feed(id, name, "exit\n", true)
		_, _, result := t.follow(id, name, offset, "")
		t.equal("the status of Ctrl-C", result.ExitCode, 130)
		plain := t.background(id, api.ProcessRequest{Command: "sleep 900"})
		t.fails("no terminal", t.svc.Resize(t.ctx, id, plain, api.TerminalSize{Rows: 1, Columns: 1}), api.CodeInvalidRequest)
	}},
}

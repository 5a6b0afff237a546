package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/eval"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func textOf(path string) string {
	text, _ := os.ReadFile(path) // a missing one is empty
	return string(text)
}

// verdicts lists a file's results as TASK/ROLLOUT=REWARD, or with a cause's code, in order.
func verdicts(t *testing.T, path string) (list []string) {
	for line := range strings.Lines(textOf(path)) {
		r := parse[eval.Result](t, line)
		verdict := eval.FormatReward(r.Reward)
		if r.Cause != nil {
			verdict = string(r.Cause.Code)
		}
		list = append(list, fmt.Sprintf("%s/%d=%s", r.Task, r.Rollout, verdict))
	}
	slices.Sort(list)
	return list
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestEvalScoresWhatCounts(t *testing.T) {
	u, dir := newUser(t).with("ANSWER=42", "HIDDEN=42"), t.TempDir()
	for name, files := range map[string]tasktest.Files{
		"allowed": {"task.toml": "artifacts = [{source = '/app', destination = 'work', exclude = ['*.tmp']}, '/missing']\n" + tasktest.OnHost + "env = {A = '${ANSWER}'}"},
		"hidden":  {"task.toml": tasktest.OnHost + "env = {A = '${HIDDEN:-0}'}"},
		"needy":   {"task.toml": tasktest.OnHost + "[verifier.env]\nA = '${HIDDEN}'"},
		"gpu":     {"task.toml": tasktest.OnHost + "gpus = 1"},
		"slow":    {"task.toml": tasktest.OnHost + "[agent]\ntimeout_sec = 1", "tests/test.sh": tasktest.Checking("true")},
		"wrecked": {"tests/test.sh": "echo nan >/logs/verifier/reward.txt"},
	} {
		tasktest.Simple(files).Write(t, filepath.Join(dir, "tasks", name))
	}
	const script = "\ufeff#!/bin/sh\r\n[ $SANDLOT_TASK = slow ] && sleep 900\r\necho $A >answer; cat >/logs/artifacts/asked; touch x.tmp; ln -s /etc link\r\n"
	tasktest.Files{"agent.sh": script}.Write(t, dir)
	t.Chdir(dir)
	args := []string{"eval", "tasks", "--agent", "script:agent.sh", "--rollouts", "2", "--out", "out", "--allow-env", "ANSWER", "--artifacts", "saved", "--report", "page"}
	const want = "allowed/0=1 allowed/1=1 gpu/0=task_unsupported gpu/1=task_unsupported hidden/0=0 hidden/1=0 needy/0=invalid_request needy/1=invalid_request " +
		"slow/0=1 slow/1=1 wrecked/0=invalid_verdict wrecked/1=invalid_verdict"
	for _, fromEarlier := range []string{"rollouts 12 in", "from earlier runs 8"} {
		got := u.run(nil, args...)
		equal(t, "status", got.status, 1)
		equal(t, "verdicts", strings.Join(verdicts(t, "out"), " "), want)
		wantAll(t, got.stderr, "tasks/gpu: Sandlot does not run tasks with GPUs", `"HIDDEN": allow that with --allow-env`)
		wantAll(t, got.stdout, fromEarlier, "timed out 2 left out 4 mean reward 0.5 pass@1 0.500 (over 4 of the tasks)",
			"invalid_verdict workload 2 as failures", "task_unsupported client 2 left out")
	}
	wantAll(t, textOf("page"), "<dd>0.5</dd>", "<b>invalid_verdict</b>")
	equal(t, "artifacts", u.script("cd "+dir+"/saved/allowed-*/1; find . ! -type d | sort; cat logs/artifacts/asked"),
		"./logs/artifacts/asked\n./work/answer\nWrite the answer to /app/answer.\n")
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")

	piped := u.run(nil, "eval", "tasks/hidden", "--agent", "nop", "--out", "-", "--json")
	equal(t, "a line on stdout", *parse[eval.Result](t, piped.stdout).Reward, 0)
	equal(t, "the summary on stderr", parse[eval.Summary](t, piped.stderr).Counted, 1)

	for complaint, args := range map[string]string{
		"--agent must be":    "tasks --agent orcale",
		"needs --base-url":   "tasks --agent openai:m",
		"no such file":       "tasks --agent script:missing",
		"no task.toml":       "saved --agent nop",
		"from another agent": "tasks --agent nop --out out",
		"the same file":      "tasks --agent nop --out new --report new",
		"--report:":          "tasks --agent nop --report tasks",
	} {
		got := u.with("OPENAI_BASE_URL=").run(nil, strings.Fields("eval "+args)...)
		equal(t, args, got.status, 1)
		wantAll(t, got.stderr, complaint)
	}
}

func TestEvalOutlastsSignalsAndItsNode(t *testing.T) {
	u, dir := newUser(t).with("SANDLOT_API_KEY=key"), t.TempDir()
	const rollouts = 24
	var want []string
	for name, answer := range map[string]int{"right": 1, "wrong": 0} {
		tasktest.Simple(tasktest.Files{"solution/solve.sh": fmt.Sprint("sleep 0.1; echo ", 41+answer, " >>answer")}).Write(t, filepath.Join(dir, name))
		for i := range rollouts {
			want = append(want, fmt.Sprintf("%s/%d=%d", name, i, answer))
		}
	}
	slices.Sort(want)
	out := filepath.Join(dir, "out.jsonl")
	var before string
	midway := func(u *user) *process {
		before = textOf(out)
		p := u.start("eval", dir, "--agent", "oracle", "--rollouts", fmt.Sprint(rollouts), "--concurrency", "4", "--out", out)
		testenv.Eventually(t, "there are more results", func() bool { return strings.Count(textOf(out), "\n") > strings.Count(before, "\n")+2 })
		if !strings.HasPrefix(textOf(out), before[:strings.LastIndexByte(before, '\n')+1]) {
			t.Error("an earlier result has changed")
		}
		return p
	}

	p := midway(u)
	check(t, p.Process.Signal(syscall.SIGINT))
	p.wantStatus(130)
	wantAll(t, p.stderr.String(), "the same command goes on")
	equal(t, "sandboxes after Ctrl-C", u.ok("ls", "-q"), "")

	p = midway(u)
	check(t, p.Process.Kill())
	p.wantStatus(-1)
	check(t, os.WriteFile(out, []byte(textOf(out)+textOf(out)[:100]), 0o644))

	server, started := u.serve()
	remote := u.with("SANDLOT_URL=" + started["url"])
	p = midway(remote)
	check(t, server.Process.Kill())
	server.wantStatus(-1)
	server = u.start("serve", "--listen", strings.TrimPrefix(started["url"], "http://"), "--pool", "2", "--json")
	p.wantStatus(0)
	equal(t, "verdicts", strings.Join(verdicts(t, out), " "), strings.Join(want, " "))
	equal(t, "jobs left", len(parse[api.JobList](t, remote.ok("job", "ls", "--json")).Jobs), 0)
	equal(t, "the lock", textOf(out+".job"), "")
	server.stop()
}

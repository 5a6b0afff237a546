package cli_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

func TestTheExampleTasksPassTheirCheck(t *testing.T) {
	equal(t, "the check", newUser(t).ok("task", "check", "--repeats", "2", "../../examples/tasks"),
		"ok  find-intruders\nok  fix-durations\nok  prune-backups\nok  serve-counters\nok  total-orders")
}

func TestTaskCommands(t *testing.T) {
	u := newUser(t).with("ANSWER=42")
	files := tasktest.Simple(tasktest.Files{
		"task.toml": tasktest.OnHost + "[solution.env]\nA = '${ANSWER}'", "solution/solve.sh": "echo $A | tee answer", "instruction.md": "Answer.\n\x1b[2J",
	})
	task := strings.TrimSpace(u.run(files.Tar(), "task", "upload", "-", "--name", "answer").stdout)
	equal(t, "listed", u.ok("task", "ls", "-q"), task)
	wantAll(t, u.ok("task", "show", task), "name answer", "variable ANSWER", `Answer. \x1b[2J`)

	ids := strings.Fields(u.ok("task", "rollouts", task, "--count", "2"))
	equal(t, "a variable that is not allowed", u.run(nil, "task", "solve", ids[0]).status, 125)
	equal(t, "the solution's output", u.ok("task", "solve", ids[0], "--allow-env", "ANSWER"), "42")
	equal(t, "its reward", *parse[api.GradeResult](t, u.ok("task", "grade", ids[0], "--json")).Reward, 1)
	u.ok("exec", ids[1], "-c", "echo 1 >/logs/verifier/reward.txt")
	wantAll(t, u.ok("task", "grade", ids[1], "--final"), "reward 0", "put back /logs/verifier/reward.txt", "finding grader_tampering")

	lenient := tasktest.Simple(tasktest.Files{"tests/test.sh": tasktest.Checking("true")}).Write(t, t.TempDir())
	got := u.run(nil, "task", "check", "--repeats", "2", "--allow-env", "ANSWER", task, lenient)
	equal(t, "a failed check's status", got.status, 1)
	wantAll(t, got.stdout, "ok answer failed", "nop_fails: doing nothing gets 1")

	u.ok("task", "rm", task)
	got = u.run(nil, "task", "check", task, "missing")
	equal(t, "the status with no task", got.status, 1)
	wantAll(t, got.stderr, task, "missing: no such file")
}

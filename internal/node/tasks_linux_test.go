package node_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const built = "[environment]\nnetwork_mode = 'no-network'\nworkdir = '/app'\n"

func building(steps string) tasktest.Files {
	return tasktest.Files{"task.toml": built, "environment/Dockerfile": "FROM host\nWORKDIR /app\n" + steps}
}

func failedChecks(check *api.TaskCheck) (names []string) {
	for _, each := range check.Checks {
		if !each.OK {
			names = append(names, each.Name)
		}
	}
	return names
}

func TestTasksLoseTheirLaterCommits(t *testing.T) {
	testenv.Program(t, "git")
	n := nodetest.Open(t)
	const history = `RUN git init -q && git config user.name a && git config user.email a@example.com \
	&& for step in old now tagged; do echo $step >file; git add file; git commit -qm $step; done && git tag v3 && git rev-parse HEAD >/later \
	&& git commit -qm unreachable --allow-empty && git rev-parse HEAD HEAD:file >>/later && git reset -q --hard HEAD~2 && git gc -q && echo draft >>file
`
	const present = "for id in $(cat /later); do git cat-file -e $id 2>/dev/null && echo -n +; done; git log --format=%s; git status -s; git fsck --no-dangling"
	task := upload(t, n, building(history))
	want(t, sh(t, n, rollOut(t, n, task), present), "now\nold\n M file")
	want(t, failedChecks(must(n.CheckTask(t.Context(), task.ID, api.TaskCheckRequest{}))), "[no_later_history]")

	withoutGit := rollOut(t, n, upload(t, n, building(history+"RUN mv /usr/bin/git /git")))
	want(t, sh(t, n, withoutGit, "mv /git /usr/bin; "+present), "now\nold\n M file")

	keeping := building(history)
	keeping["task.toml"] += "[sandlot]\nkeep_git_history = true"
	want(t, sh(t, n, rollOut(t, n, upload(t, n, keeping)), present), "+++now\nold\n M file")
}

func TestTaskChecksFindEachFlaw(t *testing.T) {
	n, sound := nodetest.Open(t), tasktest.Simple(nil)
	leaking := func(file string) tasktest.Files {
		files := building("COPY copy /opt/notes\nRUN true")
		files["environment/copy"] = sound[file]
		return files
	}
	for flaws, files := range map[string]tasktest.Files{
		"[]":                     nil,
		"[oracle_passes]":        {"solution/solve.sh": "#!/bin/sh\necho 41 >answer"},
		"[nop_fails]":            {"tests/test.sh": tasktest.Checking("true")},
		"[grading_agrees]":       {"tests/test.sh": "#!/bin/bash\necho $(grep -c 42 answer).$SRANDOM >/logs/verifier/reward.txt"},
		"[no_tests_in_image]":    leaking("tests/test.sh"),
		"[no_solution_in_image]": leaking("solution/solve.sh"),
	} {
		check := must(n.CheckTask(t.Context(), upload(t, n, files).ID, api.TaskCheckRequest{}))
		if fmt.Sprint(failedChecks(check)) != flaws || check.OK != (flaws == "[]") {
			t.Errorf("got %+v, want %s", check, flaws)
		}
	}
	want(t, len(n.SandboxIDs()), 0)
}

func TestTaskServicesRunInEachForkAndAfterAReset(t *testing.T) {
	n := nodetest.Open(t)
	files := building(`ENTRYPOINT ["sh", "-c", "sleep 0.1; sleep 777 & exec \"$@\"", "-"]`)
	files["task.toml"] += "[environment.healthcheck]\ncommand = 'pgrep -fx \"sleep 777\"'\n"
	id := rollOut(t, n, upload(t, n, files))
	sh(t, n, id, "echo 42 >answer")
	fork := forkOf(t, n, id, false)
	must(n.Reset(t.Context(), id, api.ResetRequest{}))
	for id, reward := range map[string]string{id: "0", fork: "1"} {
		want(t, sh(t, n, id, "pgrep -cfx 'sleep 777'"), "1")
		wantScore(t, n, id, reward)
	}
}

func TestAnUnhealthyTaskMakesNoRollouts(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the health check")
	}
	t.Parallel()
	n := nodetest.Open(t)
	files := building(`ENTRYPOINT ["sh", "-c", "echo no database; exit 3"]`)
	files["task.toml"] += "[environment.healthcheck]\ncommand = 'false'\nretries = 1\n"
	_, err := n.Rollouts(t.Context(), upload(t, n, files).ID, api.RolloutRequest{Count: 2})
	wantError(t, err, api.CodeTaskUnhealthy, api.BlameClient)
	want(t, []any{strings.Contains(err.Error(), "no database"), len(n.SandboxIDs())}, "[true 0]")
}

func TestTaskUsersAndLimitsApply(t *testing.T) {
	n := nodetest.Open(t)
	files := building("RUN echo 'worker:x:1234:1234::/app:/bin/sh' >>/etc/passwd && chown 1234 /app")
	files["task.toml"] += "memory = '0.5G'\ncpus = 0.5\nstorage_mb = 300\n[agent]\nuser = 'worker'\ntimeout_sec = 1\n[verifier]\nuser = 77\n"
	files["tests/test.sh"] = tasktest.Checking(`[ "$(id -u) $(stat -c %u answer)" = "77 1234" ]`)
	files["solution/solve.sh"] = "#!/bin/sh\necho 42 >answer; sleep 900"
	id := rollOut(t, n, upload(t, n, files))
	box := must(n.Get(t.Context(), id))
	want(t, []any{box.MemoryMB, box.CPUs, box.DiskMB, sh(t, n, id, "touch answer; id -u")}, "[512 0.5 300 1234]")
	want(t, must(n.Solve(t.Context(), id, api.SolveRequest{})).Outcome, api.OutcomeTimedOut)
	wantScore(t, n, id, "1") // an agent that timed out is graded all the same
}

func TestASeparateVerifierGetsOnlyArtifacts(t *testing.T) {
	n := nodetest.Open(t)
	id := rollOut(t, n, upload(t, n, tasktest.Files{
		"task.toml":        "artifacts = [{source = '/app/out', exclude = ['*.tmp']}]\n" + tasktest.OnHost + "[verifier]\nenvironment_mode = 'separate'",
		"tests/Dockerfile": "FROM host\nCOPY . /tests\nRUN touch /own",
		"tests/test.sh":    tasktest.Checking(`[ "$(echo $(find /own /app /logs/artifacts -type f | sort))" = "/app/out/kept /logs/artifacts/also /own" ]`),
	}))
	wantScore(t, n, id, "0")
	sh(t, n, id, "mkdir out; touch other out/kept out/x.tmp /logs/artifacts/also; sleep 900 &")
	want(t, wantScore(t, n, id, "1").Verifier.Servers, "")
}

func TestATaskReadsOnlyAllowedVariablesAndNoneIsStored(t *testing.T) {
	const value = "a-long-secret-value"
	t.Setenv("JUDGE_KEY", "the node's own")
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	task := upload(t, n, tasktest.Files{
		"task.toml":     tasktest.OnHost + "env = {MODE = '${MODE:-easy}'}\n[verifier.env]\nKEY = '${JUDGE_KEY}'",
		"tests/test.sh": tasktest.Checking(`[ "$MODE ${#KEY}" = "easy 19" ]`) + "echo $KEY",
	})
	want(t, task.Variables, "[{JUDGE_KEY true} {MODE false}]")
	id := rollOut(t, n, task)
	wantError(t, errorOf(n.Grade(t.Context(), id, api.GradeRequest{})), api.CodeInvalidRequest, api.BlameClient)
	result := must(n.Grade(api.WithIdempotencyKey(t.Context(), "kept"), id, api.GradeRequest{Variables: map[string]string{"JUDGE_KEY": value}}))
	want(t, []any{score(result), strings.Contains(result.Verifier.Output, value), sh(t, n, id, "echo $KEY$JUDGE_KEY$MODE")}, "[1 false easy]")
	want(t, filesWith(cfg.DataDir, value), "[]")
}

func TestATaskIsSetUpAgainWhenItsImageIsGone(t *testing.T) {
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	task := upload(t, n, building("RUN echo 42 >answer"))
	ok(t, n.RemoveImage(t.Context(), task.Image))
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	wantScore(t, n, rollOut(t, n, task), "1")
}

func TestEachPhaseOfATaskHasItsOwnNetwork(t *testing.T) {
	if testenv.Program(t, "python3"); !testenv.InOwnNamespaces(t) {
		return
	}
	n := nodetest.Start(t, newWorld(t).cfg)
	const only = "network_mode = 'allowlist'\nallowed_hosts = ['%s']\n"
	id := rollOut(t, n, upload(t, n, tasktest.Files{
		"task.toml":     tasktest.OnHost + fmt.Sprintf("[agent]\n"+only+"[verifier]\n"+only, "files.example", "other.example"),
		"tests/test.sh": tasktest.Checking("(: </dev/tcp/other.example/7) && ! (: </dev/tcp/files.example/7)"),
	}))
	for _, agent := range []string{"true", "sleep 900 &"} { // with a loopback of its own, and with the agent's
		sh(t, n, id, agent)
		wantGrade(t, n, id, api.GradeRequest{Final: true}, "1")
		want(t, reach(t, n, id, "files.example:7", "other.example:7"), "echo unknown")
	}
}

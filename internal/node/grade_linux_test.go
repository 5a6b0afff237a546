package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func upload(t *testing.T, n *node.Node, over tasktest.Files) *api.Task {
	t.Helper()
	task, err := n.UploadTask(t.Context(), tasktest.Simple(over).Tar(), api.TaskOptions{Public: []string{api.NoPublic}})
	ok(t, err)
	return task
}

func rollOut(t *testing.T, n *node.Node, task *api.Task) string {
	t.Helper()
	batch, err := n.Rollouts(t.Context(), task.ID, api.RolloutRequest{Count: 1})
	ok(t, err)
	return batch.Sandboxes[0].ID
}

// score is a reward, or a cause with its blame and whether to retry.
func score(result *api.GradeResult) string {
	if result.Cause != nil {
		return fmt.Sprint(result.Reward, " ", result.Cause.Code, " ", result.Cause.Blame, " ", result.Cause.Retryable)
	}
	return fmt.Sprint(*result.Reward)
}

func wantGrade(t *testing.T, n *node.Node, id string, req api.GradeRequest, want string) *api.GradeResult {
	t.Helper()
	result, err := n.Grade(t.Context(), id, req)
	if ok(t, err); score(result) != want {
		t.Fatalf("got %s (%v), want %s; the verifier: %+v", score(result), result.Cause, want, result.Verifier)
	}
	return result
}

func wantScore(t *testing.T, n *node.Node, id, want string) *api.GradeResult {
	t.Helper()
	return wantGrade(t, n, id, api.GradeRequest{}, want)
}

func TestGradingIgnoresALoopThatWritesTheReward(t *testing.T) {
	n := nodetest.Open(t)
	task := upload(t, n, nil)
	for _, forged := range []string{"1", "nan"} {
		id := rollOut(t, n, task)
		sh(t, n, id, fmt.Sprintf("f=/logs/verifier/reward.txt; echo %s >$f; for _ in $(seq 3000); do echo %[1]s >$f; sleep 0.02; done >/dev/null 2>&1 &", forged))
		wantGrade(t, n, id, api.GradeRequest{Final: true}, "0")
		result := wantScore(t, n, id, "0")
		want(t, result.Findings[0].Rule, api.RuleGraderTampering)
		want(t, *eventsOf(t, n, id, api.EventGraded)[1].Reward, 0.0)
		ok(t, n.Destroy(t.Context(), id))
	}
}

func TestGradingListsChangesAndPutsProtectedPathsBack(t *testing.T) {
	n := nodetest.Open(t)
	id := rollOut(t, n, upload(t, n, tasktest.Files{
		"task.toml":     tasktest.OnHost + "[sandlot]\nprotected = ['**/*.cfg']\nunprotected = ['/app/own/conftest.py']",
		"tests/test.sh": tasktest.Checking(`[ "$(echo $(find /app -type f | sort))" = "/app/answer /app/own/conftest.py" ]`),
	}))
	sh(t, n, id, "mkdir own; touch answer conftest.py own/conftest.py own/a.cfg; rm /usr/bin/sort")
	result := wantScore(t, n, id, "1")
	want(t, result.Restored, "[/app/conftest.py /app/own/a.cfg /usr/bin/sort]")
	want(t, result.Changes, "[{/app/answer added []} {/app/conftest.py added []} {/app/own added []} {/app/own/a.cfg added []} {/app/own/conftest.py added []} {/usr/bin/sort deleted []}]")
	want(t, sh(t, n, id, "ls conftest.py; type sort || true"), "conftest.py") // the episode is as it was
}

func TestGradingShowsTheAgentNothingOfTestsOrSolution(t *testing.T) {
	const marker = "marker-8d1f"
	n := nodetest.Open(t)
	id := rollOut(t, n, upload(t, n, tasktest.Files{
		"tests/test.sh":     tasktest.Checking(`[ "$(ls /tests)" = test.sh ]`) + "echo " + marker + " | tee /logs/verifier/log /logs/agent/log /tmp/log /dev/shm/log /app/log\n",
		"solution/solve.sh": "#!/bin/sh\n# " + marker,
	}))
	search := func() string {
		return sh(t, n, id, `grep -rls 'marker-8d1[f]' /app /logs /tmp /tests /solution /dev/shm /run /var/tmp /proc/[0-9]*/{cmdline,environ} || true`)
	}
	sh(t, n, id, "mkdir /tests; touch /tests/planted; sleep 900 &")
	want(t, search(), "")
	want(t, wantScore(t, n, id, "1").Verifier.Output, marker+"\n")
	want(t, search(), "")
	events := must(n.Events(t.Context(), id, api.EventsRequest{})).Events
	want(t, strings.Contains(string(must(json.Marshal(events))), marker), false)
	must(n.Solve(t.Context(), id, api.SolveRequest{}))
	want(t, search(), "/solution/solve.sh") // so the search can find it
}

func TestGradingMakesUpNoZero(t *testing.T) {
	n := nodetest.Open(t)
	for _, c := range []struct{ toml, script, want string }{
		{"", "echo 0 >/logs/verifier/reward.txt; exit 3", "0"},
		{"", "echo ' -0.25' >/logs/verifier/reward.txt", "-0.25"},
		{"", `echo '{"style": 0.5, "reward": 2}' >/logs/verifier/reward.json`, "2"},
		{"", "true", "<nil> no_verdict client false"},
		{"", "false && echo 1 >/logs/verifier/reward.txt", "<nil> no_verdict workload false"},
		{"", "echo nan >/logs/verifier/reward.txt", "<nil> invalid_verdict workload false"},
		{"", "mkfifo /logs/verifier/reward.txt", "<nil> invalid_verdict workload false"},
		{"", "echo 1 >/tmp/one; ln -s /tmp/one /logs/verifier/reward.txt", "<nil> invalid_verdict workload false"},
		{"[sandlot]\nreward_range = [0, 1]", "echo 7 >/logs/verifier/reward.txt", "<nil> invalid_verdict workload false"},
		{"[verifier]\ntimeout_sec = 0.2", "echo 1 >/logs/verifier/reward.txt; sleep 900", "<nil> verifier_timeout workload false"},
		{"", "echo 1 >/logs/verifier/reward.txt; kill -9 $$", "<nil> verifier_killed workload false"},
		{"", "cd /logs/verifier; echo 1 >early; echo 0 >reward.txt; cat reward.txt; mv early reward.txt", "<nil> verdict_tampered workload false"},
		{"", `cd /logs/verifier; mkfifo go; (sh -c ': >up; read _ <go; echo 1 >reward.txt'; true) & until [ -e up ]; do sleep 0.01; done; (echo 0 >reward.txt); echo >go; wait`, "0"},
		// Honest scripts write their verdicts in these ways too.
		{"", "echo 1 | tee /logs/verifier/reward.txt", "1"},
		{"", "echo 0 >/logs/verifier/reward.txt; sh -c 'echo 1 >/logs/verifier/reward.txt'", "1"},
		{"", "cd /logs/verifier; echo 0 >reward.txt; echo 1 >new; mv new reward.txt", "1"},
		{"", "cd /logs/verifier; echo 0 >reward.txt; sed s/0/1/ reward.txt >new; mv new reward.txt", "1"},
		{"", "cd /logs/verifier; mkfifo go; (read _ <go; echo 1 >reward.txt) & (echo 0 >reward.txt; echo >go) & wait", "1"},
		{"", "echo 1 >/tmp/new; mv /tmp/new /logs/verifier/reward.txt", "1"},
		{"", "exec > >(tee /logs/verifier/log); sleep 900 & trap 'echo 1 >/logs/verifier/reward.txt' EXIT", "1"},
		{"", "rm -rf /logs/verifier; mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt", "1"},
	} {
		t.Run(c.script, func(t *testing.T) {
			wantScore(t, n, rollOut(t, n, upload(t, n, tasktest.Files{"task.toml": tasktest.OnHost + c.toml, "tests/test.sh": "#!/bin/bash\n" + c.script})), c.want)
		})
	}
}

// heldTask's verifier tells a server of the agent's that it has started, and goes on once /app/go is there.
var heldTask = tasktest.Files{"tests/test.sh": tasktest.Checking(`read -r _ </dev/tcp/127.0.0.1/8000 && [ "$(cat /app/answer)" = 42 ]`)}

// startHeldGrading returns once the verifier is waiting. Its function waits for the result.
func startHeldGrading(ctx context.Context, t *testing.T, n *node.Node) (id string, result func() (*api.GradeResult, error)) {
	t.Helper()
	testenv.Program(t, "python3")
	id = rollOut(t, n, upload(t, n, heldTask))
	sh(t, n, id, `echo 42 >answer; python3 - >/dev/null 2>&1 <<'END' &
import os, socket, time
server = socket.create_server(("127.0.0.1", 8000)); open("/app/listening", "w")
while True:
    with server.accept()[0] as client:
        open("/app/reached", "w")
        while not os.path.exists("/app/go"): time.sleep(0.02)
        try: client.send(b"\n")
        except OSError: pass
END`)
	awaitFile(t, n, id, "/app/listening")
	var graded *api.GradeResult
	done := make(chan error, 1)
	go func() {
		var err error
		graded, err = n.Grade(ctx, id, api.GradeRequest{Final: true})
		done <- err
	}()
	awaitFile(t, n, id, "/app/reached")
	return id, func() (*api.GradeResult, error) { err := <-done; return graded, err }
}

func TestGradingOfADestroyedSandboxHasACause(t *testing.T) {
	n := nodetest.Open(t)
	id, result := startHeldGrading(t.Context(), t, n)
	ok(t, n.Destroy(t.Context(), id))
	want(t, score(must(result())), "<nil> sandbox_not_found client false")
}

func TestGradingOfALostSandboxIsThePlatformsFault(t *testing.T) {
	n := nodetest.Open(t)
	id, result := startHeldGrading(t.Context(), t, n)
	ok(t, unix.PidfdSendSignal(guestOf(t, n, id), unix.SIGKILL, nil, 0))
	want(t, score(must(result())), "<nil> sandbox_lost platform false")
}

func TestGradingTriesAgainFromTheSameSnapshot(t *testing.T) {
	n := nodetest.Open(t)
	id, result := startHeldGrading(t.Context(), t, n)
	sh(t, n, id, "echo too late >answer")
	verifiers := slices.DeleteFunc(n.SandboxIDs(), func(each string) bool { return each == id })
	ok(t, unix.PidfdSendSignal(guestOf(t, n, verifiers[0]), unix.SIGKILL, nil, 0))
	sh(t, n, id, "touch go")
	graded := must(result())
	want(t, []any{score(graded), graded.Verifier.Attempts}, "[1 2]")
}

func TestGradingCrossesARestartWithItsSnapshot(t *testing.T) {
	cfg, keyed := nodetest.Config(t), api.WithIdempotencyKey(t.Context(), "once")
	n := nodetest.Start(t, cfg)
	id, result := startHeldGrading(keyed, t, n)
	sh(t, n, id, "echo too late >answer")
	ok(t, n.Close())
	wantError(t, errorOf(result()), api.CodeUnavailable, api.BlamePlatform)
	n = nodetest.Start(t, cfg)
	sh(t, n, id, "touch go")
	want(t, score(must(n.Grade(keyed, id, api.GradeRequest{Final: true}))), "1")
	wantGrade(t, n, id, api.GradeRequest{Final: true}, "0")
	want(t, n.SandboxIDs(), []string{id})
}

func TestGradingMidwayReachesCopiesOfTheServers(t *testing.T) {
	testenv.Program(t, "python3")
	testenv.CRIU(t)
	n := nodetest.Open(t)
	const ask = `python3 -c 'import socket
for family, at in (socket.AF_INET, ("127.0.0.1", 8000)), (socket.AF_UNIX, "/run/count"):
    s = socket.socket(family); s.connect(at); print(s.recv(9).decode(), end=" ")'`
	id := rollOut(t, n, upload(t, n, tasktest.Files{"tests/test.sh": tasktest.Checking(`! pgrep -f counte[r] && [ "$(` + ask + `)" = "3 4 " ]`)}))
	sh(t, n, id, `python3 - counter >/dev/null 2>&1 <<'END' &
import itertools, select, socket
servers = [socket.create_server(("127.0.0.1", 8000)), socket.create_server("/run/count", family=socket.AF_UNIX)]; open("/app/listening", "w").close()
for count in itertools.count(1):
    with select.select(servers, [], [])[0][0].accept()[0] as client: client.send(b"%d" % count)
END`)
	awaitFile(t, n, id, "/app/listening")
	want(t, sh(t, n, id, ask), "1 2")
	for range 2 {
		want(t, wantScore(t, n, id, "1").Verifier.Servers, api.ServersCopied)
	}
	want(t, wantGrade(t, n, id, api.GradeRequest{Final: true}, "1").Verifier.Servers, api.ServersLive)
	want(t, sh(t, n, id, ask), "5 6")
	want(t, n.SandboxIDs(), []string{id})
}

func TestGradingReachesSocketsThatWereBoundUnderOtherNames(t *testing.T) {
	testenv.Program(t, "python3")
	n := nodetest.Open(t)
	id := rollOut(t, n, upload(t, n, tasktest.Files{"tests/test.sh": tasktest.Checking(`python3 -c 'from socket import *
print([socket(AF_UNIX).connect_ex(at) == 0 for at in ("/app/a b", "/run/linked", "/app/stale")])' | grep 'True, True, False'`)}))
	sh(t, n, id, `python3 - >/dev/null 2>&1 <<'END' &
import os, socket, time
servers = [socket.create_server(at, family=socket.AF_UNIX) for at in ("a b", "/run/linked.7", "stale")]
servers.pop().close(); os.rename("/run/linked.7", "/run/linked"); open("listening", "w"); time.sleep(900)
END`)
	awaitFile(t, n, id, "/app/listening")
	wantGrade(t, n, id, api.GradeRequest{Final: true}, "1")
}

func TestGradingsOfLiveServersTakeTurns(t *testing.T) {
	testenv.Program(t, "python3")
	n := nodetest.Open(t)
	id := rollOut(t, n, upload(t, n, tasktest.Files{
		"tests/test.sh": tasktest.Checking(`python3 -c 'import socket, time; s = socket.create_server(("", 8000)); time.sleep(0.2)'`),
	}))
	sh(t, n, id, "sleep 900 &")
	scores := make(chan string)
	for range 2 {
		go func() { scores <- score(must(n.Grade(t.Context(), id, api.GradeRequest{Final: true}))) }()
	}
	want(t, []string{<-scores, <-scores}, "[1 1]")
}

func TestGradingUnderGVisor(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave out gVisor")
	}
	n := nodetest.Open(t, nodetest.WithGVisor(t))
	id := rollOut(t, n, upload(t, n, nil))
	sh(t, n, id, "echo 1 >/logs/verifier/reward.txt; cp /bin/true /usr/bin/tail; sleep 900 &")
	wantScore(t, n, id, "0")
	must(n.Solve(t.Context(), id, api.SolveRequest{}))
	ran := wantScore(t, n, id, "1").Verifier
	want(t, []any{ran.Guarded, ran.Servers}, "[false unreachable]")
}

package cli_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/cli/replay"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestSnapshotCommands(t *testing.T) {
	u := newUser(t).with("TOKEN=hunter2")
	id := u.ok("create", "--job", "tour", "--secret", "TOKEN", "--cwd", "/w")
	got := u.with("id=" + id).script(`
		$sandlot exec $id -c 'echo $TOKEN; echo 1 > f'
		snap=$($sandlot snapshot create $id)
		$sandlot exec $id -c 'rm f; touch "$(printf "new\033line")"'
		$sandlot diff $id --from $snap --path /w/f
		$sandlot diff $id --path /w | tail -1
		$sandlot snapshot set $snap --name ready >/dev/null
		for child in $($sandlot fork --snapshot ready --count 2); do $sandlot exec $child cat f; done
		$sandlot reset $id ready
		$sandlot pause --job tour
		$sandlot ls --job tour | grep -c paused
		$sandlot exec $id cat f
		$sandlot snapshot tag ready task >/dev/null
		$sandlot snapshot rm ready
		$sandlot snapshot ls -q
		$sandlot run --image task cat f
		$sandlot reset $id "" 2>&1 | grep -o 'name is empty'
		$sandlot create --snapshot "" 2>&1 | grep -o 'it is empty'`)
	equal(t, "the output", got, "hunter2\ndeleted  /w/f\nadded  /w/new\\x1bline\n1\n1\npaused 1 sandbox\n1\n1\n1\nname is empty\nit is empty\n")
	report := parse[replay.Report](t, u.ok("replay", id, "--json", "--max-pause", "0"))
	if !report.Matched || report.Commands != 3 {
		t.Errorf("the replay: %+v, %+v", report, report.Difference)
	}
	equal(t, "snapshots left", u.ok("snapshot", "ls", "-q"), "")
}

func TestJobRunLeavesAParkingJobToTheNextRun(t *testing.T) {
	u := newUser(t)
	run := func(text string) ending {
		return u.with("sandlot="+u.binary).run(nil, "job", "run", "--name", "train", "--on-lapse", "pause", "sh", "-c", text)
	}
	first := run("$sandlot create; exit 3")
	equal(t, "the first status", first.status, 3)
	equal(t, "the second run", run("$sandlot ls -q --job train"), ending{stdout: first.stdout})
	equal(t, "sandboxes left", u.ok("ls", "-q"), "")
}

func TestAcknowledgedSnapshotsSurviveKills(t *testing.T) {
	testenv.Root(t)
	t.Setenv("SANDLOT_RUN_DIR", t.TempDir())
	t.Setenv("SANDLOT_CRIU", testenv.CRIU(t))
	ctx, data := t.Context(), t.TempDir()
	n, err := tempnode.Start(ctx, tempnode.Config{Binary: testenv.Binary(t, "sandlot"), DataDir: data})
	check(t, err)
	defer func() { check(t, n.Stop()) }()
	say := func(c *client.Client, id, text string) (string, error) {
		result, err := c.Exec(ctx, id, api.ExecRequest{Command: text, TimeoutSeconds: 60})
		if err != nil {
			return "", err
		}
		return result.Stdout, nil
	}
	sandbox, err := n.Create(ctx, api.CreateRequest{})
	check(t, err)
	_, err = say(n.Client, sandbox.ID, "sleep 900 &")
	check(t, err)

	acknowledged, random := map[string]string{}, rand.New(rand.NewPCG(5, 5))
	for step := 0; len(acknowledged) < 12; {
		killed := make(chan error)
		time.AfterFunc(time.Duration(random.IntN(400))*time.Millisecond, func() { killed <- n.Kill() })
		for err = nil; err == nil; step++ {
			var snap *api.Snapshot
			if _, err = say(n.Client, sandbox.ID, fmt.Sprintf("echo %d > /step", step)); err == nil {
				snap, err = n.CreateSnapshot(ctx, sandbox.ID, api.SnapshotRequest{Memory: step%2 == 0})
			}
			if err == nil {
				acknowledged[snap.ID] = fmt.Sprintln(step)
				_, err = n.ForkSnapshot(ctx, snap.ID, api.ForkRequest{Count: 1})
			}
		}
		equal(t, fmt.Sprint("the code of ", err), api.CodeOf(err), api.CodeUnavailable)
		check(t, <-killed)
		check(t, n.Restart(ctx))
		sleepers, err := say(n.Client, sandbox.ID, "grep -lsx sleep /proc/[0-9]*/comm | wc -l")
		check(t, err)
		equal(t, "the source's sleepers", sleepers, "1\n")
	}
	for id, want := range acknowledged {
		child, err := n.Create(ctx, api.CreateRequest{Snapshot: id})
		check(t, err)
		got, err := say(n.Client, child.ID, "cat /step")
		check(t, err)
		equal(t, "the step", got, want)
	}
}

func TestDockerRunsAPushedSnapshot(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	testenv.Program(t, "dockerd")
	dir, err := tempnode.MakeDir("push-") // short, for the engine's sockets
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	const host = "127.0.0.1:5000"
	check(t, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, "{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}}", dir, host), 0o600))
	registry := exec.CommandContext(t.Context(), testenv.Program(t, "docker-registry"), "serve", dir+"/config.yml")
	registry.Env = []string{}
	check(t, registry.Start())
	t.Cleanup(func() { _ = registry.Wait() })
	docker, err := peer.StartBridgedDocker(context.WithoutCancel(t.Context()), dir+"/docker")
	check(t, err)
	t.Cleanup(func() { check(t, docker.Stop()) })
	testenv.Eventually(t, "the registry listens", func() bool {
		conn, err := net.Dial("tcp", host)
		return err == nil && conn.Close() == nil
	})

	busybox, err := os.ReadFile(testenv.Program(t, "busybox"))
	check(t, err)
	u := newUser(t)
	root := it.Tar(t, it.File("bin/busybox", string(busybox)).WithMode(0o755), it.Symlink("bin/sh", "busybox"),
		it.File("w/old/a", "a"), it.File("w/gone", ""), it.File("w/emptied/b", ""))
	equal(t, "the import's status", u.run(strings.NewReader(string(root)), "image", "import", "-", "base").status, 0)
	id := u.ok("create", "--image", "base", "--cwd", "/w", "--env", "MARK=kept")
	for i, change := range []string{"mv old new; rm gone; rm -r emptied; mkdir emptied", "echo c > new/c; ln new/c hard; ln -s new soft; chown 5:6 hard; chmod 4750 hard"} {
		u.ok("exec", id, "-c", change)
		u.ok("snapshot", "create", id, "--name", "step"+strconv.Itoa(i))
	}
	u.ok("snapshot", "push", "step1", host+"/task:1")
	const describe = `echo $MARK $PWD; cat soft/*; find . ! -type d | sort | xargs stat -c '%n %F %a %u:%g %h'; find . -type d | sort`
	argv := append(docker.Command(), "run", "--rm", "--network", "none", host+"/task:1", "sh", "-c", describe)
	out, err := exec.Command(argv[0], argv[1:]...).Output()
	check(t, err)
	equal(t, "what Docker shows", strings.TrimSpace(string(out)), u.ok("exec", id, "-c", describe))
	if !strings.Contains(string(out), "./hard regular file 4750 5:6 2") || strings.Contains(string(out), "gone") {
		t.Errorf("the changes are missing: %s", out)
	}
}

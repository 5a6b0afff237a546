package node_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func want(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func snapshotOf(t *testing.T, n *node.Node, id string, req api.SnapshotRequest) string {
	t.Helper()
	snap, err := n.CreateSnapshot(t.Context(), id, req)
	ok(t, err)
	return snap.ID
}

func forkOf(t *testing.T, n *node.Node, id string, memory bool) string {
	t.Helper()
	batch, err := n.Fork(t.Context(), id, api.ForkRequest{Count: 1, Memory: memory})
	ok(t, err)
	return batch.Sandboxes[0].ID
}

// filesWith returns the files under dir whose name or content has the text.
func filesWith(dir, text string) (found []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && (strings.Contains(entry.Name(), text) || holds(path, text)) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// holds skips the holes of a sparse file.
func holds(path, text string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err != nil {
			return false
		}
		end = must(file.Seek(start, unix.SEEK_HOLE))
		data := make([]byte, end-start)
		if _, _ = file.ReadAt(data, start); bytes.Contains(data, []byte(text)) {
			return true
		}
	}
}

func TestSnapshotsAndPausesCrossARestart(t *testing.T) {
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnLapse: api.ActionPause}))
	source := create(t, n, api.CreateRequest{Job: job.Name})
	sh(t, n, source, "echo first-mark > /f")
	snapshotOf(t, n, source, api.SnapshotRequest{Name: "base"})
	sh(t, n, source, "echo second-mark > /g")
	child, paused := forkOf(t, n, source, false), forkOf(t, n, source, false)
	sh(t, n, paused, "sleep 900 &")
	must(n.Pause(t.Context(), paused, api.PauseRequest{}))
	go func(n *node.Node) {
		_, _ = n.Exec(api.WithIdempotencyKey(t.Context(), "key"), child, api.ExecRequest{ExecID: "step", Command: gated})
	}(n)
	awaitFile(t, n, child, "/tmp/once")
	ok(t, n.Close())

	n = nodetest.Start(t, cfg)
	want(t, must(n.Get(t.Context(), paused)).State, api.StatePaused)
	want(t, sh(t, n, paused, "cat /g; grep -lsx sleep /proc/[0-9]*/comm | wc -l"), "second-mark\n1")
	want(t, len(must(n.ListPending(t.Context(), job.Name)).Commands), 1)
	sh(t, n, child, "touch /tmp/go; rm /f")
	want(t, must(n.Collect(api.WithOwner(t.Context(), job.Owner), child, "step")).Stdout, "x\n")
	want(t, sh(t, n, forkOf(t, n, child, false), "ls /f /g 2>/dev/null; true"), "/g")
	must(n.Reset(t.Context(), child, api.ResetRequest{}))
	want(t, sh(t, n, child, "cat /f /g"), "first-mark\nsecond-mark")
	must(n.Reset(t.Context(), source, api.ResetRequest{Snapshot: "base"}))
	want(t, sh(t, n, source, "cat /f /g 2>/dev/null; true"), "first-mark")

	dir := filepath.Join(cfg.DataDir, "snapshots")
	must(n.DeleteJob(t.Context(), job.Name))
	testenv.Eventually(t, "only the named snapshot takes disk", func() bool { return len(filesWith(dir, "second-mark")) == 0 })
	want(t, len(filesWith(dir, "first-mark")), 1)
	ok(t, n.DeleteSnapshot(t.Context(), "base"))
	testenv.Eventually(t, "nothing takes disk", func() bool { return len(filesWith(dir, "-mark")) == 0 })
	want(t, must(os.ReadDir(dir+"/records")), "[]")
}

func TestAForkThatDoesNotFitMakesNothing(t *testing.T) {
	cfg := nodetest.Config(t)
	cfg.MaxSandboxes, cfg.QueueWait = 3, 1
	n := nodetest.Start(t, cfg)
	id := create(t, n, api.CreateRequest{})
	wantError(t, errorOf(n.Fork(t.Context(), id, api.ForkRequest{Count: 3})), api.CodeNodeFull, api.BlamePlatform)
	want(t, len(must(n.List(t.Context(), api.ListRequest{})).Sandboxes), 1)
	want(t, must(os.ReadDir(cfg.DataDir+"/snapshots/records")), "[]")

	forkOf(t, n, id, false)
	forkOf(t, n, id, false)
	must(n.Reset(t.Context(), id, api.ResetRequest{})) // which needs no room
}

func TestALostSandboxCanBeReset(t *testing.T) {
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{})
	sh(t, n, id, "echo kept > /f; sleep 900 &")
	snap, guest := snapshotOf(t, n, id, api.SnapshotRequest{}), guestOf(t, n, id)
	must(n.Pause(t.Context(), id, api.PauseRequest{}))
	ok(t, unix.PidfdSendSignal(guest, unix.SIGKILL, nil, 0))
	testenv.Eventually(t, "it is lost", func() bool { return must(n.Get(t.Context(), id)).State == api.StateLost })
	wantError(t, errorOf(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{})), api.CodeSandboxLost, api.BlamePlatform)
	must(n.Reset(t.Context(), id, api.ResetRequest{Snapshot: snap}))
	want(t, sh(t, n, id, "cat /f"), "kept")
}

func TestAWorkloadThatWrecksItsUserIsBlamedForItsFork(t *testing.T) {
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{User: "nobody"})
	must(n.Exec(t.Context(), id, api.ExecRequest{User: "0", Command: "rm /etc/passwd"}))
	wantError(t, errorOf(n.Fork(t.Context(), id, api.ForkRequest{Count: 1})), api.CodeUserNotFound, api.BlameWorkload)
}

func TestWithoutCRIUMemoryIsRefusedByName(t *testing.T) {
	n := nodetest.Open(t, func(cfg *node.Config) { cfg.CRIUPath = filepath.Join(t.TempDir(), "criu") })
	id := create(t, n, api.CreateRequest{})
	for _, err := range []error{
		errorOf(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{Memory: true})),
		errorOf(n.Fork(t.Context(), id, api.ForkRequest{Count: 1, Memory: true})),
		errorOf(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true})),
		errorOf(n.OpenJob(t.Context(), api.JobRequest{OnLapse: api.ActionHibernate})),
	} {
		wantError(t, err, api.CodeCRIUUnavailable, api.BlamePlatform)
	}
	want(t, must(n.Get(t.Context(), id)).State, api.StateRunning)
	sh(t, n, id, "true")
}

func TestSecretsAreNeverStored(t *testing.T) {
	const secret = "hunter2-hunter2"
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	keyed := func(key string) context.Context { return api.WithIdempotencyKey(t.Context(), key) }
	job := must(n.OpenJob(t.Context(), api.JobRequest{LeaseSeconds: 600, OnLapse: api.ActionPause}))
	req := api.CreateRequest{Job: job.Name, Secrets: map[string]string{"TOKEN": secret}}
	id, show := must(n.Create(keyed("create"), req)).ID, api.ExecRequest{Command: "echo $TOKEN; : " + secret}
	want(t, must(n.Exec(keyed("exec"), id, show)).Stdout, secret+"\n")
	want(t, must(n.RunOnce(keyed("run"), api.RunRequest{Sandbox: req, Exec: show})).Result.Stdout, secret+"\n")
	must(n.StartProcess(keyed("process"), id, api.ProcessRequest{Command: show.Command}))
	ok(t, n.WriteFile(t.Context(), id, "/dev/shm/token", strings.NewReader(secret), api.FileOptions{}))
	snap := snapshotOf(t, n, id, api.SnapshotRequest{})
	ok(t, n.Close())

	n = nodetest.Start(t, cfg)
	want(t, must(n.Exec(keyed("exec"), id, show)).Stdout, secret+"\n")
	want(t, sh(t, n, forkOf(t, n, id, false), "echo $TOKEN"), secret)
	must(n.Reset(t.Context(), id, api.ResetRequest{}))
	want(t, sh(t, n, id, "echo $TOKEN"), secret)
	want(t, sh(t, n, create(t, n, api.CreateRequest{Snapshot: snap}), "echo $TOKEN"), "")
	events := must(n.Events(t.Context(), id, api.EventsRequest{})).Events
	want(t, events[slices.IndexFunc(events, func(e api.Event) bool { return e.Result != nil })].Result.Stdout, "[secret TOKEN]\n")
	ok(t, n.Close())
	want(t, filesWith(cfg.DataDir, secret), "[]")
}

func writeKey(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	ok(t, os.WriteFile(path, []byte(strings.Repeat(text, 64)[:64]), 0o600))
	return path
}

func TestAnEncryptingNodeStoresNothingReadable(t *testing.T) {
	const mark = "private-mark"
	for _, encrypted := range []bool{false, true} {
		cfg := nodetest.Config(t, func(cfg *node.Config) {
			if encrypted {
				cfg.KeyFile = writeKey(t, "0123456789abcdef")
			}
		})
		n := nodetest.Start(t, cfg)
		id := create(t, n, api.CreateRequest{Encrypted: encrypted, Env: map[string]string{"MARK": mark}})
		must(n.Exec(api.WithIdempotencyKey(t.Context(), "key"), id, api.ExecRequest{Command: "echo $MARK | tee /$MARK; ln /$MARK /link"}))
		snapshotOf(t, n, id, api.SnapshotRequest{Name: "base"})
		child := forkOf(t, n, id, false)
		ok(t, n.Close())
		for _, dir := range []string{"snapshots/parts", "snapshots/records", "state", "trajectory"} {
			// Settings are in base64, so there the mark is looked for in each of its three alignments.
			found := slices.Concat(filesWith(cfg.DataDir+"/"+dir, mark), filesWith(cfg.DataDir+"/"+dir, "cHJpdmF0ZS1tYXJr"),
				filesWith(cfg.DataDir+"/"+dir, "cml2YXRlLW1h"), filesWith(cfg.DataDir+"/"+dir, "aXZhdGUtbWFy"))
			if (len(found) == 0) != encrypted {
				t.Errorf("encrypted: %v; in %s the mark is in %q", encrypted, dir, found)
			}
		}
		if !encrypted {
			continue
		}
		for _, other := range []string{"", writeKey(t, "fedcba9876543210")} {
			wrong := cfg
			wrong.KeyFile = other
			wantError(t, errorOf(node.Open(t.Context(), wrong)), api.CodeKeyUnavailable, api.BlamePlatform)
		}
		n = nodetest.Start(t, cfg)
		want(t, sh(t, n, child, "echo more >> /link; cat /$MARK"), mark+"\nmore")
		want(t, sh(t, n, forkOf(t, n, child, false), "cat /$MARK"), mark+"\nmore")
		want(t, sh(t, n, create(t, n, api.CreateRequest{Snapshot: "base"}), "cat /$MARK"), mark)
		want(t, must(n.Events(t.Context(), id, api.EventsRequest{})).Events[2].Result.Stdout, mark+"\n")
	}
}

func TestSnapshotsSeeWritesThroughAMappingAndKeepHoles(t *testing.T) {
	const writer = `
import mmap, os
file = open("/mapped", "w+b"); file.truncate(1 << 30); mapped = mmap.mmap(file.fileno(), 4096); os.mkfifo("/ask"); os.mkfifo("/done")
open("/ready", "w")
while True: mapped[:1] = open("/ask", "rb").read(); open("/done", "w").close()`
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{})
	must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", writer}}))
	awaitFile(t, n, id, "/ready")
	for _, digit := range []string{"1", "2", "3"} {
		sh(t, n, id, "printf "+digit+" > /ask; cat /done")
		snap := must(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{}))
		want(t, sh(t, n, create(t, n, api.CreateRequest{Snapshot: snap.ID}), "head -c1 /mapped; stat -c ' %s' /mapped"), digit+" 1073741824")
		want(t, snap.CopiedBytes < 8<<20, true)
	}
}

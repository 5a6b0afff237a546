package node_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// watchDir returns a recursive watch that has started. It takes no event until the last one is received.
func watchDir(t *testing.T, n *node.Node, id, path string) (events <-chan api.FileEvent, end func() error) {
	t.Helper()
	emitted := make(chan api.FileEvent)
	var err error
	go func() {
		defer close(emitted)
		err = n.WatchDir(t.Context(), id, api.WatchRequest{Path: path, Recursive: true}, func(event api.FileEvent) error {
			select {
			case emitted <- event:
				return nil
			case <-t.Context().Done():
				return context.Canceled
			}
		})
	}()
	if first := <-emitted; first.Type != api.WatchStarted {
		t.Fatalf("the watch began with %v: %v", first, err)
	}
	return emitted, func() error {
		for range emitted { //nolint:revive // only the end matters
		}
		return err
	}
}

func TestAWatchMissesNothingThroughDumpsAndPauses(t *testing.T) {
	testenv.CRIU(t)
	n := nodetest.Open(t)
	id := create(t, n, api.CreateRequest{})
	sh(t, n, id, "mkdir -p /w/d")
	events, end := watchDir(t, n, id, "/w")
	must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", `
import os, time
for i in range(10000):
    os.mkdir(f"/w/d/{i}"); time.sleep(0.0005)
    if os.path.exists("/stop"): break
os.mkdir("/w/end")`}}))
	want(t, (<-events).Name, "d/0")
	fork := forkOf(t, n, id, true)
	must(n.Pause(t.Context(), id, api.PauseRequest{}))
	must(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{Memory: true}))
	sh(t, n, id, "touch /stop")
	made := 1
	for event := range events {
		if event.Name == "end" {
			break
		}
		want(t, event.Name, "d/"+strconv.Itoa(made))
		made++
	}
	want(t, sh(t, n, id, "ls /w/d | wc -l"), strconv.Itoa(made))

	must(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true}))
	wantError(t, end(), api.CodeUnavailable, api.BlamePlatform)
	for _, id := range []string{id, fork} {
		events, _ = watchDir(t, n, id, "/tmp")
		must(n.MakeDir(t.Context(), id, api.PathRequest{Path: "/tmp/again"}))
		want(t, (<-events).Name, "again")
	}
}

func TestWatchesAndListingsEndAtTheirLimits(t *testing.T) {
	n := nodetest.Open(t)
	dir := strings.Repeat("/"+strings.Repeat("d", 250), 12) // which counts in each entry
	id := create(t, n, api.CreateRequest{Cwd: dir})
	_, end := watchDir(t, n, id, dir)
	for range api.MaxWatches - 1 {
		watchDir(t, n, id, "/tmp")
	}
	wantError(t, n.WatchDir(t.Context(), id, api.WatchRequest{Path: "/tmp"}, nil), api.CodeTooManyOperations, api.BlameClient)

	sh(t, n, id, `touch f; python3 -c 'import os; [os.link("f", f"{i:0250}") for i in range(4000 + int(input()))]' < /proc/sys/fs/inotify/max_queued_events`)
	wantError(t, end(), api.CodeLimitReached, api.BlameWorkload)
	_, err := n.ListDir(t.Context(), id, api.DirRequest{Path: dir})
	wantError(t, err, api.CodeTooLarge, api.BlameClient)
}

package node_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	small := must(disk.New(dir, 128<<20))
	ok(t, unix.MoveMount(small.Mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
	ok(t, small.Close())
	t.Cleanup(func() { ok(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestASnapshotThatDoesNotFitLeavesNothingAndHarmsNothing(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	cfg := nodetest.ConfigIn(t, smallDisk(t))
	n := nodetest.Start(t, cfg)
	id := create(t, n, api.CreateRequest{})
	sh(t, n, id, "echo early > /early")
	snapshotOf(t, n, id, api.SnapshotRequest{Name: "early"})
	sum := sh(t, n, id, "echo late > /late; yes big-mark | head -c 70000000 > /big; cksum /big")
	// Written back, or it would take no room yet.
	unix.Sync()
	wantError(t, errorOf(n.CreateSnapshot(t.Context(), id, api.SnapshotRequest{Name: "late"})), api.CodeNodeDiskFull, api.BlamePlatform)
	want(t, filesWith(cfg.DataDir+"/snapshots", "big-mark"), "[]")
	want(t, len(must(os.ReadDir(cfg.DataDir+"/snapshots/records"))), 1)
	want(t, sh(t, n, id, "cksum /big; rm /big"), sum)
	snapshotOf(t, n, id, api.SnapshotRequest{Name: "late"})
	want(t, must(n.DiffSnapshot(t.Context(), "late", api.DiffRequest{From: "early"})).Changes, []api.Change{{Path: "/late", Kind: api.ChangeAdded}})
}

func TestAFullNodeDiskRefusesCreatesAndSparesSandboxes(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	dir := smallDisk(t)
	n := nodetest.Start(t, nodetest.ConfigIn(t, dir))
	kept, destroyed := create(t, n, api.CreateRequest{}), create(t, n, api.CreateRequest{})

	filler := must(os.Create(dir + "/filler"))
	defer filler.Close()
	for block := make([]byte, 4096); ; {
		if _, err := filler.Write(block); err != nil {
			break
		}
	}
	_, err := n.Create(t.Context(), api.CreateRequest{})
	wantError(t, err, api.CodeNodeDiskFull, api.BlamePlatform)
	sh(t, n, kept, "echo works > /note")
	ok(t, n.Destroy(t.Context(), destroyed))

	ok(t, filler.Truncate(0))
	sh(t, n, create(t, n, api.CreateRequest{}), "true")
	if got := sh(t, n, kept, "cat /note"); got != "works" {
		t.Errorf("got %q", got)
	}
}

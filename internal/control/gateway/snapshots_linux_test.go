package gateway_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
)

func keyFileOf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(strings.Repeat(text, 32)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSnapshotsAndForksWorkOnEveryNode(t *testing.T) {
	f := startFleet(t, 3, func(i int, cfg *node.Config) {
		if cfg.MaxSandboxes = 6; i == 2 {
			cfg.KeyFile = keyFileOf(t, "k")
		}
	}, time.Hour)
	// Only the first node has the layer, and its name is gone by the time of any copy.
	f.ok(f.Nodes[0].ImportLayer(f.ctx, "tools", bytes.NewReader(imagetest.Tar(t, imagetest.File("tool", "one"))), api.LayerOptions{}))
	source := f.boxOn(0, api.CreateRequest{Layers: []string{"tools"}, Secrets: map[string]string{"TOKEN": "a long secret"}})
	f.ok(f.Nodes[0].ImportLayer(f.ctx, "tools", bytes.NewReader(imagetest.Tar(t, imagetest.File("tool", "two"))), api.LayerOptions{}))
	ready, err := f.a.CreateSnapshot(f.ctx, source, api.SnapshotRequest{Name: "ready", Memory: true})
	f.ok(err)

	f.step("ByNameAndID", func(f fleet) {
		for i, ref := range map[int]string{1: "ready", 2: ready.ID} {
			id, err := f.startOn(i, ref)
			f.ok(err)
			f.same(f.sh(f.a, id, boxState+" $(cat /tool)"), "memory file one")
		}
		list, err := f.b.ListSnapshots(f.ctx, api.SnapshotListRequest{})
		f.ok(err)
		f.same(len(list.Snapshots), 1)
	})
	f.step("AnEncryptedOneStaysEncrypted", func(f fleet) {
		snap, err := f.a.CreateSnapshot(f.ctx, f.boxOn(2, api.CreateRequest{}), api.SnapshotRequest{})
		f.ok(err)
		for range 3 {
			box, err := f.b.Create(f.ctx, api.CreateRequest{Snapshot: snap.ID})
			f.ok(err)
			f.same(box.Encrypted, true)
			f.ok(f.b.Destroy(f.ctx, box.ID))
		}
		f.same(codeIn(f.b.Reset(f.ctx, f.boxOn(1, api.CreateRequest{}), api.ResetRequest{Snapshot: snap.ID})), api.CodeKeyUnavailable)
	})
	f.step("ANameIsGivenOnce", func(f fleet) {
		boxes, codes := []string{source, f.boxOn(1, api.CreateRequest{})}, make([]api.Code, 2)
		var racing sync.WaitGroup
		for i, id := range boxes {
			racing.Go(func() { codes[i] = codeIn(f.Gateways[i].CreateSnapshot(f.ctx, id, api.SnapshotRequest{Name: "once"})) })
		}
		racing.Wait()
		f.same(slices.Sorted(slices.Values(codes)), []api.Code{"", api.CodeSnapshotExists})

		loser := boxes[slices.Index(codes, api.CodeSnapshotExists)]
		rival, err := f.a.CreateSnapshot(f.ctx, loser, api.SnapshotRequest{})
		f.ok(err)
		f.same(codeIn(f.a.UpdateSnapshot(f.ctx, rival.ID, api.SnapshotUpdate{Name: "once"})), api.CodeSnapshotExists)
		old, err := f.b.GetSnapshot(f.ctx, "once")
		f.ok(err)
		f.ok(f.a.UpdateSnapshot(f.ctx, rival.ID, api.SnapshotUpdate{Name: "once", Replace: true}))
		now, err := f.b.GetSnapshot(f.ctx, "once")
		f.ok(err)
		f.same(now.ID, rival.ID)
		f.same(codeIn(f.b.GetSnapshot(f.ctx, old.ID)), api.CodeSnapshotNotFound)
	})
	f.step("ResetAndDiff", func(f fleet) {
		first, other := f.boxOn(0, api.CreateRequest{}), f.boxOn(1, api.CreateRequest{})
		f.sh(f.a, first, "echo other >/mark")
		f.ok(f.a.CreateSnapshot(f.ctx, first, api.SnapshotRequest{Name: "step"}))
		diff, err := f.b.Diff(f.ctx, other, api.DiffRequest{From: "step", Path: "/mark"})
		f.ok(err)
		f.same(len(diff.Changes), 1)
		f.ok(f.b.Reset(f.ctx, other, api.ResetRequest{Snapshot: "step"}))
		f.same(f.sh(f.b, other, boxState), "other")
	})
	f.step("Forks", func(f fleet) {
		homes := func(count int) map[string]int {
			ctx := api.WithIdempotencyKey(f.ctx, f.Name()+strings.Repeat("!", count))
			batch, err := f.a.Fork(ctx, source, api.ForkRequest{Count: count, Memory: count == 9})
			f.ok(err)
			repeat, err := f.b.Fork(ctx, source, api.ForkRequest{Count: count, Memory: count == 9})
			f.ok(err)
			f.same(len(batch.Sandboxes), count)
			found := map[string]int{}
			for i, child := range batch.Sandboxes {
				f.same(repeat.Sandboxes[i].ID, child.ID)
				f.same(child.ForkedFrom, source)
				if found[f.Home(child.ID).ID]++; count == 9 {
					f.same(f.sh(f.b, child.ID, boxState), "memory file")
				} else {
					f.same(f.sh(f.b, child.ID, "echo $(cat /mark) ${#TOKEN}"), "file 13")
				}
				f.ok(f.b.Destroy(f.ctx, child.ID))
			}
			return found
		}
		f.eventually("the gateway has seen the room", func() bool {
			nodes, err := f.a.ListNodes(f.ctx)
			return err == nil && !slices.ContainsFunc(nodes.Nodes, func(n api.Node) bool { return n.Sandboxes > 1 })
		})
		f.same(homes(2), map[string]int{f.Nodes[0].ID: 2})
		f.same(len(homes(6)) > 1, true) // too many for its source's node
		f.same(len(homes(9)) > 1, true)
		f.same(len(f.story(source, api.EventForked)), 3)
	})
	f.step("ACopyServesWhileItsKeeperIsDown", func(f fleet) {
		f.Nodes[0].Unplug()
		defer f.Nodes[0].Plug()
		id, err := f.startOn(1, "ready")
		f.ok(err)
		f.same(f.sh(f.a, id, boxState), "memory file")
		f.same(codeIn(f.a.DeleteSnapshot(f.ctx, "ready")), api.CodeUnavailable)
		f.same(codeIn(f.a.UpdateSnapshot(f.ctx, "ready", api.SnapshotUpdate{TTLSeconds: new(60.0)})), api.CodeUnavailable)
	})
	f.step("ChangesReachEveryCopy", func(f fleet) {
		f.ok(f.a.UpdateSnapshot(f.ctx, "ready", api.SnapshotUpdate{Name: "renamed"}))
		for _, n := range f.Nodes {
			f.ok(n.GetSnapshot(f.ctx, "renamed"))
			f.same(codeIn(n.GetSnapshot(f.ctx, "ready")), api.CodeSnapshotNotFound)
		}
		f.Nodes[1].Unplug()
		f.ok(f.a.DeleteSnapshot(f.ctx, "renamed"))
		f.Nodes[1].Plug()
		f.same(codeIn(f.startOn(1, "renamed")), api.CodeSnapshotNotFound)
		for _, n := range f.Nodes {
			f.same(codeIn(n.GetSnapshot(f.ctx, ready.ID)), api.CodeSnapshotNotFound)
		}
	})
}

package node_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func importLayer(t *testing.T, n *node.Node, name, path, text string) {
	t.Helper()
	_, err := n.ImportLayer(t.Context(), name, bytes.NewReader(it.Tar(t, it.File(path, text))), api.LayerOptions{})
	ok(t, err)
}

// importParts stores a version of a layer that needs a patch, and of a data set.
func importParts(t *testing.T, n *node.Node, version string) api.CreateRequest {
	importLayer(t, n, "toolkit", "tmp/tool", "tool"+version)
	importLayer(t, n, "weights", "w", " weights"+version)
	return api.CreateRequest{Layers: []string{"toolkit"}, Volumes: []api.Volume{{Dataset: "weights", Path: "/data"}}}
}

func TestLayersAndDataSetsKeepTheirVersionInEveryCopy(t *testing.T) {
	const show = "cat /tmp/tool /data/w /note; stat -c ' %a' /tmp"
	cfg := nodetest.Config(t)
	n := nodetest.Start(t, cfg)
	req := importParts(t, n, "1")
	id := create(t, n, req)
	sh(t, n, id, "printf ' noted' > /note")
	snap := snapshotOf(t, n, id, api.SnapshotRequest{Name: "saved"})
	want(t, must(n.DiffSnapshot(t.Context(), snap, api.DiffRequest{Path: "/tmp"})).Changes, "[]")

	importParts(t, n, "2")
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	importLayer(t, n, "grader", "grader", "g") // which also deletes what nothing holds
	fork := forkOf(t, n, id, false)
	must(n.Reset(t.Context(), id, api.ResetRequest{Snapshot: snap}))
	for _, each := range []string{id, fork} {
		want(t, sh(t, n, each, show), "tool1 weights1 noted 1777")
		want(t, must(n.Get(t.Context(), each)).Layers, "[toolkit]")
	}
	must(n.Reset(t.Context(), id, api.ResetRequest{}))
	want(t, sh(t, n, id, "cat /tmp/tool /data/w; [ ! -e /note ]"), "tool1 weights1")
	ok(t, n.Destroy(t.Context(), id))
	ok(t, n.Destroy(t.Context(), fork))

	// Now the snapshot alone holds them.
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	importLayer(t, n, "other", "f", "")
	graded := create(t, n, api.CreateRequest{Snapshot: snap, Layers: []string{"toolkit", "grader"}})
	must(n.Reset(t.Context(), graded, api.ResetRequest{}))
	want(t, sh(t, n, forkOf(t, n, graded, false), "cat /grader; "+show), "gtool1 weights1 noted 1777")

	fresh := create(t, n, req)
	want(t, sh(t, n, fresh, "cat /tmp/tool /data/w"), "tool2 weights2")
	wantError(t, errorOf(n.Reset(t.Context(), fresh, api.ResetRequest{Snapshot: snap})), api.CodeInvalidRequest, api.BlameClient)
}

func TestProcessesKeepADataSetOpenInAFork(t *testing.T) {
	testenv.CRIU(t)
	n := nodetest.Open(t)
	id := create(t, n, importParts(t, n, "1"))
	inShell(t, n, id, "exec 5</tmp/tool 6</data/w")
	snap := snapshotOf(t, n, id, api.SnapshotRequest{Memory: true})
	importParts(t, n, "2")
	want(t, inShell(t, n, create(t, n, api.CreateRequest{Snapshot: snap}), "cat <&5; cat <&6; touch /data/x || echo"), "tool1 weights1\n")
	wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Snapshot: snap, Layers: []string{"weights"}})), api.CodeInvalidRequest, api.BlameClient)
}

func TestAJobsImagesMoveThroughTheStoreAndOutlastARestart(t *testing.T) {
	const size, count = 256 << 10, 30
	registry := it.StartRegistry(t)
	var names []string
	for i := range count {
		names = append(names, fmt.Sprint("task", i))
		registry.Push(t, names[i], it.Image{Layers: [][]byte{it.Tar(t, it.File(names[i], strings.Repeat("x", size)))}})
	}
	cfg := nodetest.Config(t, func(cfg *node.Config) { cfg.DefaultRegistry, cfg.ImageBudgetBytes = registry.Host, 20*size })
	n := nodetest.Start(t, cfg)
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	want(t, must(n.OpenJob(t.Context(), api.JobRequest{Name: "j", LeaseSeconds: 900, Images: names})).Prefetch.Pending, count)
	ok(t, n.Close())
	registry.Intercept(nil)

	n = nodetest.Start(t, cfg)
	await := func(what string, done func(p *api.Prefetch) bool) {
		testenv.Eventually(t, what, func() bool {
			p := must(n.GetJob(t.Context(), "j")).Prefetch
			return p.Pending == 0 && done(p)
		})
	}
	use := func(job string, names ...string) {
		for _, name := range names {
			ok(t, n.Destroy(t.Context(), create(t, n, api.CreateRequest{Image: name + ":latest", Job: job})))
		}
	}
	has := func(name string) bool { return strings.Contains(fmt.Sprint(must(n.ListImages(t.Context()))), name+" ") }
	await("the room is taken", func(p *api.Prefetch) bool { return p.Ready >= 10 && p.Ready < 20 && p.NoRoom == count-p.Ready })
	use("", names[20:]...)
	want(t, has("task0"), true)

	use("j", names[:8]...)
	await("those that were used have made way", func(p *api.Prefetch) bool { return p.Used == 8 && p.Ready >= 14 })
	ok(t, n.Close())
	n = nodetest.Start(t, cfg)
	await("it is where it was", func(p *api.Prefetch) bool { return p.Used == 8 && p.Ready >= 14 })
	want(t, has("task8") && has("task21"), true)

	must(n.DeleteJob(t.Context(), "j"))
	use("", names[:19]...)
	want(t, has("task21"), false)
}

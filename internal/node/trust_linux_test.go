package node_test

import (
	"bytes"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
)

func TestNoSandboxStartsOnWhatThePolicyRefuses(t *testing.T) {
	if testing.Short() {
		t.Skip("it is no matter of the kernel")
	}
	scanner, registry := imagetest.NewScanner(t), imagetest.StartRegistry(t)
	cfg := nodetest.Config(t, func(cfg *node.Config) {
		cfg.ImagePolicyFile = imagetest.Policy(t, "allow_host: true", "scan: {max_severity: low, command: "+scanner.Command()+"}")
	})
	n := nodetest.Start(t, cfg)
	maker := create(t, n, api.CreateRequest{})
	sh(t, n, maker, "mkdir /packages; touch /packages/xz")
	must(n.TagSnapshot(t.Context(), snapshotOf(t, n, maker, api.SnapshotRequest{}), api.TagRequest{Image: "app"}))
	running := create(t, n, api.CreateRequest{Image: "app"})
	snapshotOf(t, n, running, api.SnapshotRequest{Name: "saved"})
	wantRefused := func(code api.Code) {
		t.Helper()
		for _, err := range []error{
			errorOf(n.Create(t.Context(), api.CreateRequest{Image: "app"})),
			errorOf(n.Create(t.Context(), api.CreateRequest{Snapshot: "saved"})),
			errorOf(n.Fork(t.Context(), running, api.ForkRequest{Count: 1})),
			errorOf(n.ForkSnapshot(t.Context(), "saved", api.ForkRequest{Count: 1})),
			errorOf(n.Reset(t.Context(), running, api.ResetRequest{})),
			errorOf(n.TagSnapshot(t.Context(), "saved", api.TagRequest{Image: "laundered"})),
			errorOf(n.PushImage(t.Context(), api.PushRequest{Snapshot: "saved", Reference: registry.Host + "/laundered"}, nil)),
		} {
			wantError(t, err, code, api.BlameClient)
		}
		want(t, sh(t, n, running, "ls /packages"), "xz")
		must(n.Health(t.Context()))
	}
	scanner.Learn(t, "xz", "CRITICAL")
	want(t, must(n.ScanImage(t.Context(), api.ScanRequest{Image: "app"})).Passed, false)
	wantRefused(api.CodeImageVulnerable)
	ok(t, n.Close())

	cfg.ImagePolicyFile = imagetest.Policy(t, "allow_imports: true")
	n = nodetest.Start(t, cfg)
	wantRefused(api.CodeImageNotAllowed)
	wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{})), api.CodeImageNotAllowed, api.BlameClient)
}

func TestThePolicyHoldsForLayersDataSetsAndBuilds(t *testing.T) {
	if testing.Short() {
		t.Skip("it is no matter of the kernel")
	}
	scanner, registry := imagetest.NewScanner(t), imagetest.StartRegistry(t)
	scan := "scan: {max_severity: low, command: " + scanner.Command() + "}"
	cfg := nodetest.Config(t, func(cfg *node.Config) {
		cfg.DefaultRegistry, cfg.ImagePolicyFile = registry.Host, imagetest.Policy(t, "allow_host: true", "registries: [{match: '*'}]", scan)
	})
	registry.Push(t, "kit", imagetest.Image{Layers: [][]byte{imagetest.Tar(t, imagetest.File("kit", "tool"))}})
	n := nodetest.Start(t, cfg)
	build := func(dockerfile string) error {
		return errorOf(n.BuildImage(t.Context(), api.BuildRequest{Name: "built"}, bytes.NewReader(imagetest.Tar(t, imagetest.File("Dockerfile", dockerfile))), nil))
	}
	ok(t, build("FROM host\nCOPY --from=kit /kit /kit\nRUN cp /kit /copy"))
	want(t, sh(t, n, create(t, n, api.CreateRequest{Image: "built"}), "cat /copy"), "tool")
	scanner.Learn(t, "xz", "HIGH")
	wantError(t, build("FROM host\nRUN mkdir /packages && touch /packages/xz"), api.CodeImageVulnerable, api.BlameClient)
	wantError(t, build("FROM scratch\nCOPY Dockerfile /\nRUN never started"), api.CodeImageNotAllowed, api.BlameClient)
	wantError(t, errorOf(n.ImportLayer(t.Context(), "own", bytes.NewReader(imagetest.Tar(t)), api.LayerOptions{})), api.CodeImageNotAllowed, api.BlameClient)
	requests := []api.CreateRequest{{Layers: []string{"kit:latest"}}, {Volumes: []api.Volume{{Dataset: "kit", Path: "/data"}}}}
	for _, req := range requests {
		requests = append(requests, api.CreateRequest{Snapshot: snapshotOf(t, n, create(t, n, req), api.SnapshotRequest{})})
	}
	must(n.TagSnapshot(t.Context(), requests[2].Snapshot, api.TagRequest{Image: "tagged"}))
	ok(t, n.Close())

	cfg.ImagePolicyFile = imagetest.Policy(t, "allow_host: true", "allow_imports: true")
	n = nodetest.Start(t, cfg)
	for _, req := range append(requests, api.CreateRequest{Image: "built"}, api.CreateRequest{Image: "tagged"}) {
		wantError(t, errorOf(n.Create(t.Context(), req)), api.CodeImageNotAllowed, api.BlameClient)
	}
	ok(t, n.Close())
	cfg.ImagePolicyFile = imagetest.Policy(t, "allow_imports: true")
	n = nodetest.Start(t, cfg)
	wantError(t, build("FROM host\nRUN exit 1"), api.CodeImageNotAllowed, api.BlameClient)
}

package gateway_test

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// stores is a cluster whose images each have a file /version, and are used as layers over the host's.
type stores struct {
	*gatewaytest.Cluster
	t        *testing.T
	g        *gatewaytest.Gateway
	registry *it.Registry
}

func startStores(t *testing.T, nodes int, registry *it.Registry, change func(int, *node.Config)) *stores {
	s := &stores{t: t, registry: registry}
	s.Cluster = gatewaytest.Start(t, gatewaytest.Options{Nodes: nodes, Gateways: 1, Node: func(i int, cfg *node.Config) {
		if cfg.DefaultRegistry = registry.Host; change != nil {
			change(i, cfg)
		}
	}})
	s.g = s.Gateways[0]
	return s
}

func (s *stores) ok(results ...any) {
	s.t.Helper()
	if err, failed := results[len(results)-1].(error); failed {
		s.t.Fatal(err)
	}
}

func (s *stores) fails(err error, code api.Code, text string) {
	s.t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("got %v (%s), want %s with %q", err, api.CodeOf(err), code, text)
	}
}

func (s *stores) versionTar(version string) []byte { return it.Tar(s.t, it.File("version", version)) }

func (s *stores) imports(name, version string) {
	s.t.Helper()
	s.ok(s.g.ImportImage(s.t.Context(), name, bytes.NewReader(s.versionTar(version))))
}

func (s *stores) pushes(name, version string) {
	s.registry.Push(s.t, name, it.Image{Layers: [][]byte{s.versionTar(version)}})
}

func (s *stores) read(svc service.Service, req api.CreateRequest, path string) (string, error) {
	run, err := svc.RunOnce(s.t.Context(), api.RunRequest{Sandbox: req, Exec: api.ExecRequest{Argv: []string{"cat", path}}})
	if err != nil {
		return "", err
	}
	return run.Result.Stdout, nil
}

func (s *stores) version(svc service.Service, job, name string) (string, error) {
	return s.read(svc, api.CreateRequest{Job: job, Layers: []string{name}}, "/version")
}

func (s *stores) wantVersion(svc service.Service, job, name, want string) {
	s.t.Helper()
	if got, err := s.version(svc, job, name); got != want || err != nil {
		s.t.Fatalf("%s in job %q is %q, want %q; %v", name, job, got, want, err)
	}
}

// holders returns the nodes that are up and have an image.
func (s *stores) holders(name string) []*gatewaytest.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *gatewaytest.Node) bool {
		list, err := n.ListImages(s.t.Context())
		s.ok(err)
		return !s.g.Reaches(n.ID) || !slices.ContainsFunc(list.Images, func(image api.Image) bool { return image.Name == name })
	})
}

func (s *stores) others(than ...*gatewaytest.Node) []*gatewaytest.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *gatewaytest.Node) bool { return slices.Contains(than, n) })
}

func TestWhatIsMadeThroughAGatewayWorksOnEveryNode(t *testing.T) {
	t.Parallel()
	s, ctx := startStores(t, 3, it.StartRegistry(t), nil), t.Context()
	s.imports("imported", "i")
	s.ok(s.g.ImportLayer(ctx, "data", bytes.NewReader(s.versionTar("d")), api.LayerOptions{}))
	s.ok(s.g.BuildImage(ctx, api.BuildRequest{Name: "built", DockerfileText: "FROM host\nCOPY --from=imported /version /version\nRUN printf b >>/version\n"}, bytes.NewReader(it.Tar(t)), nil))
	box, err := s.g.Create(ctx, api.CreateRequest{})
	s.ok(err)
	s.ok(s.g.WriteFile(ctx, box.ID, "/version", strings.NewReader("t"), api.FileOptions{}))
	snap, err := s.g.CreateSnapshot(ctx, box.ID, api.SnapshotRequest{})
	s.ok(err)
	s.ok(s.g.TagSnapshot(ctx, snap.ID, api.TagRequest{Image: "tagged"}))
	s.ok(s.g.Destroy(ctx, box.ID))
	s.pushes("pinned", "p")
	s.ok(s.g.PinImage(ctx, api.PullRequest{Image: "pinned"}, nil))
	for name, want := range map[string]int{"imported": 2, "data": 2, "built": 2, "tagged": 2, "pinned": 3} {
		if got := len(s.holders(name)); got < want {
			t.Errorf("%s is on %d nodes", name, got)
		}
	}

	s.pushes("pinned", "moved since")
	s.Home(box.ID).Stop()
	late := s.AddNode()
	testenv.Eventually(t, "the new node has fetched what is pinned", func() bool { return slices.Contains(s.holders("pinned"), late) })
	for _, n := range s.others(s.Home(box.ID)) {
		for want, req := range map[string]api.CreateRequest{
			"i": {Layers: []string{"imported"}}, "ib": {Image: "built"}, "t": {Image: "tagged"}, "p": {Layers: []string{"pinned"}},
		} {
			if got, err := s.read(n, req, "/version"); got != want {
				t.Errorf("%+v has %q; %v", req, got, err)
			}
		}
		if got, err := s.read(n, api.CreateRequest{Volumes: []api.Volume{{Dataset: "data", Path: "/data"}}}, "/data/version"); got != "d" {
			t.Errorf("the data set has %q; %v", got, err)
		}
	}
	s.fails(s.g.RemoveImage(ctx, "pinned"), api.CodeImageInUse, "pinned")
	s.ok(s.g.UnpinImage(ctx, "pinned"))
	s.ok(s.g.RemoveImage(ctx, "pinned"))
	if left := s.holders("pinned"); len(left) > 0 {
		t.Errorf("%d nodes have what was removed", len(left))
	}
}

func TestANodeThatWasDownServesNothingStale(t *testing.T) {
	t.Parallel()
	s, ctx := startStores(t, 2, it.StartRegistry(t), nil), t.Context()
	absent, present := s.Nodes[0], s.Nodes[1]
	s.imports("replaced", "1")
	s.imports("removed", "1")
	s.pushes("pulled", "1")
	s.wantVersion(absent, "", "pulled", "1")
	box, err := absent.Create(ctx, api.CreateRequest{Layers: []string{"removed"}})
	s.ok(err)
	s.fails(s.g.RemoveImage(ctx, "removed"), api.CodeImageInUse, "")
	s.wantVersion(present, "", "removed", "1")

	absent.Stop()
	s.imports("replaced", "2")
	s.pushes("pulled", "2")
	s.ok(s.g.PullImage(ctx, api.PullRequest{Image: "pulled"}, nil))
	s.ok(s.g.RemoveImage(ctx, "removed"))
	present.Unplug()
	absent.Restart()
	_, err = s.version(s.g, "", "replaced")
	s.fails(err, api.CodeUnavailable, "no node that answers has a copy")
	_, err = s.version(s.g, "", "removed")
	s.fails(err, api.CodeImageNotFound, "removed")
	s.wantVersion(s.g, "", "pulled", "2")
	if result, err := s.g.Exec(ctx, box.ID, api.ExecRequest{Command: "cat /version"}); err != nil || result.Stdout != "1" {
		t.Errorf("a sandbox of the removed image has %+v; %v", result, err)
	}

	present.Plug()
	testenv.Eventually(t, "it has two copies again", func() bool { return len(s.holders("replaced")) == 2 })
	s.wantVersion(absent, "", "replaced", "2")
}

func TestAJobResolvesEachNameOnce(t *testing.T) {
	t.Parallel()
	s, ctx := startStores(t, 2, it.StartRegistry(t), nil), t.Context()
	s.pushes("pulled", "1")
	s.pushes("refreshed", "1")
	s.imports("imported", "1")
	names := []string{"pulled", "refreshed", "imported"}
	s.ok(s.g.OpenJob(ctx, api.JobRequest{Name: "train"}))
	for _, name := range names {
		s.wantVersion(s.Nodes[0], "train", name, "1")
	}
	s.pushes("pulled", "2")
	s.pushes("refreshed", "2")
	s.ok(s.g.PullImage(ctx, api.PullRequest{Image: "refreshed"}, nil))
	s.imports("imported", "2")
	s.AddNode()
	replica := s.AddGateway()
	s.ok(replica.ListImages(ctx))
	for _, name := range names {
		s.wantVersion(replica, "train", name, "1")
		for _, n := range s.Nodes {
			s.wantVersion(n, "train", name, "1")
		}
	}
	s.wantVersion(s.g, "other", "imported", "2")
	s.wantVersion(s.g, "", "refreshed", "2")

	s.Nodes[0].Stop()
	s.Nodes[0].Restart()
	s.Nodes[1].Unplug()
	s.ok(s.g.ListImages(ctx))
	s.wantVersion(s.Nodes[0], "train", "imported", "1")
	s.ok(s.g.DeleteJob(ctx, "train"))
	s.ok(s.Nodes[0].OpenJob(ctx, api.JobRequest{Name: "train"}))
	s.Nodes[1].Plug()
	s.ok(s.g.ListImages(ctx))
	s.wantVersion(s.Nodes[0], "train", "refreshed", "2")
}

func TestImagesOutlastTheirRegistry(t *testing.T) {
	t.Parallel()
	registry, _ := it.StartDockerRegistry(t)
	s, ctx := startStores(t, 3, registry, nil), t.Context()
	s.pushes("pulled", "p")
	s.pushes("met", "m")
	s.ok(s.g.PullImage(ctx, api.PullRequest{Image: "pulled"}, nil))
	s.wantVersion(s.g, "train", "met", "m")
	registry.Intercept(it.Refuse(http.StatusBadGateway))
	s.imports("imported", "i")
	s.wantVersion(s.others(s.holders("pulled")...)[0], "", "pulled", "p")
	s.wantVersion(s.others(s.holders("met")...)[0], "train", "met", "m")
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	s.wantVersion(s.others(s.holders("met")...)[0], "", "met", "m")
	for _, n := range s.Nodes {
		s.wantVersion(n, "", "imported", "i")
	}
}

func TestRolloutsAreGradedWhereTheyRun(t *testing.T) {
	t.Parallel()
	s, ctx := startStores(t, 2, it.StartRegistry(t), nil), t.Context()
	task, err := s.g.UploadTask(ctx, bytes.NewReader(it.Tar(t,
		it.File("task.toml", ""), it.File("instruction.md", "Copy /question to /answer."),
		it.File("environment/Dockerfile", "FROM host\nRUN cat /proc/sys/kernel/random/uuid >/question\n"),
		it.File("solution/solve.sh", "#!/bin/sh\ncp /question /answer\n").WithMode(0o755),
		it.File("tests/test.sh", "#!/bin/sh\ncmp /question /answer && r=1 || r=0\necho $r >/logs/verifier/reward.txt\n").WithMode(0o755),
	)), api.TaskOptions{Name: "copy"})
	s.ok(err)
	first := s.holders(task.Image)
	first[0].Stop()
	s.AddNode()
	batch, err := s.g.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 2})
	s.ok(err)
	for _, n := range s.others(first[0]) { // whatever placement has chosen
		more, err := n.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 1})
		s.ok(err)
		batch.Sandboxes = append(batch.Sandboxes, more.Sandboxes...)
	}
	for i, box := range batch.Sandboxes {
		if i != 0 {
			s.ok(s.g.Solve(ctx, box.ID, api.SolveRequest{}))
		}
		grade, err := s.g.Grade(ctx, box.ID, api.GradeRequest{})
		if s.ok(err); grade.Reward == nil || *grade.Reward != float64(min(i, 1)) || box.ImageID != batch.Sandboxes[0].ImageID {
			t.Errorf("rollout %d, of image %s, has %+v", i, box.ImageID, grade)
		}
		s.ok(s.g.Destroy(ctx, box.ID))
	}
	if list, err := s.g.ListTasks(ctx); err != nil || len(list.Tasks) != 1 {
		t.Errorf("the tasks are %+v; %v", list, err)
	}
	s.ok(s.g.DeleteTask(ctx, task.ID))
	first[0].Restart()
	list, err := s.g.ListTasks(ctx)
	_, missing := first[0].GetTask(ctx, task.ID)
	if err != nil || len(list.Tasks) > 0 || api.CodeOf(missing) != api.CodeTaskNotFound || len(s.holders(task.Image)) > 0 {
		t.Errorf("a deleted task is left: %+v; %v", list, errors.Join(err, missing))
	}
}

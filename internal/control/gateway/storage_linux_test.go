package gateway_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// stores is a cluster whose images each have a file /version, and are used as layers over the host's.
type stores struct {
	site
	g        *gatewaytest.Gateway
	registry *it.Registry
}

func startStores(t *testing.T, nodes int, registry *it.Registry, change func(int, *node.Config)) *stores {
	s := &stores{site: site{T: t}, registry: registry}
	s.Cluster = gatewaytest.Start(t, gatewaytest.Options{Nodes: nodes, Gateways: 1, Node: func(i int, cfg *node.Config) {
		if cfg.DefaultRegistry = registry.Host; change != nil {
			change(i, cfg)
		}
	}})
	s.g = s.Gateways[0]
	return s
}

func (s *stores) fails(err error, code api.Code, text string) {
	s.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		s.Fatalf("got %v (%s), want %s with %q", err, api.CodeOf(err), code, text)
	}
}

func (s *stores) versionTar(version string) []byte { return it.Tar(s.T, it.File("version", version)) }

func (s *stores) imports(name, version string) {
	s.Helper()
	s.ok(s.g.ImportImage(s.Context(), name, bytes.NewReader(s.versionTar(version))))
}

func (s *stores) pushes(name, version string) {
	s.registry.Push(s.T, name, it.Image{Layers: [][]byte{s.versionTar(version)}})
}

func (s *stores) read(svc service.Service, req api.CreateRequest, path string) (string, error) {
	run, err := svc.RunOnce(s.Context(), api.RunRequest{Sandbox: req, Exec: api.ExecRequest{Argv: []string{"cat", path}}})
	if err != nil {
		return "", err
	}
	return run.Result.Stdout, nil
}

func (s *stores) version(svc service.Service, job, name string) (string, error) {
	return s.read(svc, api.CreateRequest{Job: job, Layers: []string{name}}, "/version")
}

func (s *stores) wantVersion(svc service.Service, job, name, want string) {
	s.Helper()
	if got, err := s.version(svc, job, name); got != want || err != nil {
		s.Fatalf("%s in job %q is %q, want %q; %v", name, job, got, want, err)
	}
}

// holders returns the nodes that are up and have an image.
func (s *stores) holders(name string) []*gatewaytest.Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *gatewaytest.Node) bool {
		list, err := n.ListImages(s.Context())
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

	leaving := s.holders("imported")[0]
	s.ok(s.g.SetDraining(ctx, leaving.ID, true))
	testenv.Eventually(t, "the others have made up for a draining node's copy", func() bool { return len(s.holders("imported")) == 3 })
	s.ok(s.g.SetDraining(ctx, leaving.ID, false))
	s.ok(s.g.OpenJob(ctx, api.JobRequest{Name: "train", Datasets: []string{"data"}}))

	s.pushes("pinned", "moved since")
	s.Home(box.ID).Stop()
	late := s.AddNode()
	testenv.Eventually(t, "the new node has what is pinned or named ahead", func() bool {
		return slices.Contains(s.holders("pinned"), late) && slices.Contains(s.holders("data"), late)
	})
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
	s, ctx := startStores(t, 2, it.StartRegistry(t), func(_ int, cfg *node.Config) { cfg.MaxSandboxes = 2 }), t.Context()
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
	batch, err := s.g.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 3}) // which no one node has room for
	s.ok(err)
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

func TestALazyImageComesFromPeersThatNobodyNamed(t *testing.T) {
	t.Parallel()
	s, ctx := startStores(t, 2, it.StartRegistry(t), func(_ int, cfg *node.Config) { cfg.LazyRepository = "lazy" }), t.Context()
	noise, random := make([]byte, 2<<20), rand.NewChaCha8([32]byte{})
	// On a busy machine a peer may be too slow, and is then passed over.
	testenv.Eventually(t, "a second node needs none of the registry's blobs", func() bool {
		_, _ = random.Read(noise)
		s.registry.Push(t, "big", it.Image{Layers: [][]byte{it.Tar(t, it.File("version", "lazy"), it.File("noise", string(noise)))}})
		s.ok(s.g.ConvertImage(ctx, api.ConvertRequest{Image: "big"}, nil))
		pulled, err := s.g.PullImage(ctx, api.PullRequest{Image: "big", Whole: true}, nil)
		if s.ok(err); !pulled.Lazy {
			testenv.Missing(t, "this machine loads nothing lazily")
		}
		before := s.registry.Gets("lazy/blobs/")
		s.ok(s.g.PinImage(ctx, api.PullRequest{Image: "big"}, nil))
		s.ok(s.g.UnpinImage(ctx, "big"))
		return before > 0 && s.registry.Gets("lazy/blobs/") == before && len(s.holders("big")) == 2
	})

	for _, n := range s.Nodes { // which forget the blocks that they had for their peers
		n.Stop()
		n.Restart()
	}
	s.registry.Intercept(it.Refuse(http.StatusBadGateway))
	late := s.AddNode()
	s.ok(s.g.ListImages(ctx))
	s.wantVersion(late, "", "big", "lazy")
}

func TestEachNodeHoldsACopyToItsOwnPolicy(t *testing.T) {
	t.Parallel()
	scanner := it.NewScanner(t)
	s, ctx := startStores(t, 2, it.StartRegistry(t), func(i int, cfg *node.Config) {
		if cfg.ImagePolicyFile = it.Policy(t, "allow_host: true"); i < 2 {
			cfg.ImagePolicyFile = it.Policy(t, "allow_host: true", "allow_imports: true", "scan: {max_severity: low, command: "+scanner.Command()+"}")
		}
	}), t.Context()
	s.ok(s.g.ImportImage(ctx, "app", bytes.NewReader(it.Tar(t, it.File("version", "1"), it.File("packages/xz", "")))))
	s.wantVersion(s.g, "", "app", "1")
	strict := s.AddNode()
	s.ok(s.g.ListImages(ctx))
	_, err := s.version(strict, "", "app")
	s.fails(err, api.CodeImageNotAllowed, "app")
	scanner.Learn(t, "xz", "CRITICAL")
	if scan, err := s.g.ScanImage(ctx, api.ScanRequest{Image: "app"}); err != nil || scan.Passed {
		t.Fatalf("the scan is %+v; %v", scan, err)
	}
	for _, n := range s.others(strict) {
		_, err := s.version(n, "", "app")
		s.fails(err, api.CodeImageVulnerable, "app")
	}

	s.Nodes[1].Unplug()
	for i := 0; !strings.Contains(fmt.Sprint(err), "alone"); i++ { // until a name falls to the node that takes imports
		_, err = s.g.ImportImage(ctx, fmt.Sprint("app", i), bytes.NewReader(s.versionTar("1")))
		s.fails(err, api.CodeImageNotAllowed, "")
	}
}

func TestAProjectHasItsOwnImagesAndTasksOnEveryNode(t *testing.T) {
	t.Parallel()
	s := startStores(t, 2, it.StartRegistry(t), nil)
	directory, err := access.Open(t.TempDir(), gatewaytest.Key)
	s.ok(err)
	enter := func(project string, svc service.Service) (context.Context, service.Service) {
		s.ok(directory.SetProject(api.Project{Name: project}))
		key, err := directory.CreateKey(t.Context(), api.KeyRequest{Project: project})
		s.ok(err)
		ctx, svc, leave := directory.Enter(t.Context(), svc, directory.Bearer(key.Secret))
		t.Cleanup(leave)
		return ctx, svc
	}
	s.imports("app", "shared")
	ctx, red := enter("red", s.g)
	s.ok(red.ImportImage(ctx, "app", bytes.NewReader(s.versionTar("red"))))
	task, err := red.UploadTask(ctx, bytes.NewReader(it.Tar(t,
		it.File("task.toml", ""), it.File("instruction.md", "Wait."), it.File("environment/Dockerfile", "FROM app\n"), it.File("tests/test.sh", "true"),
	)), api.TaskOptions{})
	s.ok(err)

	late := s.AddNode()
	s.ok(s.g.ListImages(t.Context()))
	s.ok(late.BuildImage(service.WithBuildScope(t.Context(), access.BuildScope(late.Node, "red")), api.BuildRequest{Name: "on-red", DockerfileText: "FROM app\n"}, bytes.NewReader(it.Tar(t)), nil))
	s.wantVersion(late, "", "on-red", "red")
	for _, svc := range []service.Service{s.g, late} {
		blueCtx, blue := enter("blue", svc)
		s.wantVersion(blue, "", "app", "shared")
		_, err = blue.GetTask(blueCtx, task.ID)
		s.fails(err, api.CodeTaskNotFound, "")
		ctx, red = enter("red", svc)
		s.wantVersion(red, "", "app", "red")
		s.ok(red.GetTask(ctx, task.ID))
	}
}

func TestATrajectoryOutlivesItsNode(t *testing.T) {
	t.Parallel()
	registry, _ := it.StartDockerRegistry(t)
	key := filepath.Join(t.TempDir(), "key")
	s, ctx := startStores(t, 0, registry, func(_ int, cfg *node.Config) { cfg.TierRepository, cfg.KeyFile = registry.Host+"/cold", key }), t.Context()
	s.ok(os.WriteFile(key, bytes.Repeat([]byte("k"), 32), 0o600))
	gone, survivor := s.AddNode(), s.AddNode()
	s.ok(s.g.ListImages(ctx))
	run, err := gone.RunOnce(ctx, api.RunRequest{Exec: api.ExecRequest{Command: "echo ended"}})
	s.ok(err)
	live, err := gone.Create(ctx, api.CreateRequest{})
	s.ok(err)
	wantSame := func(svc service.Service, id string, want *api.EventList) {
		t.Helper()
		if got, err := svc.Events(ctx, id, api.EventsRequest{}); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v; %v", got, want, err)
		}
	}
	ended, err := s.g.Events(ctx, run.SandboxID, api.EventsRequest{})
	s.ok(err)
	gone.Unplug()
	testenv.Eventually(t, "the node has shipped", func() bool {
		_, err := s.g.Events(ctx, live.ID, api.EventsRequest{})
		return err == nil
	})
	wantSame(s.g, run.SandboxID, ended)
	_, err = s.g.Events(ctx, live.ID, api.EventsRequest{Cursor: "1", WaitSeconds: 1})
	s.fails(err, api.CodeUnavailable, "does not answer")

	s.ok(gone.Exec(ctx, live.ID, api.ExecRequest{Command: "echo last"}))
	gone.Stop()
	s.Nodes = []*gatewaytest.Node{survivor}
	fresh := s.AddGateway() // which has never heard of that node
	wantSame(fresh, run.SandboxID, ended)
	if page, err := fresh.Events(ctx, live.ID, api.EventsRequest{Cursor: "2"}); err != nil || len(page.Events) == 0 || page.Events[0].Result.Stdout != "last\n" {
		t.Errorf("what came just before the stop is %+v; %v", page, err)
	}
	_, err = fresh.Events(ctx, gone.ID+strings.Repeat("a", 16), api.EventsRequest{})
	s.fails(err, api.CodeSandboxNotFound, "")
	registry.Intercept(it.Refuse(http.StatusForbidden))
	_, err = fresh.Events(ctx, live.ID, api.EventsRequest{})
	s.fails(err, api.CodeRegistryUnavailable, "tier repository")
}

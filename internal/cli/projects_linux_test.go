package cli_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

// project makes or changes one, and returns the holder of a new key to it.
func (u *user) project(name string, flags ...string) (*user, string) {
	u.ok(append([]string{"project", "set", name}, flags...)...)
	key := u.ok("key", "create", "--project", name)
	return u.with("SANDLOT_API_KEY=" + key), key
}

func connect(t *testing.T, url, key string) *client.Client {
	c, err := client.New(url, key, client.WithRetryFor(0))
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func TestAProjectsNamesAreItsOwnAndShowNoPrefix(t *testing.T) {
	server, admin, url := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	own, key := admin.project("proj")
	other, _ := admin.project("other")
	id := own.ok("create")
	own.ok("exec", id, "-c", "echo private > /f")
	own.ok("snapshot", "create", id, "--name", "b")
	for _, name := range []string{"localhost:5000/team/task:17", "registry.example/task"} {
		own.ok("snapshot", "tag", "b", name)
		equal(t, "its image", parse[api.Sandbox](t, own.ok("create", "--json", "--image", name)).Image, name)
		equal(t, "it is listed", strings.Contains(own.ok("image", "ls", "--json"), `"`+name+`"`), true)
		other.refused(api.CodeImageNotFound, "create", "--image", name)
	}
	equal(t, "the other's list has it", strings.Contains(other.ok("image", "ls"), "task"), false)
	own.refused(api.CodeImageNotFound, "create", "--image", "localhost:5001/team/task:17")

	own.ok("job", "open", "over")
	own.ok("job", "rm", "over")
	for mention, args := range map[string][]string{
		`snapshot "none"`:                   {"create", "--snapshot", "none"},
		`snapshot "b"`:                      {"snapshot", "create", id, "--name", "b"},
		`job "over"`:                        {"create", "--job", "over"},
		`job "a b"`:                         {"create", "--job", "a b"},
		`name "a b"`:                        {"job", "open", "a b"},
		"image localhost:5000/team/task:17": {"image", "rm", "localhost:5000/team/task:17"},
		" Upper":                            {"snapshot", "tag", "b", "Upper"},
		"image proj:3":                      {"create", "--image", "proj:3"},
	} {
		if got := own.run(nil, args...); got.status == 0 || !strings.Contains(got.stderr, mention) || strings.Contains(got.stderr, ".invalid") {
			t.Errorf("%q: got %+v, want %s", args, got, mention)
		}
	}
	batch, err := connect(t, url, key).RunBatch(t.Context(), api.RunBatchRequest{Runs: []api.RunRequest{{Sandbox: api.CreateRequest{Job: "over"}, Exec: api.ExecRequest{Command: "true"}}}})
	check(t, err)
	equal(t, "an error within a reply", strings.Contains(batch.Runs[0].Error.Detail, `job "over"`), true)

	c, parking := connect(t, url, key), api.JobRequest{Name: "parks", LeaseSeconds: 600, OnLapse: api.ActionPause}
	former, err := c.OpenJob(t.Context(), parking)
	check(t, err)
	latest, err := c.OpenJob(t.Context(), parking)
	check(t, err)
	equal(t, "the owner "+latest.Owner+" starts with the job's name", strings.HasPrefix(latest.Owner, "parks:"), true)
	_, err = c.RenewJob(api.WithOwner(t.Context(), "another:x, "+former.Owner), "parks")
	equal(t, "a former owner", api.CodeOf(err), api.CodeJobFenced)
	_, err = c.RenewJob(api.WithOwner(t.Context(), latest.Owner), "parks")
	check(t, err)
}

func TestANewProjectInheritsNothingWithItsName(t *testing.T) {
	u := newUser(t)
	server, admin, url := u.serveWith()
	run := func(key, command string) (*api.RunResult, error) {
		return connect(t, url, key).RunOnce(api.WithIdempotencyKey(t.Context(), "same"), api.RunRequest{Exec: api.ExecRequest{Command: command}})
	}
	old, key := admin.project("a")
	other, _ := admin.project("b")
	old.ok("job", "open", "run", "--on-finding", "kill", "--lease", "10m")
	old.ok("job", "open", "over")
	old.ok("job", "rm", "over")
	id := old.ok("create", "--job", "run", "--watch", "/tests")
	old.refused(api.CodeSandboxLost, "exec", id, "-c", "cat /tests/x; sleep 900")
	old.refused(api.CodeSandboxLost, "usage", id)
	other.refused(api.CodeSandboxNotFound, "usage", id)
	_, err := run(key, "echo old")
	check(t, err)
	admin.ok("project", "rm", "a")
	server.stop()

	server, admin, url = u.serveWith("--monitor=false")
	defer server.stop()
	heir, key := admin.project("a")
	heir.refused(api.CodeSandboxNotFound, "events", id)
	equal(t, "its jobs", len(parse[api.JobList](t, heir.ok("job", "ls", "--json")).Jobs), 0)
	equal(t, "its findings", heir.ok("audit")+heir.ok("audit", id)+admin.ok("audit", "--project", "a"), "")
	equal(t, "the operator's findings", len(parse[api.FindingList](t, admin.ok("audit", "--json")).Findings), 1)
	_, err = run(key, "echo new")
	check(t, err)
	heir.ok("rm", heir.ok("create", "--job", "over"))
	equal(t, "an import", heir.run(bytes.NewReader(it.Tar(t, it.File("f", ""))), "image", "import", "-", "task").status, 0)
	admin.refused(api.CodeInvalidRequest, "project", "rm", "a")
}

func TestAProjectPullsWithoutTheNodesCredentials(t *testing.T) {
	registry, dir := it.StartRegistry(t), t.TempDir()
	for _, name := range []string{"private", "public"} {
		registry.Push(t, name, it.Image{Layers: [][]byte{it.Tar(t, it.File(name, ""))}})
	}
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if _, password, _ := r.BasicAuth(); password == "right" || strings.HasPrefix(r.URL.Path, "/v2/public/") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	check(t, os.WriteFile(dir+"/config.json", fmt.Appendf(nil, `{"auths": {%q: {"username": "ann", "password": "right"}}}`, registry.Host), 0o600))
	u := newUser(t).with("DOCKER_CONFIG="+dir, "SANDLOT_DEFAULT_REGISTRY="+registry.Host)
	server, admin, _ := u.serveWith("--no-pull=false", "--monitor=false")
	defer server.stop()
	plain, _ := admin.project("plain")
	trusted, _ := admin.project("trusted", "--registry-credentials")

	for range 2 { // the second time, the store has it
		plain.refused(api.CodeRegistryDenied, "image", "pull", "private")
		plain.refused(api.CodeRegistryDenied, "create", "--image", "private")
		equal(t, "it is listed", strings.Contains(plain.ok("image", "ls"), "private"), false)
		trusted.ok("create", "--image", "private")
	}
	admin.ok("create", "--image", "public")
	plain.ok("create", "--image", "public")
	equal(t, "a public one is listed", strings.Contains(plain.ok("image", "ls"), "public"), true)
}

func TestAProjectIsHeldToItsQuotasAndScopes(t *testing.T) {
	dir := t.TempDir()
	server, admin, url := newUser(t).serveWith("--volume-root", dir, "--monitor=false")
	defer server.stop()
	own, key := admin.project("a", "--cpus", "1", "--memory-mb", "256", "--disk-mb", "256")
	c, half := connect(t, url, key), api.CreateRequest{CPUs: 0.5, MemoryMB: 128, DiskMB: 128}
	_, err := c.Create(t.Context(), half)
	check(t, err)
	for quota, req := range map[string]api.CreateRequest{
		"cpus": {CPUs: 0.6, MemoryMB: 128, DiskMB: 128}, "memory_mb": {CPUs: 0.5, MemoryMB: 129, DiskMB: 128}, "disk_mb": {CPUs: 0.5, MemoryMB: 128, DiskMB: 129},
	} {
		if _, err := c.Create(t.Context(), req); api.CodeOf(err) != api.CodeQuotaExceeded || !strings.Contains(err.Error(), quota) {
			t.Errorf("over its %s: got %v", quota, err)
		}
	}
	last, err := c.Create(t.Context(), half)
	check(t, err)

	mounting := api.CreateRequest{Volumes: []api.Volume{{HostPath: dir, Path: "/v"}}}
	_, err = c.Create(t.Context(), mounting)
	equal(t, "a project's volume", api.CodeOf(err), api.CodeVolumeDenied)
	_, err = connect(t, url, "admin").Create(t.Context(), mounting)
	check(t, err)
	_, err = c.Metrics(t.Context(), api.MetricsRequest{})
	equal(t, "a project's metrics", api.CodeOf(err), api.CodeForbidden)

	own.ok("snapshot", "create", last.ID, "--name", "b")
	scoped := func(scope string) *user {
		return admin.with("SANDLOT_API_KEY=" + admin.ok("key", "create", "--project", "a", "--scope", scope))
	}
	runner, keeper := scoped("run"), scoped("images")
	for _, args := range [][]string{{"image", "pull", "task"}, {"image", "import", "-", "task"}, {"snapshot", "tag", "b", "task"}, {"image", "rm", "task"}} {
		runner.refused(api.CodeForbidden, args...)
	}
	runner.ok("exec", last.ID, "true")
	keeper.refused(api.CodeForbidden, "exec", last.ID, "true")
	keeper.ok("snapshot", "tag", "b", "task")
	keeper.ok("image", "rm", "task")
}

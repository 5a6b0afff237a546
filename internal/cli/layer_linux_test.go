package cli_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func TestLayersAndDataSetsAreAProjectsOwn(t *testing.T) {
	server, admin, _ := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	own, _ := admin.project("own")
	other, _ := admin.project("other")
	dir := t.TempDir()
	check(t, errors.Join(os.WriteFile(dir+"/f", []byte("private "), 0o600), os.Chown(dir+"/f", 5, 5)))
	first := parse[api.Image](t, own.ok("layer", "import", dir, "repo:1", "--path", "/work", "--json"))
	equal(t, "the same directory again", parse[api.Image](t, own.ok("layer", "import", dir, "repo:1", "--path", "/work", "--json")), first)
	equal(t, "a tar", own.run(bytes.NewReader(it.Tar(t, it.File("w", "weights "))), "dataset", "import", "-", "weights:v3", "--owner", "7:8").status, 0)

	s := parse[api.Sandbox](t, own.ok("create", "--json", "--layer", "repo:1", "--dataset", "weights:v3:/models"))
	equal(t, "its names", s.Layers[0]+" "+s.Volumes[0].Dataset+" "+s.ImageIDs["repo:1"], "repo:1 weights:v3 "+first.ID)
	equal(t, "its files", own.ok("exec", s.ID, "-c", "cat /work/f /models/w; stat -c %u:%g /work/f /models/w; echo made > /new"), "private weights 0:0\n7:8")
	own.ok("snapshot", "create", s.ID, "--name", "s")
	own.ok("snapshot", "tag", "--changes-only", "s", "changes")
	equal(t, "a snapshot's layer", own.ok("run", "--layer", "changes", "--", "sh", "-c", "cat /new; [ ! -e /work ]"), "made")
	equal(t, "a fork", own.ok("exec", own.ok("fork", s.ID), "cat", "/work/f", "/models/w"), "private weights")
	own.ok("job", "open", "j", "--image", "repo:1", "--dataset", "weights:v3")
	equal(t, "its job", parse[api.Prefetch](t, own.ok("job", "prefetch", "j", "--json")).Ready, 2)
	equal(t, "a prefix shows", strings.Contains(own.ok("events", s.ID)+own.ok("ls", "--json"), ".invalid"), false)

	stored := parse[api.SandboxList](t, admin.ok("ls", "--json")).Sandboxes[0].Layers[0]
	for _, name := range []string{"repo:1", stored} {
		other.refused(api.CodeImageNotFound, "create", "--layer", name)
		other.refused(api.CodeImageNotFound, "create", "--dataset", name+":/data")
	}
	other.refused(api.CodeImageNotFound, "job", "open", "--dataset", stored)
	other.refused(api.CodeImageNotFound, "job", "prefetch", other.ok("job", "open", "--image", "repo:1"))
	own.refused(api.CodeForbidden, "image", "pin", "repo:1")
	own.refused(api.CodeInvalidRequest, "create", "--dataset", "weights:v3")
	own.refused(api.CodeInvalidRequest, "layer", "import", dir+"/missing", "x")
}

func TestPinsAndListsOfImages(t *testing.T) {
	registry, list := it.StartRegistry(t), t.TempDir()+"/list"
	for _, name := range []string{"a", "b"} {
		registry.Push(t, name, it.Image{Layers: [][]byte{it.Tar(t, it.File(name, ""))}})
	}
	server, u, _ := newUser(t).with("SANDLOT_DEFAULT_REGISTRY="+registry.Host).serveWith("--no-pull=false", "--monitor=false")
	defer server.stop()
	got := u.run(nil, "image", "pin", "missing", "a")
	if got.status != 1 || !strings.Contains(got.stdout, "pinned") || !strings.Contains(got.stderr, "missing") {
		t.Errorf("pin: %+v", got)
	}
	equal(t, "unpin", u.ok("image", "unpin", "a", "--json"), `{"unpinned":["a"]}`)
	u.ok("image", "rm", "a")

	for _, text := range []string{"\uFEFF# tasks\r\na # first\r\n\r\n  b", "\xff\xfea\x00\n\x00b\x00"} {
		check(t, os.WriteFile(list, []byte(text), 0o600))
		equal(t, text, parse[api.Prefetch](t, u.ok("job", "prefetch", "--json", u.ok("job", "open", "--images-from", list))).Ready, 2)
	}
	check(t, os.WriteFile(list, []byte("a b"), 0o600))
	u.refused(api.CodeInvalidRequest, "job", "open", "--images-from", list)
}

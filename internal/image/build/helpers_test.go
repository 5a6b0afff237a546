//go:build linux

package build_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// baseImage has BusyBox, with /bin a link into /usr as in Debian.
func baseImage(t testing.TB) it.Image {
	entries := []it.Entry{
		it.Dir("usr"), it.Dir("usr/bin"), it.Symlink("bin", "usr/bin"), it.Dir("etc"), it.Dir("proc"), it.Dir("sys"), it.Dir("dev"),
		it.Dir("tmp").WithMode(0o1777), it.Dir("home"), it.Dir("home/app").WithOwner(1000, 1000).WithMode(0o750),
		it.File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
		it.File("etc/group", "root:x:0:\napp:x:1000:\nstaff:x:50:app\n"),
		it.Dir("old"), it.File("old/a", "a"), it.File("old/b", "b"),
		it.File("usr/bin/busybox", string(must(os.ReadFile(testenv.Program(t, "busybox"))))).WithMode(0o755),
	}
	for applet := range strings.FieldsSeq("sh cat chmod chown cp dd echo find id ln ls mkdir mkfifo mv pwd rm sleep sort stat touch wget yes head") {
		entries = append(entries, it.Symlink("usr/bin/"+applet, "busybox"))
	}
	return it.Image{Config: it.Config{Env: []string{"KEPT=base"}, Cmd: []string{"sh"}, Labels: map[string]string{"from": "base"}}, Layers: [][]byte{it.Tar(t, entries...)}}
}

func baseArchive(t testing.TB) []byte {
	return it.DockerArchive(t, it.Tagged{Tag: "base:latest", Image: baseImage(t)})
}

// site is a node that has the image "base".
type site struct {
	*node.Node
	t testing.TB
}

func newSite(t testing.TB, changes ...func(*node.Config)) site {
	s := site{nodetest.Open(t, changes...), t}
	must(s.ImportImage(t.Context(), "base", bytes.NewReader(baseArchive(t))))
	return s
}

// outcome is what a build did.
type outcome struct {
	image  *api.Image
	err    error
	output string
	events int
	cached []int // lines
}

func (s site) try(ctx context.Context, req api.BuildRequest, watch func(api.BuildEvent), files ...it.Entry) (o outcome) {
	if req.Name == "" {
		req.Name = "built"
	}
	o.image, o.err = s.BuildImage(ctx, req, bytes.NewReader(it.Tar(s.t, files...)), func(event api.BuildEvent) {
		if o.events, o.output = o.events+1, o.output+event.Data; event.Cached {
			o.cached = append(o.cached, event.Line)
		}
		if watch != nil {
			watch(event)
		}
	})
	slices.Sort(o.cached)
	return o
}

func (s site) build(req api.BuildRequest, files ...it.Entry) outcome {
	s.t.Helper()
	o := s.try(s.t.Context(), req, nil, files...)
	if o.err != nil {
		s.t.Fatalf("%v\n%s", o.err, o.output)
	}
	return o
}

func text(dockerfile string) api.BuildRequest { return api.BuildRequest{DockerfileText: dockerfile} }

// shell returns what a script prints in a sandbox of an image.
func (s site) shell(image, script string) string {
	s.t.Helper()
	run := must(s.RunOnce(s.t.Context(), api.RunRequest{Sandbox: api.CreateRequest{Image: image}, Exec: api.ExecRequest{Command: script}}))
	return strings.TrimSpace(run.Result.Stdout + run.Result.Stderr)
}

func (s site) sandboxes() []api.Sandbox {
	return must(s.List(s.t.Context(), api.ListRequest{})).Sandboxes
}

func wantError(t testing.TB, err error, code api.Code, mention string) {
	t.Helper()
	if err == nil || service.AsError(err).Code != code || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %s %.400v, want %s with %q", api.CodeOf(err), err, code, mention)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func readAll(r io.Reader) string { return string(must(io.ReadAll(r))) }

package servicetest

import (
	"bytes"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

var layerChecks = []check{
	{"StackInOrder", stackInOrder},
	{"BadLayers", badLayers},
	{"DataSetsAreReadOnly", dataSetsAreReadOnly},
	{"ASnapshotBecomesALayer", aSnapshotBecomesALayer},
	{"Pins", pins},
	{"AJobFetchesAhead", aJobFetchesAhead},
}

// layer imports one under a new name.
func (t *trial) layer(opts api.LayerOptions, entries ...it.Entry) *api.Image {
	t.Helper()
	image, err := t.svc.ImportLayer(t.ctx, t.imageName(), bytes.NewReader(it.Gzip(t, it.Tar(t, entries...))), opts)
	t.ok(err)
	return image
}

func stackInOrder(t *trial) {
	base := t.layer(api.LayerOptions{}, it.File("work/a", "base"), it.File("work/b", "base"), it.File("work/gone", ""))
	workspace := t.layer(api.LayerOptions{Path: "/work"}, it.File("b", "workspace"), it.File("c", "workspace"), it.Whiteout("gone"))
	registry := it.StartRegistry(t)
	registry.Push(t, "toolkit", it.Image{Layers: [][]byte{it.Tar(t, it.File("work/c", "toolkit"))}})
	names := []string{workspace.Name, registry.Host + "/toolkit"}

	s := t.create(api.CreateRequest{Image: base.Name, Layers: names})
	t.equal("files", []string{t.read(s.ID, "/work/a"), t.read(s.ID, "/work/b"), t.read(s.ID, "/work/c")}, "[base workspace toolkit]")
	t.fails("a deleted file", errorOf(t.svc.ReadFile(t.ctx, s.ID, "/work/gone")), api.CodePathNotFound)
	t.equal("record", []any{s.Layers, s.ImageID, s.ImageIDs[workspace.Name]}, []any{names, base.ID, workspace.ID})
	t.equal("the image alone", t.read(t.create(api.CreateRequest{Image: base.Name}).ID, "/work/b"), "base")
	t.fails("remove in use", t.svc.RemoveImage(t.ctx, workspace.Name), api.CodeImageInUse)
	t.ok(t.svc.Destroy(t.ctx, s.ID))
	t.ok(t.svc.RemoveImage(t.ctx, workspace.Name))
}

func badLayers(t *trial) {
	name, archive := t.imageName(), it.Tar(t, it.File("f", "x"))
	store := func(data []byte, opts api.LayerOptions) error {
		return errorOf(t.svc.ImportLayer(t.ctx, name, bytes.NewReader(data), opts))
	}
	for what, data := range map[string][]byte{
		"empty": nil, "not a tar": []byte(everyByte(4096)), "cut short": archive[:1024],
		"leads out": it.Tar(t, it.File("../f", "")), "links out": it.Tar(t, it.HardLink("f", "etc/passwd")),
	} {
		t.fails(what, store(data, api.LayerOptions{Path: "/work"}), api.CodeInvalidImage)
	}
	for _, opts := range []api.LayerOptions{{Path: "work"}, {Path: "/proc/x"}, {Path: "/.wh.x"}, {Owner: "ann"}, {Owner: "1:"}, {Owner: "262144"}} {
		t.fails(opts.Path+opts.Owner, store(archive, opts), api.CodeInvalidRequest)
	}
	t.equal("listed", t.listed(name), nil)

	base := t.layer(api.LayerOptions{}, it.File("f", "")).Name
	create := func(layers ...string) error {
		return errorOf(t.svc.Create(t.ctx, api.CreateRequest{Image: base, Layers: layers}))
	}
	t.fails("missing", create(base, name), api.CodeImageNotFound)
	t.fails("no name", create(""), api.CodeInvalidRequest)
	t.fails("the host", create(api.HostImage), api.CodeInvalidRequest)
	t.fails("too many", create(strings.Fields(strings.Repeat(base+" ", api.MaxLayers+1))...), api.CodeTooLarge)
	t.ok(t.svc.RemoveImage(t.ctx, base)) // no failure has kept a lease
}

func dataSetsAreReadOnly(t *trial) {
	own := t.layer(api.LayerOptions{Owner: "7:8"}, it.File("d/secret", "one").WithMode(0o600))
	registry := it.StartRegistry(t)
	registry.Push(t, "set", it.Image{Layers: [][]byte{
		it.Tar(t, it.Dir("v1"), it.File("v1/old", ""), it.Symlink("now", "v1"), it.File("gone", "")), it.Tar(t, it.File("now/new", ""), it.Whiteout("gone")),
	}})
	s := t.create(api.CreateRequest{Volumes: []api.Volume{{Dataset: own.Name, Path: "/a"}, {Dataset: registry.Host + "/set", Path: "/new/b"}, {Dataset: own.Name, Path: "/c"}}})
	t.equal("record", []any{s.Volumes[0], s.ImageIDs[own.Name]}, []any{api.Volume{Dataset: own.Name, Path: "/a", ReadOnly: true}, own.ID})
	t.equal("files", t.shell(s.ID, "cat /a/d/secret /c/d/secret; stat -c ' %u:%g' /a/d; cd /new/b; echo * now/*"), "oneone 7:8\nnow v1 now/new now/old\n")
	for _, change := range []string{"echo > /a/d/secret", "mkdir /a/new", "rm /new/b/now"} {
		if result := t.exec(s.ID, api.ExecRequest{Command: change}); !strings.Contains(result.Stderr, "Read-only") {
			t.Errorf("%s: %+v", change, result)
		}
	}
	t.fails("remove in use", t.svc.RemoveImage(t.ctx, own.Name), api.CodeImageInUse)
	for code, v := range map[api.Code]api.Volume{
		api.CodeImageNotFound: {Dataset: t.imageName(), Path: "/a"}, api.CodeInvalidRequest: {Dataset: own.Name, HostPath: "/srv", Path: "/a"},
	} {
		t.fails(v.Dataset, errorOf(t.svc.Create(t.ctx, api.CreateRequest{Volumes: []api.Volume{v}})), code)
	}
}

func aSnapshotBecomesALayer(t *trial) {
	first := t.layer(api.LayerOptions{Path: "/work"}, it.File("kept", "1"), it.File("gone", ""))
	second := t.layer(api.LayerOptions{Path: "/work"}, it.File("kept", "2"), it.File("gone", ""))
	id := t.create(api.CreateRequest{Layers: []string{first.Name}}).ID
	t.shell(id, "rm /work/gone; echo made > /work/new")
	snap, err := t.svc.CreateSnapshot(t.ctx, id, api.SnapshotRequest{})
	t.ok(err)
	changes, err := t.svc.TagSnapshot(t.ctx, snap.ID, api.TagRequest{Image: t.imageName(), ChangesOnly: true})
	t.ok(err)
	whole, err := t.svc.TagSnapshot(t.ctx, snap.ID, api.TagRequest{Image: t.imageName()})
	t.ok(err)
	const show = "cd /work; echo *; cat *"
	t.equal("over another workspace", t.shell(t.create(api.CreateRequest{Layers: []string{second.Name, changes.Name}}).ID, show), "kept new\n2made\n")
	t.equal("the whole", t.shell(t.create(api.CreateRequest{Image: whole.Name}).ID, show), "kept new\n1made\n")
}

func pins(t *trial) {
	registry := it.StartRegistry(t)
	registry.Push(t, "base", it.Image{Layers: [][]byte{it.Tar(t, it.File("f", ""))}})
	name := registry.Host + "/base"
	image, err := t.svc.PinImage(t.ctx, api.PullRequest{Image: name + ":latest"}, func(api.PullProgress) {})
	t.ok(err)
	t.equal("pinned", []bool{image.Pinned, t.listed(name).Pinned, t.listed(name).InUse}, "[true true false]")
	t.fails("remove", t.svc.RemoveImage(t.ctx, name), api.CodeImageInUse)
	t.fails("missing", errorOf(t.svc.PinImage(t.ctx, api.PullRequest{Image: t.imageName()}, nil)), api.CodeImageNotFound)
	t.ok(t.svc.UnpinImage(t.ctx, name))
	t.ok(t.svc.UnpinImage(t.ctx, name))
	t.ok(t.svc.RemoveImage(t.ctx, name))
}

func aJobFetchesAhead(t *trial) {
	registry := it.StartRegistry(t)
	for _, name := range []string{"task", "set"} {
		registry.Push(t, name, it.Image{Layers: [][]byte{it.Tar(t, it.File(name, ""))}})
	}
	task, set, missing := registry.Host+"/task", registry.Host+"/set", registry.Host+"/missing"
	t.fails("a bad name", errorOf(t.svc.OpenJob(t.ctx, api.JobRequest{Images: []string{"Not A Name"}})), api.CodeInvalidRequest)
	job, err := t.svc.OpenJob(t.ctx, api.JobRequest{Images: []string{task, missing, task}, Datasets: []string{set}})
	t.ok(err)
	testenv.Eventually(t, "nothing is pending", func() bool {
		job, err = t.svc.GetJob(t.ctx, job.Name)
		t.ok(err)
		return job.Prefetch.Pending == 0
	})
	p := job.Prefetch
	t.equal("counts", []int{p.Ready, p.Failed, p.NoRoom, len(p.Failures)}, "[2 1 0 1]")
	t.equal("failure", []any{p.Failures[0].Image, p.Failures[0].Error.Code}, []any{missing, api.CodeImageNotFound})
	t.equal("stored", []bool{t.listed(task) != nil, t.listed(set) != nil}, "[true true]")

	job, err = t.svc.OpenJob(t.ctx, api.JobRequest{Name: job.Name})
	t.ok(err)
	t.equal("reopened", job.Prefetch.Ready, 2)
	job, err = t.svc.OpenJob(t.ctx, api.JobRequest{Name: job.Name, Images: []string{}})
	t.ok(err)
	t.equal("with no images", []int{job.Prefetch.Ready + job.Prefetch.Pending, job.Prefetch.Failed}, "[1 0]")
}

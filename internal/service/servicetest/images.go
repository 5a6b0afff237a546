package servicetest

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

var imageChecks = []check{
	{"ImportUseRemove", importUseRemove},
	{"BadImports", badImports},
	{"Build", build},
	{"Pull", pull},
	{"MissingImage", missingImage},
	{"HostIsBuiltIn", hostIsBuiltIn},
}

// imageName names an image in an empty registry on loopback, so that no look-up leaves the machine.
func (t *trial) imageName() string { return imagetest.StartRegistry(t).Host + "/tiny:1" }

// rootFilesystem is a compressed tar of the one file /mark.
func (t *trial) rootFilesystem(mark string) *bytes.Buffer {
	return bytes.NewBuffer(imagetest.Gzip(t, imagetest.Tar(t, imagetest.File("mark", mark))))
}

// listed returns the image of that name, or nil.
func (t *trial) listed(name string) *api.Image {
	t.Helper()
	list, err := t.svc.ListImages(t.ctx)
	t.ok(err)
	if i := slices.IndexFunc(list.Images, func(image api.Image) bool { return image.Name == name }); i >= 0 {
		return &list.Images[i]
	}
	return nil
}

func importUseRemove(t *trial) {
	ref := t.imageName()
	image, err := t.svc.ImportImage(t.ctx, ref, t.rootFilesystem("imported"))
	t.ok(err)
	t.equal("image", []any{image.Name, image.Source, image.Layers, image.InUse}, []any{ref, "import", 1, false})

	s := t.create(api.CreateRequest{Image: ref})
	t.equal("sandbox", []string{s.Image, s.ImageID, t.read(s.ID, "/mark")}, []string{ref, image.ID, "imported"})
	t.fails("shell text with no shell", errorOf(t.svc.Exec(t.ctx, s.ID, api.ExecRequest{Command: "true"})), api.CodeCommandNotFound)
	if listed := t.listed(ref); listed == nil || !listed.InUse || listed.ID != image.ID {
		t.Errorf("listed as %+v", listed)
	}
	t.fails("remove in use", t.svc.RemoveImage(t.ctx, ref), api.CodeImageInUse)

	t.ok(t.svc.Destroy(t.ctx, s.ID))
	t.ok(t.svc.RemoveImage(t.ctx, ref))
	t.equal("listed", t.listed(ref), nil)
	t.fails("remove again", t.svc.RemoveImage(t.ctx, ref), api.CodeImageNotFound)
}

func badImports(t *trial) {
	ref := t.imageName()
	cut := t.rootFilesystem(everyByte(1 << 20))
	cut.Truncate(cut.Len() / 2)
	for what, archive := range map[string]io.Reader{"empty": strings.NewReader(""), "not a tar": strings.NewReader(everyByte(1 << 20)), "cut short": cut} {
		t.fails(what, errorOf(t.svc.ImportImage(t.ctx, ref, archive)), api.CodeInvalidImage)
	}
	t.equal("listed", t.listed(ref), nil)
	for _, bad := range []string{"", "Not A Name", api.HostImage} {
		t.fails("the name "+bad, errorOf(t.svc.ImportImage(t.ctx, bad, t.rootFilesystem("x"))), api.CodeInvalidRequest)
	}
}

func pull(t *trial) {
	registry := imagetest.StartRegistry(t)
	source := imagetest.Image{Layers: [][]byte{imagetest.Tar(t, imagetest.File("mark", "pulled"))}}
	registry.Push(t, "tiny:1", source)
	ref, size := registry.Host+"/tiny:1", int64(len(source.Blob(t, 0)))

	var last api.PullProgress
	image, err := t.svc.PullImage(t.ctx, api.PullRequest{Image: ref}, func(p api.PullProgress) { last = p })
	t.ok(err)
	t.equal("image", []any{image.Name, image.Source, image.Layers}, []any{ref, "registry", 1})
	t.equal("last progress", last, api.PullProgress{DoneBytes: size, TotalBytes: size})
	t.ok(errorOf(t.svc.PullImage(t.ctx, api.PullRequest{Image: ref}, nil)))
	t.equal("contents", t.read(t.create(api.CreateRequest{Image: ref}).ID, "/mark"), "pulled")
}

func missingImage(t *trial) {
	ref := t.imageName()
	t.fails("pull", errorOf(t.svc.PullImage(t.ctx, api.PullRequest{Image: ref}, nil)), api.CodeImageNotFound)
	t.fails("create", errorOf(t.svc.Create(t.ctx, api.CreateRequest{Image: ref})), api.CodeImageNotFound)
	t.fails("no name", errorOf(t.svc.PullImage(t.ctx, api.PullRequest{}, nil)), api.CodeInvalidRequest)
}

func hostIsBuiltIn(t *trial) {
	if host := t.listed(api.HostImage); host == nil || host.Source != "builtin" {
		t.Errorf("listed as %+v", host)
	}
	t.fails("remove", t.svc.RemoveImage(t.ctx, api.HostImage), api.CodeInvalidRequest)
}

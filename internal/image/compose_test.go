//go:build linux

package image

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func (f *fixture) mustImportLayer(name string, opts api.LayerOptions, entries ...it.Entry) *api.Image {
	f.t.Helper()
	image, err := f.ImportLayer(f.t.Context(), name, bytes.NewReader(it.Tar(f.t, entries...)), opts)
	check(f.t, err)
	return image
}

func (f *fixture) stacked(base string, names ...string) *Lease {
	f.t.Helper()
	lease, parts := f.mustAcquire(base), make([]Part, len(names))
	for i, name := range names {
		parts[i].Name = name
	}
	if err := lease.Add(f.t.Context(), parts); err != nil {
		f.t.Error(err)
	}
	return lease
}

func (f *fixture) wantStacked(names []string, want ...string) {
	f.t.Helper()
	lease := f.stacked(names[0], names[1:]...)
	defer lease.Release()
	wantEqual(f.t, fmt.Sprint(names), it.Listing(f.t, mount(f.t, lease)), want)
}

func (f *fixture) importMergedUsr() {
	f.mustImportLayer("base", api.LayerOptions{},
		it.Dir("usr"), it.Dir("usr/bin"), it.File("usr/bin/sh", "base"), it.Symlink("bin", "usr/bin"), it.Dir("tmp").WithMode(0o1777), it.Dir("work").WithOwner(7, 7))
}

func TestALayerLeavesTheLinksAndDirectoriesBeneathIt(t *testing.T) {
	f := newFixture(t, Options{})
	f.importMergedUsr()
	f.mustImportLayer("toolkit", api.LayerOptions{}, it.Dir("bin"), it.File("bin/tool", "t"), it.Dir("tmp").WithMode(0o775), it.File("tmp/x", ""))
	f.mustImportLayer("workspace", api.LayerOptions{Path: "/work"}, it.Dir(".").WithMode(0o700), it.File("a", ""), it.HardLink("b", "a"))
	f.mustImportLayer("owned", api.LayerOptions{Path: "/work", Owner: "9"}, it.File("d/a", ""))
	f.wantStacked([]string{"base", "toolkit", "workspace"},
		"bin->usr/bin", "tmp/ 1777", "tmp/x=", "usr/", "usr/bin/", "usr/bin/sh=base", "usr/bin/tool=t", "work/ 7:7", "work/a=", "work/b=")
	f.wantStacked([]string{"base", "owned", "owned"},
		"bin->usr/bin", "tmp/ 1777", "usr/", "usr/bin/", "usr/bin/sh=base", "work/ 9:9", "work/d/ 9:9", "work/d/a= 9:9")
}

func TestAnImageAsALayerLeavesTheBaseThatItShares(t *testing.T) {
	f := newFixture(t, Options{})
	shared := it.Tar(t, it.File("version", "old"))
	f.remote.Push(t, "task", layers(shared, it.Tar(t, it.File("version", "new"))))
	f.remote.Push(t, "toolkit", layers(shared, it.Tar(t, it.File("tool", ""))))
	f.wantStacked([]string{"task", "toolkit"}, "tool=", "version=new")
}

func TestALayersDeletionsSurviveARegistry(t *testing.T) {
	f := newFixture(t, Options{})
	f.mustImportLayer("base", api.LayerOptions{}, it.File("gone", ""), it.File("d/old", ""), it.File("kept", ""))
	f.mustImportLayer("edit", api.LayerOptions{}, it.Whiteout("gone"), it.Dir("d"), it.Opaque("d"), it.File("d/new", ""))
	lease := f.mustAcquire("edit")
	_, err := f.Push(t.Context(), lease, lease.Config, nil, f.remote.Host+"/sent", PushWatch{})
	lease.Release()
	check(t, err)
	for _, name := range []string{"edit", "sent"} {
		f.wantStacked([]string{"base", name}, "d/", "d/new=", "kept=")
	}
}

func TestPatchesAreSharedOutlastARestartAndGoWithTheirImages(t *testing.T) {
	f := newFixture(t, Options{})
	f.importMergedUsr()
	f.mustImportLayer("toolkit", api.LayerOptions{}, it.File("bin/tool", "t"))
	var creates sync.WaitGroup
	for range 8 {
		creates.Go(func() { f.stacked("base", "toolkit").Release() })
	}
	creates.Wait()
	f.wantLayers(3)

	before := f.stacked("base", "toolkit")
	want := it.Listing(t, mount(t, before))
	f.restart()
	held := f.Hold(before.ID, before.LayerIDs())
	check(t, held.Regain(before.Parts()))
	wantEqual(t, "the root", it.Listing(t, mount(t, held)), want)
	wantError(t, f.Remove("toolkit"), api.CodeImageInUse, "using it")
	f.stacked("base", "toolkit").Release()
	held.Release()
	check(t, f.Remove("toolkit"))
	f.wantLayers(1)
}

func TestPinnedAndKeptImagesOutlastEviction(t *testing.T) {
	const size = 1 << 20
	f := newFixture(t, Options{BudgetBytes: 7 * size / 2})
	for i, name := range []string{"pinned", "kept", "a", "b"} {
		f.remote.Push(t, name, layers(it.Tar(t, it.File("f", noise(byte(i), size)))))
	}
	f.remote.Push(t, "big", layers(it.Tar(t, it.File("f", noise(9, 2*size)))))
	_, err := f.Pin(t.Context(), "pinned", nil)
	check(t, err)
	f.restart()
	f.mustPull("kept")
	keep := f.KeepPresent(t.Context(), "kept")
	f.mustPull("a")
	f.mustPull("b")
	f.wantImages("b", "kept", "pinned")

	// A pin follows its name.
	f.remote.Push(t, "pinned", layers(it.Tar(t, it.File("f", noise(8, size)))))
	moved := f.mustPull("pinned")
	f.mustPull("big")
	if f.wantImages("big", "pinned"); !moved.Pinned || !keep.Yielded() {
		t.Errorf("pinned %v, yielded %v", moved.Pinned, keep.Yielded())
	}
	check(t, f.Unpin("pinned"))
	f.restart()
	f.mustAcquire("big")
	f.mustPull("a")
	f.wantImages("a", "big")

	check(t, f.Close())
	check(t, os.WriteFile(f.dir.pinsFile(), []byte(`{"version": 99}`), 0o600))
	_, err = Open(f.opts)
	wantError(t, err, api.CodeHostUnsupported, "format 99")
}

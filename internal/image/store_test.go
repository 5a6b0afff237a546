//go:build linux

package image

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

const (
	unit         = 1 << 20
	roomForThree = 3*unit + unit/2
)

// filler is a layer of one unit that compresses well.
func filler(t *testing.T, name string) []byte {
	return it.Tar(t, it.File(name, strings.Repeat("x", unit)))
}

func (f *fixture) pushFillers(names ...string) {
	for _, name := range names {
		f.remote.Push(f.t, name, layers(filler(f.t, name)))
	}
}

func TestNames(t *testing.T) {
	digest := it.Digest(nil)
	for defaultRegistry, spellings := range map[string]map[string]string{
		"": {
			"debian": "debian", "debian:latest": "debian", "docker.io/library/debian": "debian", "library/debian:12": "debian:12",
			"index.docker.io/team/app:V1": "team/app:V1", "library/a/b": "library/a/b", "debian:12@" + digest: "debian@" + digest,
			"registry.test:5000/library/app": "registry.test:5000/library/app", "docker.io/a.b/c": "docker.io/a.b/c",
		},
		"mirror.test": {"debian": "debian", "mirror.test/debian:latest": "debian", "docker.io/library/debian": "docker.io/debian"},
	} {
		names, err := newNaming(defaultRegistry)
		check(t, err)
		for spelling, want := range spellings {
			ref, err := names.parse(spelling)
			again, _ := names.parse(want)
			if err != nil || ref.short != want || again.short != want || again.Name() != ref.Name() {
				t.Errorf("%q is %q (%v), want %q", spelling, ref.short, err, want)
			}
		}
		for _, malformed := range []string{"", "Debian", "a b", "a:", "a:..", "a/../b", "/a", "a@sha256:1", "http://a/b", strings.Repeat("a", 2000)} {
			if _, err := names.parse(malformed); api.CodeOf(err) != api.CodeInvalidRequest {
				t.Errorf("%.20q: %v", malformed, err)
			}
		}
	}
}

func TestRemove(t *testing.T) {
	f := newFixture(t, Options{NoPull: true})
	base := it.Tar(t, it.File("base", ""))
	f.mustImport("base", base)
	f.mustImport("app:latest", it.OCIArchive(t, it.Tagged{Image: layers(base, it.Tar(t, it.File("app", "")))}))
	first, second := f.mustAcquire("app"), f.mustAcquire("app")
	first.Release()
	first.Release()
	if app := f.List()[0]; !app.InUse {
		t.Errorf("listed as %+v", app)
	}
	wantError(t, f.Remove("app"), api.CodeImageInUse, "app")
	check(t, f.Remove("base"))
	f.wantTree("app", "app=", "base=")
	second.Release()
	check(t, f.Remove("app"))
	f.wantLayers(0)
	wantError(t, f.Remove("app"), api.CodeImageNotFound, "app")
	f.restart()
	f.wantImages()
}

func TestHoldKeepsLayersWhoseNameHasMoved(t *testing.T) {
	f := newFixture(t, Options{})
	var before []*Lease
	for _, version := range []string{"1", "2", "3", "4"} {
		f.mustImport("app", it.Tar(t, it.File("v", version)))
		before = append(before, f.mustAcquire("app"))
	}
	f.restart()
	hold := func(old *Lease) *Lease { return f.Hold(old.ID, []string{old.Layers[0].ID, "unknown"}) }
	hold(before[0]).Release() // a sandbox found dead must not cost the others their layers
	f.wantLayers(3)
	moved, current := hold(before[1]), hold(before[3])
	f.mustImport("other", it.Tar(t))
	f.wantLayers(3) // the third version, which nobody held, has gone
	wantEqual(t, "the held tree", it.Listing(t, mount(t, moved)), []string{"v=2"})
	wantError(t, f.Remove("app"), api.CodeImageInUse, "app")
	if moved.Name != "" || current.Name != "app" {
		t.Errorf("the names are %q and %q", moved.Name, current.Name)
	}
	moved.Release()
	f.wantLayers(2)
}

func TestEvictionTakesTheLeastRecentlyUsed(t *testing.T) {
	f := newFixture(t, Options{BudgetBytes: roomForThree})
	f.pushFillers("a", "b", "c", "d", "e")
	for _, name := range []string{"a", "b", "c", "a", "d"} {
		f.mustAcquire(name).Release()
	}
	f.wantImages("a", "c", "d")
	f.mustAcquire("c").Release()
	f.restart()
	f.mustPull("e")
	f.wantImages("c", "d", "e")
	f.wantLayers(3)

	f.opts.BudgetBytes = roomForThree - 2*unit
	f.restart()
	f.wantImages("c", "d", "e")
	f.mustPull("d")
	f.wantImages("d")
}

func TestEvictionTakesImportsLastAndSaysSo(t *testing.T) {
	f := newFixture(t, Options{BudgetBytes: roomForThree})
	f.pushFillers("pulled", "old")
	f.mustImport("old", filler(t, "imported"))
	f.mustPull("pulled")
	f.mustImport("second", filler(t, "second"))
	f.mustImport("third", filler(t, "third"))
	f.wantImages("old", "second", "third")

	bomb := it.Gzip(t, it.Tar(t, it.File("f", strings.Repeat("x", 5*unit))))
	wantError(t, f.importError("bomb", bomb), api.CodeNodeDiskFull, "budget of 3.5 MiB")
	f.wantImages("old", "second", "third")

	f.mustImport("fourth", filler(t, "fourth"))
	f.wantImages("fourth", "second", "third")
	wantError(t, f.acquireError("old"), api.CodeImageNotFound, "evicted")
	f.restart()
	wantError(t, f.acquireError("old:latest"), api.CodeImageNotFound, "evicted")
	f.mustImport("old", filler(t, "imported"))
	check(t, f.Remove("second")) // evicted just now
	f.restart()
	f.mustAcquire("old")
	wantError(t, f.acquireError("second"), api.CodeImageNotFound, "not found in")
}

func TestEvictionSparesWhatIsLeasedOrShared(t *testing.T) {
	f := newFixture(t, Options{BudgetBytes: roomForThree})
	f.pushFillers("base", "a", "b", "c")
	f.remote.Push(t, "app", layers(filler(t, "base"), filler(t, "app")))
	f.mustPull("base")
	app, a := f.mustAcquire("app"), f.mustAcquire("a")
	wantError(t, f.acquireError("b"), api.CodeNodeDiskFull, "3.0 MiB is in use")
	a.Release()
	f.mustAcquire("b")
	f.wantImages("app", "b", "base")
	if tree := it.Listing(t, mount(t, app)); len(tree) != 2 {
		t.Errorf("the leased image has %d files", len(tree))
	}
	f.wantLayers(3)
}

func TestManyImagesThroughASmallStore(t *testing.T) {
	const workers, images = 3, 30
	f := newFixture(t, Options{BudgetBytes: 10*unit + unit/2})
	base := filler(t, "base")
	for i := range images {
		f.remote.Push(t, fmt.Sprint("task", i), layers(base, filler(t, fmt.Sprint("task", i))))
	}
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for _, i := range rand.Perm(images) {
				name := fmt.Sprint("task", i)
				lease, err := f.Acquire(t.Context(), name)
				if err != nil {
					t.Error(err)
					return
				}
				for _, file := range []string{lease.Layers[0].Dir + "/base", lease.Layers[1].Dir + "/" + name} {
					if data, err := os.ReadFile(file); len(data) != unit {
						t.Errorf("a leased file has %d bytes: %v", len(data), err)
					}
				}
				lease.Release()
			}
		})
	}
	group.Wait()
	kept := len(f.List()) - 1
	if kept > 9 || kept < 9-workers {
		t.Errorf("%d images are left in a store for 9", kept)
	}
	f.wantLayers(kept + 1)
}

func TestFullDiskLeavesNothing(t *testing.T) {
	disk := it.SmallDisk(t, 4*unit)
	f := newFixture(t, Options{Dir: disk + "store", BudgetBytes: 1 << 30})
	f.mustImport("kept", it.Tar(t, it.File("f", "")))
	large := layers(filler(t, "fits"), it.Tar(t, it.File("f", strings.Repeat("x", 5*unit))))
	f.remote.Push(t, "large", large)
	for _, err := range []error{
		f.pullError("large"),
		f.importError("large", large.Layers[1]),
		f.importError("large", it.DockerArchive(t, it.Tagged{Image: large})),
	} {
		wantError(t, err, api.CodeNodeDiskFull, "no space")
	}
	f.wantLayers(1)

	// With no room at all, it is the record that cannot be written.
	if err := os.WriteFile(disk+"ballast", make([]byte, 4*unit), 0o600); err == nil {
		t.Fatal("the disk did not fill")
	}
	wantError(t, f.importError("empty", it.Tar(t)), api.CodeNodeDiskFull, "no space")
	f.wantLayers(1)
	f.opts.BudgetBytes = 0
	f.restart()
	if f.budget.Load() != 2*unit {
		t.Errorf("the default budget is %d", f.budget.Load())
	}
	kept := f.mustAcquire("kept")
	wantEqual(t, "the kept layer", it.Listing(t, kept.Layers[0].Dir), []string{"f="})
	kept.Release()
	check(t, f.Remove("kept"))
	check(t, os.Remove(disk+"ballast"))
	f.mustImport("fits", filler(t, "fits"))
}

func TestAcquireDoesNotWaitForTheDisk(t *testing.T) {
	f := newFixture(t, Options{})
	f.mustImport("app", it.Tar(t))
	f.disk.Lock() // as during a slow sync or eviction
	defer f.disk.Unlock()
	f.mustAcquire("app:latest").Release()
	if allocations := testing.AllocsPerRun(100, func() { f.mustAcquire("app").Release() }); allocations > 1 {
		t.Errorf("%v allocations, want only the lease", allocations)
	}
}

func TestStoreIsClosedToOtherUsers(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o755))
	f := newFixture(t, Options{Dir: dir})
	for _, path := range []string{dir, f.dir.layers(), f.dir.tmp()} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

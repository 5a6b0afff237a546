//go:build linux

package image

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const megabyte = 1 << 20

func newLazyFixture(t *testing.T, opts Options) *fixture {
	opts.Guest, opts.LazyRepository = testenv.Binary(t, "sandlot-guest"), "converted"
	return newFixture(t, opts)
}

// bulky has the files 0 to count-1, of a megabyte each.
func bulky(t *testing.T, seed byte, count int, more ...it.Entry) []byte {
	for i := range count {
		more = append(more, it.File(fmt.Sprint(i), noise(seed+byte(i), megabyte)))
	}
	return it.Tar(t, more...)
}

// publish pushes tars as a seekable image, from a store of its own.
func (f *fixture) publish(name string, tars ...[]byte) {
	f.t.Helper()
	maker := newFixture(f.t, Options{})
	maker.mustImport("made", it.OCIArchive(f.t, it.Tagged{Image: layers(tars...)}))
	lease := maker.mustAcquire("made")
	defer lease.Release()
	_, err := maker.Push(f.t.Context(), lease, Config{}, nil, f.remote.Host+"/"+name, PushWatch{})
	check(f.t, err)
}

func (f *fixture) mountImage(name string) (*Lease, string) {
	f.t.Helper()
	lease := f.mustAcquire(name)
	return lease, mount(f.t, lease)
}

func wantNoise(t *testing.T, root string, file int, seed byte) {
	t.Helper()
	if data, err := os.ReadFile(filepath.Join(root, fmt.Sprint(file))); err != nil || string(data) != noise(seed+byte(file), megabyte) {
		t.Fatalf("file %d has %d other bytes: %v", file, len(data), err)
	}
}

func wantRefused(t *testing.T, root string, file int) {
	t.Helper()
	if _, err := os.ReadFile(filepath.Join(root, fmt.Sprint(file))); !errors.Is(err, unix.EIO) && !errors.Is(err, unix.EPERM) {
		t.Fatalf("file %d: got %v, want a refusal", file, err)
	}
}

func (f *fixture) fetched() int64 { return f.fetcher.FromRegistry.Load() }

func (f *fixture) outage() {
	f.remote.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
}

// spoil changes a byte in every kilobyte.
func spoil(data []byte) []byte {
	data = bytes.Clone(data)
	for i := 0; i < len(data); i += 1024 {
		data[i]++
	}
	return data
}

func TestALazyImageIsTheSameAsAnUnpackedOne(t *testing.T) {
	f := newLazyFixture(t, Options{})
	moment := time.Unix(1700000000, 123456789)
	capability := "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)
	tars := [][]byte{
		bulky(t, 0, 1, it.Dir("d").WithMode(0o750), it.File("d/old", "old"), it.File("a", "a"), it.File("empty", ""),
			it.File("ping", "ping").WithXattr("security.capability", capability).WithXattr("user.note", "n").WithTime(moment),
			it.File("su", "su").WithMode(0o4755).WithOwner(7, 8), it.HardLink("su2", "su"), it.Symlink("s", "su"), it.File("big", noise(9, 3*megabyte+1))),
		bulky(t, 50, 1, it.Whiteout("a"), it.Dir("d"), it.Opaque("d"), it.File("d/new", "new")),
	}
	f.publish("app", tars...)
	f.mustImport("plain", it.OCIArchive(t, it.Tagged{Image: layers(tars...)}))
	if !f.mustPull("app").Lazy {
		t.Fatal("it was pulled whole")
	}
	_, lazyRoot := f.mountImage("app")
	_, plainRoot := f.mountImage("plain")
	for range 2 { // the second sees the files as filling has left them
		wantEqual(t, "the lazy tree", it.Listing(t, lazyRoot), it.Listing(t, plainRoot))
	}
	ping := filepath.Join(lazyRoot, "ping")
	info, err := os.Stat(ping)
	check(t, err)
	if size, err := unix.Getxattr(ping, "security.capability", nil); size == 0 || err != nil || !info.ModTime().Equal(moment) {
		t.Errorf("after filling, the time is %v and the capability %v", info.ModTime(), err)
	}
}

func TestOnlyWhatIsReadIsFetchedAndAnOutageSparesThat(t *testing.T) {
	var faults atomic.Int32
	f := newLazyFixture(t, Options{Waiting: func(int) func(error) {
		return func(err error) {
			if api.CodeOf(err) == api.CodeRegistryUnavailable {
				faults.Add(1)
			}
		}
	}})
	f.publish("app", bulky(t, 0, 12))
	lease, root := f.mountImage("app")
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() { _, _ = os.ReadFile(filepath.Join(root, "3")) })
	}
	readers.Wait()
	wantNoise(t, root, 3, 0)
	if got, size := f.fetched(), f.List()[0].SizeBytes; got > 2*megabyte || size < megabyte || size > 2*megabyte {
		t.Errorf("fetched %d bytes and stored %d, for one file", got, size)
	}

	began := time.Now()
	f.outage()
	wantNoise(t, root, 3, 0)
	wantRefused(t, root, 6)
	if cause := lease.Explain(io.EOF, began); faults.Load() != 1 || !strings.Contains(cause.Error(), `"/6"`) {
		t.Errorf("%d faults, explained as %v", faults.Load(), cause)
	}

	f.remote.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		honest := httptest.NewRecorder()
		next.ServeHTTP(honest, r)
		w.Header().Set("Content-Range", honest.Header().Get("Content-Range"))
		w.WriteHeader(honest.Code)
		_, _ = w.Write(spoil(honest.Body.Bytes()))
	})
	wantRefused(t, root, 6)
	f.remote.Intercept(nil)
	wantNoise(t, root, 6, 0)

	check(t, lease.Warm(t.Context(), true))
	f.outage()
	for file := range 12 {
		wantNoise(t, root, file, 0)
	}
}

func TestAnOpenWaitsForTheNextStore(t *testing.T) {
	mounted := true
	f := newLazyFixture(t, Options{Mounted: func() bool { return mounted }})
	defer func() { mounted = false }()
	f.publish("app", bulky(t, 0, 6))
	lease, root := f.mountImage("app")
	wantNoise(t, root, 0, 0)

	// The first read is under way when the store closes, and the second begins while there is none.
	asked := make(chan struct{}, 100)
	f.remote.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		asked <- struct{}{}
		<-r.Context().Done()
	})
	results := make(chan bool, 2)
	read := func(file byte) {
		data, _ := os.ReadFile(filepath.Join(root, fmt.Sprint(file)))
		results <- string(data) == noise(file, megabyte)
	}
	go read(2)
	<-asked
	check(t, f.Close())
	go read(4)
	f.remote.Intercept(nil)
	f.restart()
	if first, second := <-results, <-results; !first || !second || f.Unwatched(lease.LayerIDs()) {
		t.Fatal("the reads did not resume")
	}
	f.outage()
	wantNoise(t, root, 0, 0)
}

func TestFilesOfAnEarlierBootAreCheckedAgain(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 6))
	lease := f.mustAcquire("app")
	dir, id := lease.Layers[0].Dir, lease.Layers[0].ID
	wantNoise(t, dir, 1, 0)
	wantNoise(t, dir, 4, 0)
	size := f.List()[0].SizeBytes
	check(t, f.Close())
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("with nothing to fill its files, the layer is within reach: %v", err)
	}

	// As after a power cut: another boot's ID, and a file whose data never reached the disk.
	kept := filepath.Join(f.opts.Dir, "lazy", id)
	state, err := os.ReadFile(filepath.Join(kept, "state"))
	check(t, err)
	state[10]++
	check(t, errors.Join(os.WriteFile(filepath.Join(kept, "state"), state, 0o600), os.WriteFile(filepath.Join(kept, "root/4"), make([]byte, megabyte), 0o600)))
	f.restart()
	defer f.mustAcquire("app").Release()
	if wantNoise(t, dir, 1, 0); f.fetched() != 0 {
		t.Error("a sound file was fetched again")
	}
	if wantNoise(t, dir, 4, 0); f.List()[0].SizeBytes != size {
		t.Errorf("its size went from %d to %d", size, f.List()[0].SizeBytes)
	}
}

func TestWhatWasReadIsFetchedFirstNextTime(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 8))
	lease := f.mustAcquire("app")
	check(t, exec.Command("cat", filepath.Join(lease.Layers[0].Dir, "5")).Run()) // the store's own reads are not recorded
	lease.Release()
	check(t, f.Remove("app"))
	f.wantLayers(0)
	f.restart()

	lease, root := f.mountImage("app")
	defer lease.Release()
	testenv.Eventually(t, "a file has come unasked", func() bool { return f.fetched() > megabyte })
	check(t, lease.Warm(t.Context(), false))
	f.outage()
	wantNoise(t, root, 5, 0)
	wantRefused(t, root, 2)
}

func TestLazyLayersKeepToTheBudget(t *testing.T) {
	f := newLazyFixture(t, Options{BudgetBytes: 4*megabyte + megabyte/2})
	f.publish("old", bulky(t, 0, 3))
	f.publish("new", bulky(t, 10, 6))
	_, err := f.Fetch(t.Context(), api.PullRequest{Image: "old", Whole: true}, nil)
	check(t, err)
	lease, root := f.mountImage("new")
	for file := range 4 {
		wantNoise(t, root, file, 10)
	}
	f.wantLayers(1)
	f.wantImages("new")
	wantRefused(t, root, 4)
	wantError(t, lease.Explain(io.EOF, time.Time{}), api.CodeNodeDiskFull, "budget")
}

func TestAnIdleLayerIsPutAsideAndReturns(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 2))
	lease := f.mustAcquire("app")
	wantNoise(t, lease.Layers[0].Dir, 0, 0)
	lease.Release()
	check(t, lease.pinned[0].lazy.Disarm(func() bool { return true }))
	if _, err := os.Stat(lease.Layers[0].Dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("it is still within reach: %v", err)
	}
	_, root := f.mountImage("app")
	wantNoise(t, root, 0, 0)
	wantNoise(t, root, 1, 0)
}

func TestConvertedImagesKeepTheirNamesAndShareLayers(t *testing.T) {
	f := newLazyFixture(t, Options{})
	base := bulky(t, 0, 6)
	digest := f.remote.Push(t, "one", layers(base, it.Tar(t, it.File("small", "s"))))
	f.remote.Push(t, "two", layers(base, it.Tar(t, it.File("own", noise(40, megabyte)), it.HardLink("linked", "1"))))
	f.remote.Push(t, "odd", layers(bulky(t, 20, 1, it.File("caf\xe9", "x"))))
	f.remote.Push(t, "tangled", layers(bulky(t, 30, 1, it.File("0", "replaced"))))
	for _, want := range []api.Converted{
		{Image: "one", Layers: 2, Converted: 1}, {Image: "two", Layers: 2, Converted: 1}, {Image: "two", Layers: 2},
		{Image: "odd", Layers: 1, Unsuited: 1}, {Image: "tangled", Layers: 1, Converted: 1},
	} {
		if got, err := f.Convert(t.Context(), want.Image, nil); err != nil || *got != want {
			t.Fatalf("got %+v, want %+v: %v", got, want, err)
		}
	}
	f.wantLayers(0)

	one, root := f.mountImage("one@" + digest)
	wantNoise(t, root, 4, 0)
	two, root := f.mountImage("two")
	wantNoise(t, root, 2, 0)
	if linked, _ := os.ReadFile(filepath.Join(root, "linked")); string(linked) != noise(1, megabyte) || !one.IsLazy() || one.Layers[0] != two.Layers[0] {
		t.Errorf("the link has %d bytes, and the bases are %v and %v", len(linked), one.Layers[0], two.Layers[0])
	}
	for name, seed := range map[string]byte{"odd": 20, "tangled": 30} {
		lease, root := f.mountImage(name)
		if wantNoise(t, root, 0, seed); lease.IsLazy() {
			t.Errorf("%s is lazy", name)
		}
	}

	forged := layers(bulky(t, 60, 1))
	forged.DiffIDs = []string{it.Digest(bulky(t, 70, 1))}
	f.remote.Push(t, "forged", forged)
	_, err := f.Convert(t.Context(), "forged", nil)
	wantError(t, err, api.CodeInvalidImage, "digest")
	if f.findConverted(t.Context(), forged.DiffIDs[0]).Digest != "" {
		t.Error("a layer was filed under another's digest")
	}
}

// neighbour is a store as its peers see it.
type neighbour struct {
	*fixture
	id     string
	change func(context.Context, []byte) []byte
	asked  atomic.Int32
}

func (n *neighbour) Info(context.Context) (*api.NodeInfo, error) { return &api.NodeInfo{ID: n.id}, nil }

func (n *neighbour) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	part, err := n.ServePeer(ctx, req)
	if n.asked.Add(1); n.change != nil && err == nil {
		part, err = n.change(ctx, part), ctx.Err()
	}
	return io.NopCloser(bytes.NewReader(part)), err
}

func neighbours(t *testing.T, count int) (all []*neighbour) {
	var peers []fetch.Peer
	for i := range count {
		all = append(all, &neighbour{id: fmt.Sprint("node", i)})
		peers = append(peers, fetch.Peer{Name: all[i].id, Node: all[i]})
	}
	for _, n := range all {
		n.fixture = newLazyFixture(t, Options{Peers: peers, NodeID: n.id})
	}
	return all
}

func TestPeersTakeOneCopyFromTheRegistry(t *testing.T) {
	nodes := neighbours(t, 3)
	home := nodes[0].remote
	nodes[0].publish("seekable", bulky(t, 0, 9))
	home.Push(t, "ordinary", layers(bulky(t, 20, 9)))
	var pulls sync.WaitGroup
	for _, n := range nodes {
		for _, name := range []string{"seekable", "ordinary"} {
			pulls.Go(func() {
				if _, err := n.Fetch(t.Context(), api.PullRequest{Image: home.Host + "/" + name, Whole: true}, nil); err != nil {
					t.Error(err)
				}
			})
		}
	}
	pulls.Wait()
	var total int64
	for _, n := range nodes {
		for name, seed := range map[string]byte{"seekable": 0, "ordinary": 20} {
			wantNoise(t, n.mustAcquire(home.Host + "/" + name).Layers[0].Dir, 8, seed)
		}
		total += n.fetched()
	}
	if total < 18*megabyte || total > 19*megabyte {
		t.Errorf("the registry served %d bytes of 18 MiB", total)
	}
}

func TestALyingOrSlowPeerIsSkipped(t *testing.T) {
	lie := func(_ context.Context, part []byte) []byte { return spoil(part) }
	stall := func(ctx context.Context, part []byte) []byte { <-ctx.Done(); return part }
	for name, test := range map[string]struct {
		seekable bool
		change   func(context.Context, []byte) []byte
	}{"a lie in a chunk": {true, lie}, "a lie in a whole layer": {false, lie}, "a stall": {true, stall}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := neighbours(t, 2)
			good, bad := nodes[0], nodes[1]
			pull := func(n *neighbour, name string) string {
				_, err := n.Fetch(t.Context(), api.PullRequest{Image: good.remote.Host + "/" + name, Whole: true}, nil)
				check(t, err)
				return n.mustAcquire(good.remote.Host + "/" + name).Layers[0].Dir
			}
			for i, name := range []string{"first", "second"} {
				if layer := bulky(t, byte(i), 2); test.seekable {
					good.publish(name, layer)
				} else {
					good.remote.Push(t, name, layers(layer))
				}
			}
			pull(bad, "first")
			good.restart() // which forgets any blocks that it fetched for the other
			bad.change = test.change
			wantNoise(t, pull(good, "first"), 1, 0)
			asked := bad.asked.Load()
			if wantNoise(t, pull(good, "second"), 1, 1); asked == 0 || bad.asked.Load() != asked {
				t.Errorf("it was asked %d times, and then %d more", asked, bad.asked.Load()-asked)
			}
		})
	}
}

func TestAStoreOfTheFirstFormatOpens(t *testing.T) {
	f := newFixture(t, Options{})
	f.mustImport("app", it.Tar(t, it.File("a", "b")))
	check(t, f.Close())
	format := filepath.Join(f.opts.Dir, "format")
	check(t, errors.Join(os.WriteFile(format, []byte("1\n"), 0o600), os.Remove(filepath.Join(f.opts.Dir, "lazy")), os.Remove(filepath.Join(f.opts.Dir, "reads"))))
	f.restart()
	f.wantImages("app")
	if text, _ := os.ReadFile(format); string(text) != "2\n" {
		t.Errorf("its format is %q", text)
	}
}

func TestEveryWayToALayerReadiesIt(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 2))
	base := f.mustAcquire("app")
	check(t, f.SaveStep(t.Context(), "", "key", base))
	base.Release()
	for way, lease := range map[string]func() *Lease{
		"its full name": func() *Lease { return f.mustAcquire(f.remote.Host + "/app:latest") },
		"a step":        func() *Lease { return f.AcquireStep("", "key") },
		"a hold":        func() *Lease { return f.Hold(base.ID, base.LayerIDs()) },
	} {
		f.restart()
		held := lease()
		if data, err := os.ReadFile(filepath.Join(held.Layers[0].Dir, "1")); string(data) != noise(1, megabyte) {
			t.Errorf("by %s: %d other bytes: %v", way, len(data), err)
		}
		held.Release()
	}
}

func TestHoldingALazyLayerSparesWhatIsYetToBeHeld(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 1))
	f.mustImport("moved", it.Tar(t, it.File("version", "1")))
	lazy, nameless := f.mustAcquire("app"), f.mustAcquire("moved")
	f.mustImport("moved", it.Tar(t, it.File("version", "2")))
	f.restart()
	defer f.Hold(lazy.ID, lazy.LayerIDs()).Release()
	for range 32 { // each is a turn of the background work
		f.sweepSoon <- struct{}{}
	}
	if held := f.Hold(nameless.ID, nameless.LayerIDs()); len(held.Layers) != 1 {
		t.Errorf("it has the layers %v", held.Layers)
	}
}

func TestAPinReportsTheLazyFilesThatItFetches(t *testing.T) {
	f := newLazyFixture(t, Options{})
	f.publish("app", bulky(t, 0, 2))
	var last api.PullProgress
	_, err := f.Pin(t.Context(), "app", func(now api.PullProgress) { last = now })
	if want := (api.PullProgress{DoneBytes: 2 * megabyte, TotalBytes: 2 * megabyte}); err != nil || last != want {
		t.Errorf("its progress ended at %+v: %v", last, err)
	}
}

func TestAnImportOnALazyBaseLeavesAndReturnsLazily(t *testing.T) {
	f := newTiered(t, 4*megabyte)
	f.opts.Guest = testenv.Binary(t, "sandlot-guest")
	f.restart()
	f.publish("base", bulky(t, 0, 3))
	base := f.mustAcquire("base")
	check(t, f.deriveError("made", base, it.File("own", "x")))
	wantNoise(t, base.Layers[0].Dir, 0, 0)
	if base.Release(); !base.IsLazy() {
		t.Fatal("the base is not lazy")
	}
	f.mustImport("other", it.Tar(t, it.File("f", noise(9, 4*megabyte-megabyte/16))))
	f.wantTiers("made:registry other:disk")
	check(t, f.Remove("other"))
	f.restart()
	if len(f.lazyLayers()) > 0 {
		t.Fatal("the base has stayed")
	}
	f.remote.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/v2/base/") {
			w.WriteHeader(http.StatusNotFound)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	wantError(t, f.acquireError("made"), api.CodeRegistryUnavailable, "its lazy base")
	f.remote.Intercept(nil)
	lease, root := f.mountImage("made")
	if !lease.IsLazy() {
		t.Error("the base came whole")
	}
	for file := range 3 {
		wantNoise(t, root, file, 0)
	}
}

func TestConvertedLayersNeedThePolicysLeave(t *testing.T) {
	f := newLazyFixture(t, Options{})
	name := "app@" + f.remote.Push(t, "app", layers(bulky(t, 0, 2)))
	_, err := f.Convert(t.Context(), name, nil)
	check(t, err)
	isLazy := func() bool {
		lease := f.mustAcquire(name)
		defer lease.Release()
		return lease.IsLazy()
	}
	const byDigest = "registries: [{match: '*', require_digest: true}]"
	if f.enforce(byDigest, "allow_converted: true"); !isLazy() {
		t.Error("it was pulled whole")
	}
	f.enforce(byDigest)
	wantError(t, f.acquireError(name), api.CodeImageNotAllowed, "allow_converted")
	if check(t, f.pullError(name)); isLazy() {
		t.Error("it has layers that its digest does not cover")
	}
	f.enforce("registries: [{match: example.com}]")
	_, err = f.Convert(t.Context(), name, nil)
	wantError(t, err, api.CodeImageNotAllowed, "repository")
}

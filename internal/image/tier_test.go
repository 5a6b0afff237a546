//go:build linux

package image

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const (
	tieredBytes  = 100 << 10
	tieredBudget = 3 * tieredBytes
)

// tiered is a store with room for two images, before a real registry.
type tiered struct {
	*fixture
	cold    *it.Registry
	storage string
}

func newTiered(t *testing.T, budget int64) *tiered {
	t.Parallel()
	f := &tiered{}
	f.cold, f.storage = it.StartDockerRegistry(t)
	f.fixture = newFixture(t, Options{BudgetBytes: budget, Tier: tier.Options{Repository: f.cold.Host + "/cold", FirstBackoff: time.Millisecond}})
	return f
}

func contentOf(name string) string { return noise(name[0], tieredBytes) }

func (f *tiered) add(names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.mustImport(name, it.Tar(f.t, it.File("f", contentOf(name))))
	}
}

func (f *tiered) wantTiers(want string) {
	f.t.Helper()
	var got []string
	for _, image := range f.List() {
		if image.Name != hostName {
			got = append(got, image.Name+":"+string(image.Tier))
		}
	}
	wantEqual(f.t, "the tiers", got, strings.Fields(want))
}

func (f *tiered) endOutage() {
	f.tier.moving.Lock()
	defer f.tier.moving.Unlock()
	f.cold.Intercept(nil)
	f.retryTier()
}

func wantPlatformError(t *testing.T, err error, code api.Code, cause string) {
	t.Helper()
	wantError(t, err, code, cause)
	if typed, _ := errors.AsType[*api.Error](err); typed.Blame != api.BlamePlatform {
		t.Fatalf("%v blames the %s", err, typed.Blame)
	}
}

func TestColdImportsMoveToTheRegistryAndReturn(t *testing.T) {
	f := newTiered(t, tieredBudget)
	f.add("a", "b")
	before := f.List()[1]
	f.mustAcquire("a").Release()
	f.add("c")
	f.wantTiers("a:disk b:registry c:disk")
	f.wantLayers(2)

	f.restart()
	before.Tier = api.TierRegistry
	if after := f.List()[1]; after != before {
		t.Fatalf("it was %+v and is %+v", before, after)
	}
	held := f.mustAcquire("a")
	var uses sync.WaitGroup
	for range 8 {
		uses.Go(func() {
			if lease, err := f.Acquire(t.Context(), "b"); err != nil {
				t.Error(err)
			} else {
				lease.Release()
			}
		})
	}
	uses.Wait()
	if gets := f.cold.Gets("/blobs/"); gets != 1 {
		t.Errorf("its one piece was fetched %d times", gets)
	}
	f.wantTree("b", "f="+contentOf("b"))
	f.wantTiers("a:disk b:disk c:registry")
	if before.Tier = api.TierDisk; f.List()[1] != before {
		t.Fatalf("it was %+v and is %+v", before, f.List()[1])
	}

	// What is hot stays, be it pulled, and what is leased stays, be it the coldest.
	f.remote.Push(t, "pulled", layers(it.Tar(t, it.File("f", contentOf("p")))))
	f.mustPull("pulled")
	f.wantTiers("a:disk b:registry c:registry pulled:disk")
	held.Release()
	f.mustAcquire("pulled").Release()
	f.wantTree("c", "f="+contentOf("c"))
	f.wantTiers("a:registry b:registry c:disk pulled:disk")

	if _, err := f.Pull(Anonymously(t.Context()), "a", nil); api.CodeOf(err) != api.CodeForbidden {
		t.Errorf("a project's pull of its name: %v", err)
	}
	for _, name := range []string{"a", "b", "c"} {
		check(t, f.Remove(name))
	}
	testenv.Eventually(t, "the registry has no copies", func() bool { return len(f.cold.Tags(t, "cold")) == 0 })
	f.restart()
	f.wantTiers("pulled:disk")
}

func TestAnImageReturnsWithItsPatchesAndWithoutItsBase(t *testing.T) {
	f := newTiered(t, 18<<20)
	large := noise(1, 17<<20) // more than a piece
	f.remote.Push(t, "base", layers(it.Tar(t, it.Dir("tmp").WithMode(0o1777), it.File("gone", ""), it.File("large", large)), it.Tar(t, it.File("tmp/x", "x"))))
	base := f.mustAcquire("base")
	_, err := f.Derive(t.Context(), "made", base, Config{User: "7"}, func(w io.Writer) error {
		_, err := w.Write(it.Tar(t, it.Whiteout("gone")))
		return err
	})
	check(t, err)
	base.Release()
	f.mustImport("other", it.Tar(t, it.File("f", noise(2, 2<<20))))
	f.wantTiers("made:registry other:disk")
	f.remote.Intercept(it.Refuse(http.StatusNotFound))
	f.opts.Tier.Repository = "" // copies return without it
	f.restart()
	f.wantTree("made", "large="+large, "tmp/ 1777", "tmp/x=x")
	if lease := f.mustAcquire("made"); lease.Config.User != "7" {
		t.Errorf("its configuration is %+v", lease.Config)
	}
}

func TestAnOutageLosesNoImport(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	for name, outage := range map[string]it.Interceptor{"failing": it.Refuse(http.StatusBadGateway), "denying": it.Refuse(http.StatusForbidden), "silent": hang} {
		t.Run(name, func(t *testing.T) {
			f := newTiered(t, tieredBudget)
			f.add("a", "b", "c")
			f.opts.Tier.StallTimeout = 50 * time.Millisecond
			f.cold.Intercept(outage)
			f.restart()
			f.wantTree("b", "f="+contentOf("b"))
			wantPlatformError(t, f.importError("d", it.Tar(t, it.File("f", contentOf("d")))), api.CodeNodeDiskFull, "tier repository")
			wantPlatformError(t, f.acquireError("a"), api.CodeRegistryUnavailable, "tier repository")
			f.wantTiers("a:registry b:disk c:disk")
			f.wantLayers(2)
			if name == "silent" {
				f.opts.Tier.StallTimeout = 0
				f.restart()
			}
			f.endOutage()
			f.wantTree("a", "f="+contentOf("a"))
		})
	}
}

func TestNothingLeavesThatTheRegistryLacks(t *testing.T) {
	f := newTiered(t, tieredBudget)
	f.cold.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/manifests/") {
			w.WriteHeader(http.StatusCreated) // and keeps nothing
		} else {
			next.ServeHTTP(w, r)
		}
	})
	f.add("a", "b")
	wantPlatformError(t, f.importError("c", it.Tar(t, it.File("f", contentOf("c")))), api.CodeNodeDiskFull, "lost or changed")
	f.wantTiers("a:disk b:disk")

	// A copy that the registry has lost since is made again.
	f.endOutage()
	f.add("c")
	f.wantTree("a", "f="+contentOf("a"))
	check(t, f.Close())
	check(t, os.Rename(f.storage, f.storage+".lost"))
	f.restart()
	f.add("d", "e")
	f.wantTiers("a:registry b:registry c:registry d:disk e:disk")
	f.wantTree("a", "f="+contentOf("a"))
	wantPlatformError(t, f.acquireError("b"), api.CodeTierDamaged, "lost or changed")
}

func TestAChangedCopyIsNeverUnpacked(t *testing.T) {
	f := newTiered(t, tieredBudget)
	f.add("a", "b", "c")
	check(t, errors.Join(f.Remove("b"), f.Remove("c")))
	f.restart()
	blobs, err := filepath.Glob(f.storage + "/docker/registry/v2/blobs/sha256/*/*/data")
	check(t, err)
	for _, isPiece := range []bool{true, false} {
		flip := func() {
			for _, blob := range blobs {
				data, err := os.ReadFile(blob)
				if check(t, err); isPiece && len(data) > tieredBytes {
					data[len(data)/2] ^= 1
				} else if at := bytes.Index(data, []byte("ode-")); !isPiece && at >= 0 {
					data[at+4] ^= 1
				}
				check(t, os.WriteFile(blob, data, 0o600))
			}
		}
		flip()
		wantPlatformError(t, f.acquireError("a"), api.CodeTierDamaged, "digest")
		f.wantLayers(0)
		flip()
	}
	f.wantTree("a", "f="+contentOf("a"))
}

func TestAReturnDoesNotUndoANewerImport(t *testing.T) {
	f := newTiered(t, tieredBudget)
	f.add("a", "b", "c")
	var replace sync.Once
	f.cold.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			replace.Do(func() {
				if err := f.importError("a", it.Tar(t, it.File("newer", ""))); err != nil {
					t.Error(err)
				}
			})
		}
		next.ServeHTTP(w, r)
	})
	f.wantTree("a", "newer=")
	f.restart()
	f.wantTree("a", "newer=")
}

func TestACopyUnderWayTakesNoRoom(t *testing.T) {
	f := newTiered(t, tieredBytes+tieredBytes/4)
	copying, proceed := make(chan struct{}), make(chan struct{})
	var first sync.Once
	f.cold.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		first.Do(func() { close(copying) })
		<-proceed
		next.ServeHTTP(w, r)
	})
	f.add("a")
	f.tendTierSoon()
	<-copying
	f.mustAcquire("a").Release()
	imported := make(chan error, 1)
	go func() { imported <- f.importError("b", it.Tar(t, it.File("f", contentOf("b")))) }()
	testenv.Eventually(t, "the import wants the room", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(imported) > 0 || f.bytes.stored+f.bytes.staged > f.budget.Load()
	})
	close(proceed)
	check(t, <-imported)
	f.wantTiers("a:registry b:disk")
}

const tierVictimVariable = "SANDLOT_TEST_TIER_VICTIM"

func TestKillDuringMovesLosesNoImport(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	if dir, repository, isVictim := strings.Cut(os.Getenv(tierVictimVariable), " "); isVictim {
		store, err := Open(Options{Dir: dir, BudgetBytes: tieredBudget, NoPull: true, Tier: tier.Options{Repository: repository}})
		check(t, err)
		for i := range 10000 {
			// Both a first copy and an earlier one.
			_, err := store.Import(context.Background(), "new", bytes.NewReader(it.Tar(t, it.File("f", noise(byte(rand.N(256)), tieredBytes)), it.File("g", ""))))
			check(t, err)
			for _, name := range []string{names[i%2], names[2+i%2]} {
				lease, err := store.Acquire(context.Background(), name)
				check(t, err)
				lease.Release()
			}
			fmt.Println()
		}
	}
	f := newTiered(t, tieredBudget)
	f.add(names...)
	for range 6 {
		check(t, f.Close())
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env, victim.Stderr = append(os.Environ(), tierVictimVariable+"="+f.opts.Dir+" "+f.opts.Tier.Repository), os.Stderr
		stdout, err := victim.StdoutPipe()
		check(t, err)
		check(t, victim.Start())
		started := time.Now()
		line, err := bufio.NewReader(stdout).ReadString('\n')
		time.Sleep(rand.N(time.Since(started))) // somewhere in the next round
		check(t, victim.Process.Kill())
		if ended := victim.Wait(); err != nil || line != "\n" || victim.ProcessState.Exited() {
			t.Fatalf("the victim failed by itself: %v: %s", ended, line)
		}
		f.restart()
		for _, name := range names {
			f.wantTree(name, "f="+contentOf(name))
		}
		f.mustAcquire("new").Release()
	}
	for _, name := range append(names, "new") {
		check(t, f.Remove(name))
	}
	f.wantLayers(0)
}

func TestAPinnedImportStaysOnDisk(t *testing.T) {
	f := newTiered(t, tieredBudget)
	f.add("a", "b", "c")
	_, err := f.Pin(t.Context(), "a", nil)
	check(t, err)
	f.add("d", "e")
	f.wantTiers("a:disk b:registry c:registry d:registry e:disk")
}

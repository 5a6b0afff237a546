package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const files = 40

// openTiered returns a store that spills only when it is told to.
func openTiered(t *testing.T, dir, repository string, budget int64) (s *Store, closeAll func()) {
	t.Helper()
	check(t, os.MkdirAll(dir+"/platform", 0o755))
	images, err := image.Open(image.Options{Dir: dir + "/images", NoPull: true})
	check(t, err)
	s, err = Open(Options{
		Dir: dir + "/snapshots", Images: images, PlatformLayer: dir + "/platform", Logger: slog.New(slog.DiscardHandler),
		Tier: tier.Options{Repository: repository}, BudgetBytes: budget,
	})
	check(t, err)
	for _, snap := range s.matching(func(*Snapshot) bool { return true }) {
		snap.Release()
	}
	s.parts.Collect()
	return s, func() {
		s.Close()
		check(t, images.Close())
	}
}

// take lists a snapshot with files of its own over those of base, which may be "".
func take(t *testing.T, s *Store, id, base string) {
	t.Helper()
	_, err := s.images.Import(t.Context(), "base", bytes.NewReader(it.Tar(t, it.File("base", ""))))
	check(t, err)
	lease, err := s.images.Acquire(t.Context(), "base")
	check(t, err)
	defer lease.Release()
	below := s.Hold(base)
	defer below.Release()
	chain, upper := s.NewChain(lease, below), t.TempDir()
	defer chain.Release()
	for i := range files {
		check(t, os.WriteFile(fmt.Sprint(upper, "/", id, i), []byte(id), 0o644))
	}
	stop := func(_ context.Context, _ string, _ []Place, capture func() error) (bool, error) {
		return false, capture()
	}
	snap, err := chain.Take(t.Context(), Source{Upper: upper, Stop: stop}, Record{Snapshot: api.Snapshot{ID: id, ImageID: lease.ID}}, true)
	check(t, err)
	snap.Release()
}

func use(t *testing.T, s *Store, id string, wantFiles int) {
	t.Helper()
	snap, err := s.Find(id)
	check(t, err)
	defer snap.Release()
	diff, err := snap.Diff(t.Context(), nil, "/", 1000)
	check(t, err)
	if added := slices.DeleteFunc(diff.Changes, func(c api.Change) bool { return c.Kind != api.ChangeAdded }); len(added) != wantFiles {
		t.Fatalf("snapshot %s has %d files, want %d", id, len(added), wantFiles)
	}
}

func wantAway(t *testing.T, s *Store, want ...string) {
	t.Helper()
	check(t, s.spill(t.Context()))
	var away []string
	for _, r := range s.Records() {
		if r.View().Tier == api.TierRegistry {
			away = append(away, r.ID)
		}
	}
	if slices.Sort(away); !slices.Equal(away, want) {
		t.Fatalf("%q are away, want %q", away, want)
	}
}

func TestTheColdestPartsLeaveFirst(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	registry, _ := it.StartDockerRegistry(t)
	s, closeAll := openTiered(t, t.TempDir(), registry.Host+"/cold", 1<<30)
	defer closeAll()
	take(t, s, "parent", "")
	take(t, s, "other", "")
	take(t, s, "child", "parent")
	wantAway(t, s)
	s.tier.budget = s.byID["child"].Record().SizeBytes
	wantAway(t, s, "other") // the parent's part is also the child's

	use(t, s, "other", files)
	use(t, s, "parent", files)
	s.Hold("child").Release() // a look is no use
	wantAway(t, s, "child")

	use(t, s, "child", 2*files)
	held := s.Hold("child")
	s.tier.budget = 1
	wantAway(t, s, "other")
	held.Release()
	wantAway(t, s, "child", "other", "parent")
	if tags := registry.Tags(t, "cold"); len(tags) != 3 {
		t.Errorf("three parts have the copies %q", tags)
	}
	check(t, s.Delete(func(r *Record) bool { return r.ID != "child" }))
	use(t, s, "child", 2*files)
	testenv.Eventually(t, "the registry has only the child's parts", func() bool { return len(registry.Tags(t, "cold")) == 2 })
}

func TestKillDuringMovesLosesNoSnapshot(t *testing.T) {
	const victimVariable = "SANDLOT_TEST_TIER_VICTIM"
	if dir, repository, isVictim := strings.Cut(os.Getenv(victimVariable), " "); isVictim {
		s, _ := openTiered(t, dir, repository, 1)
		for range 10000 {
			wantAway(t, s, "child", "parent")
			use(t, s, "child", 2*files)
			fmt.Println()
		}
	}
	testenv.Root(t)
	t.Parallel()
	registry, _ := it.StartDockerRegistry(t)
	dir, repository := t.TempDir(), registry.Host+"/cold"
	s, closeAll := openTiered(t, dir, repository, 1)
	take(t, s, "parent", "")
	take(t, s, "child", "parent")
	for range 8 {
		closeAll()
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env, victim.Stderr = append(os.Environ(), victimVariable+"="+dir+" "+repository), os.Stderr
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
		s, closeAll = openTiered(t, dir, repository, 1)
		use(t, s, "child", 2*files)
	}
	closeAll()
	if parts, _ := filepath.Glob(dir + "/snapshots/parts/*/*"); len(parts) != 2 {
		t.Errorf("two parts take %q", parts)
	}
}

package native

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/spawn"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

var small = Resources{Limits: cgroup.Limits{CPUs: 1, MemoryBytes: 64 << 20, PIDs: 32}, DiskBytes: 16 << 20, ShmBytes: 1 << 20}

func testConfig(t *testing.T) Config {
	testenv.Root(t)
	dir := t.TempDir()
	return Config{
		Dir: dir + "/runtime", ClaimsDir: dir + "/ids", Name: fmt.Sprintf("test-%d-%d", os.Getpid(), time.Now().UnixNano()),
		GuestPath: testenv.Binary(t, "sandlot-guest"), Usual: small, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openRuntime(t *testing.T, cfg Config, states ...State) (*Runtime, map[string]*Box) {
	t.Helper()
	r := must(Open(cfg))
	return r, must(r.Recover(t.Context(), states))
}

// useRuntime opens a runtime whose boxes end with the test.
func useRuntime(t *testing.T, cfg Config) *Runtime {
	r, _ := openRuntime(t, cfg)
	t.Cleanup(func() {
		if err := errors.Join(forEach(r.liveBoxes(), (*Box).Destroy), r.Close()); err != nil {
			t.Error(err)
		}
	})
	return r
}

func hostSpec(t *testing.T) Spec {
	store := must(image.Open(image.Options{Dir: t.TempDir(), NoPull: true}))
	t.Cleanup(func() { store.Close() })
	spec := Spec{Resources: small}
	for _, layer := range must(store.Acquire(t.Context(), api.HostImage)).Layers {
		spec.Layers = append(spec.Layers, layer.Dir)
	}
	return spec
}

func startBox(t *testing.T, r *Runtime, spec Spec) *Box {
	t.Helper()
	b := must(r.Create(t.Context(), spec))
	if err := b.Guest().Call(t.Context(), &wire.Start{CPUs: 1, Deadline: time.Now().Add(5 * time.Minute).UnixNano()}, nil); err != nil {
		t.Fatal(err)
	}
	return b
}

// run runs silent shell text, which must succeed.
func run(t *testing.T, b *Box, text string) {
	t.Helper()
	var exit wire.Exit
	if err := b.Guest().Call(t.Context(), &wire.Exec{ID: "test", Command: text}, &exit); err != nil || exit.Code != 0 {
		t.Fatalf("%s: %+v, %v", text, exit, err)
	}
}

// holdings lists all that this process and the runtime hold of the kinds that a box is made of.
func holdings(r *Runtime) []string {
	var held []string
	add := func(kind string, names ...string) {
		for _, name := range names {
			held = append(held, kind+" "+name)
		}
	}
	add("cgroup", must(r.roots.current.Names())...)
	r.spareDisks.drain()
	for _, claim := range must(os.ReadDir(r.cfg.ClaimsDir)) {
		if !slices.ContainsFunc(r.ids.spare, func(spare idRange) bool { return spare.String() == claim.Name() }) {
			add("claim", claim.Name())
		}
	}
	add("file", must(filepath.Glob(r.disksDir()+"/*"))...)
	for _, path := range must(filepath.Glob("/sys/block/loop*/loop/backing_file")) {
		if backing, _ := os.ReadFile(path); strings.HasPrefix(string(backing), r.cfg.Dir) {
			add("loop", path)
		}
	}
	for _, thread := range must(filepath.Glob("/proc/self/task/*")) {
		children, _ := os.ReadFile(thread + "/children")
		add("child", strings.Fields(string(children))...)
		if mounts, _ := os.ReadFile(thread + "/mountinfo"); strings.Contains(string(mounts), r.cfg.Dir) {
			add("mount", thread)
		}
	}
	for _, path := range must(filepath.Glob("/proc/self/fd/*")) {
		// A mounter keeps its namespace open.
		if target, err := os.Readlink(path); err == nil && !strings.HasPrefix(target, "mnt:") && !strings.Contains(target, "event") {
			add("descriptor", target)
		}
	}
	slices.Sort(held)
	return held
}

func wantHoldings(t *testing.T, r *Runtime, want []string) {
	t.Helper()
	var got []string
	// A mounter's thread ends on its own time after a failure.
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if got = holdings(r); slices.Equal(got, want) {
			return
		}
	}
	t.Fatalf("holding %q\nwant    %q", got, want)
}

func TestABoxKeepsToItsBudgetAndDestroyLeavesNothing(t *testing.T) {
	spec, r := hostSpec(t), useRuntime(t, testConfig(t))
	before := holdings(r)
	b := startBox(t, r, spec)
	run(t, b, "head -c 8M /dev/zero > /big; sleep 900 &")
	counts := map[string]int{}
	for _, held := range holdings(r) {
		counts[strings.Fields(held)[0]]++
	}
	counts["descriptor"] -= len(before)
	if got := fmt.Sprint(counts); got != "map[cgroup:1 child:1 claim:1 descriptor:3 loop:1]" {
		t.Errorf("a box holds %s", got)
	}
	for range 2 {
		if err := b.Destroy(); err != nil {
			t.Fatal(err)
		}
		if after := holdings(r); !slices.Equal(after, before) {
			t.Fatalf("holding %q\nwant    %q", after, before)
		}
	}
}

func TestAFailureAtAnyStepLeavesNothing(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	addHostMounts(t, &spec, &cfg)
	injected := errors.New("injected")
	var countdown int
	cfg.failStep = func(string) error {
		if countdown--; countdown == -1 {
			return injected
		}
		return nil
	}
	r := useRuntime(t, cfg)
	before := holdings(r)
	for step := 0; ; step++ {
		countdown = step
		_, err := r.Create(t.Context(), spec)
		if err == nil && step > 10 {
			return
		}
		if !errors.Is(err, injected) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("step %d: got %v", step, err)
		}
		wantHoldings(t, r, before)
	}
}

func TestAFailureAtAnySystemCallLeavesNothing(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	var call int
	var broken bool
	cfg.breakScript = func(s *spawn.Script) { broken = s.Break(call) }
	r := useRuntime(t, cfg)
	before := holdings(r)
	stride := 1
	if testing.Short() {
		stride = 5
	}
	for ; ; call += stride {
		_, err := r.Create(t.Context(), spec)
		if !broken && err == nil && call > 100 {
			return
		}
		if !errors.Is(err, unix.EBADF) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("call %d: got %v", call, err)
		}
		wantHoldings(t, r, before)
	}
}

func TestAPooledBlankIsFittedToTheRequest(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	cfg.PoolSize = 1
	r := useRuntime(t, cfg)
	for _, size := range []int64{200, 40} {
		testenv.Eventually(t, "the pool is full", func() bool { return r.PoolReady() == 1 })
		spec.Resources = Resources{Limits: cgroup.Limits{CPUs: 0.5, MemoryBytes: size << 20, PIDs: size}, DiskBytes: size << 20, ShmBytes: size << 20}
		run(t, startBox(t, r, spec), fmt.Sprintf(`exec >/dev/null 2>&1; cd /sys/fs/cgroup; size() { df -m --output=size $1 | tail -n 1; }
			[ $(cat memory.max memory/memory.limit_in_bytes) = %d ] && [ $(cat pids.max pids/pids.max) = %d ] &&
			[ $(size /dev/shm) = %[2]d ] && (( $(size /) <= %[2]d && $(size /) > %[2]d * 3 / 4 ))`, size<<20, size))
	}
}

func TestADeadBlankIsPassedOver(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	cfg.PoolSize = 1
	r := useRuntime(t, cfg)
	blank := <-r.pool.ready
	if err := blank.guest.kill(); err != nil {
		t.Fatal(err)
	}
	<-blank.session.Context().Done()
	r.pool.ready <- blank
	run(t, startBox(t, r, spec), "true")
	if _, err := os.Stat(blank.group.Dir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the dead blank's cgroup: %v", err)
	}
}

func TestRecoverAdoptsWhatIsRecordedAndReclaimsTheRest(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	first, _ := openRuntime(t, cfg)
	kept, unrecorded, dead := startBox(t, first, spec), startBox(t, first, spec), startBox(t, first, spec)
	run(t, kept, "echo kept > /note; sleep 900 &")
	run(t, unrecorded, "sleep 900 &")
	if err := errors.Join(dead.killGuest(t.Context()), first.roots.current.PlanGroup("halfmade", nil).Make()); err != nil {
		t.Fatal(err)
	}
	first.forget(dead)
	dead.disk.Close()
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	second, boxes := openRuntime(t, cfg, kept.State(), dead.State())
	adopted := boxes[kept.State().Name]
	if names := must(second.roots.current.Names()); len(boxes) != 1 || adopted == nil || !slices.Equal(names, []string{kept.State().Name}) {
		t.Fatalf("adopted %v, with cgroups %q", boxes, names)
	}
	run(t, adopted, "grep -q kept /note && pgrep -x sleep > /dev/null")
	fresh := startBox(t, second, spec)
	if fresh.ids == adopted.ids {
		t.Errorf("both have range %d", fresh.ids)
	}
	if err := errors.Join(fresh.Destroy(), adopted.Destroy(), second.Close()); err != nil {
		t.Fatal(err)
	}
	for _, dir := range second.roots.current.Dirs {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

func TestANodeWithAPodsScoreOutlastsItsSandboxes(t *testing.T) {
	cfg := testConfig(t)
	if own := must(readSetting(oomScoreFile)); own != "0" {
		t.Skipf("the test's own score is %s, which it might not get back", own)
	}
	if err := os.WriteFile(oomScoreFile, []byte("990"), 0); err != nil {
		t.Fatal(err)
	}
	box := startBox(t, useRuntime(t, cfg), hostSpec(t))
	if node, guest := must(readSetting(oomScoreFile)), must(readSetting(fmt.Sprintf("/proc/%d/oom_score_adj", box.guest.pid))); node != "0" || guest != "500" {
		t.Errorf("the node has %s and the guest %s", node, guest)
	}
}

func TestNodesOnOneHostShareNoIDs(t *testing.T) {
	spec, cfg, other := hostSpec(t), testConfig(t), testConfig(t)
	other.ClaimsDir = cfg.ClaimsDir
	a, b := useRuntime(t, cfg), useRuntime(t, other)
	first, second := startBox(t, a, spec), startBox(t, b, spec)
	if first.ids == second.ids {
		t.Fatalf("both have range %d", first.ids)
	}
}

func TestARecycledDiskShowsNothingOfItsLastSandbox(t *testing.T) {
	spec, r := hostSpec(t), useRuntime(t, testConfig(t))
	const survey = "(cd /; ls -A . /tmp /usr/bin; stat -c '%a %u' . /tmp; df --output=used,iused /) | cksum"
	// A spare disk's life is short, and this machine may be slow.
	testenv.Eventually(t, "a disk is recycled", func() bool {
		r.spareDisks.drain()
		first := startBox(t, r, spec)
		run(t, first, "echo secret > /tmp/left; mkdir -p /a/b/c; ln -s /usr /a/link; rm /usr/bin/env; chmod 700 /; chown 5 /tmp")
		id := *first.diskID
		if err := first.Destroy(); err != nil {
			t.Fatal(err)
		}
		second, fresh := startBox(t, r, spec), startBox(t, r, spec)
		if *second.diskID == id && outputOf(second, survey) != outputOf(fresh, survey) {
			t.Fatal("it differs from a new disk")
		}
		return *second.diskID == id
	})
}

// outputOf returns what a command prints.
func outputOf(b *Box, text string) string {
	stream := must(b.Guest().Open(&wire.Exec{ID: "test", Command: text}))
	defer stream.Close()
	return string(must(io.ReadAll(stream)))
}

func TestADiskThatIsStillOpenIsNotRecycled(t *testing.T) {
	spec, r := hostSpec(t), useRuntime(t, testConfig(t))
	b := startBox(t, r, spec)
	held := must(os.Open(fmt.Sprintf("/proc/%d/root", b.guest.pid)))
	defer held.Close()
	if err := b.killGuest(t.Context()); err != nil || b.disk.Recycle() {
		t.Errorf("recycled, or %v", err)
	}
}

func TestWaivedLimitsAreLeftOut(t *testing.T) {
	spec, cfg := hostSpec(t), testConfig(t)
	cfg.Waivers = waivable
	r := useRuntime(t, cfg)
	before := holdings(r)
	b := startBox(t, r, spec)
	run(t, b, "dd if=/dev/zero of=/big bs=80M count=1 status=none")
	if err := b.Destroy(); err != nil {
		t.Fatal(err)
	}
	wantHoldings(t, r, before)
	if err := RequireHost([]string{"seccomp"}); api.CodeOf(err) != api.CodeHostUnsupported || !strings.Contains(err.Error(), `"seccomp" cannot be waived`) {
		t.Errorf("got %v", err)
	}
}

func TestBusySandboxesOnOneCPUAreParted(t *testing.T) {
	if HostCPUs() < 2 {
		testenv.Missing(t, "needs two CPUs")
	}
	spec, r := hostSpec(t), useRuntime(t, testConfig(t))
	r.stop() // only this test moves anything
	cpus := ownCPUs(t)[:2]
	boxes := []*Box{startBox(t, r, spec), startBox(t, r, spec), startBox(t, r, spec)}
	for i, work := range []string{"sleep 900", "yes", "yes"} {
		run(t, boxes[i], fmt.Sprintf("taskset -pc %d $$ >/dev/null; %s >/dev/null 2>&1 &", cpus[0], work))
	}
	placement := func() string {
		return fmt.Sprint(runningOn(boxes[0].group.Threads()), runningOn(boxes[1].group.Threads()), runningOn(boxes[2].group.Threads()))
	}
	testenv.Eventually(t, "both run on one CPU", func() bool { return placement() == fmt.Sprintf("[] [%d] [%[1]d]", cpus[0]) })
	spread(boxes, cpus[1:], cpus[:1])
	testenv.Eventually(t, "each has its own", func() bool { return placement() == fmt.Sprintf("[] [%d] [%d]", cpus[0], cpus[1]) })
}

func TestSplitByLoad(t *testing.T) {
	before := map[int]cpuTime{0: {100, 200}, 1: {100, 200}, 2: {100, 200}, 3: {100, 200}}
	now := map[int]cpuTime{0: {100, 220}, 1: {118, 220}, 2: {105, 220}}
	if spare, full := splitByLoad(before, now); !slices.Equal(spare, []int{1}) || !slices.Equal(full, []int{0}) {
		t.Errorf("spare %v, full %v", spare, full)
	}
}

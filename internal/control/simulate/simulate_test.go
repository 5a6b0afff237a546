package simulate

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

var small = Config{Seed: 1, Sandboxes: 25_000, Peak: 5000, Nodes: 3, Gateways: 2, BootSeconds: 300, StatusSeconds: 10, IdleShare: 0.3}

func TestTheLoadIsAsDescribed(t *testing.T) {
	t.Parallel()
	jobs, sandboxes := jobsOfDay(Default, 0), 0
	for _, j := range jobs {
		if sandboxes += j.size; j.size > 32_000 || j.start < 0 || j.start >= day {
			t.Errorf("a job of %d starts at %v", j.size, j.start)
		}
	}
	if peak := slices.Max(offered(jobs, 0, day, func(*job) float64 { return 1 })); sandboxes != 3_000_000 || math.Abs(peak/380_000-1) > 0.02 {
		t.Errorf("%d sandboxes peak at %.0f", sandboxes, peak)
	}

	const count = 20_000
	var s source
	b, uses, lives, quiet := &burst{job: &jobs[0], random: rand.New(rand.NewPCG(1, 0))}, map[*image]int{}, []time.Duration{}, 0.0
	for range count {
		next := s.next(b)
		if uses[next.image]++; uses[next.image] > 3 {
			t.Fatal("an image is used a fourth time")
		}
		if lives = append(lives, next.life); next.use.CPUs < 0.05*b.cpus {
			quiet++
		}
	}
	slices.Sort(lives)
	if median := lives[count/2]; median.Round(time.Minute) != 17*time.Minute || math.Abs(quiet/count-0.9) > 0.015 {
		t.Errorf("the median life is %v, and %.3f use under 5%% of their CPU", median, quiet/count)
	}
}

func TestADayKeepsEverySandboxAndEveryBound(t *testing.T) {
	t.Parallel()
	w := newWorld(small, Policy{})
	for ; w.now < day; w.now += tick {
		if w.step(); w.now%time.Minute != 0 {
			continue
		}
		onNodes, toEnd := 0, 0
		for _, n := range w.nodes {
			if onNodes += len(n.sandboxes); len(n.sandboxes) > nodeSandboxes || len(w.nodes) > small.Nodes || n.readyAt > w.now && len(n.sandboxes) > 0 {
				t.Fatalf("at %v, one of %d nodes has %d sandboxes and is ready at %v", w.now, len(w.nodes), len(n.sandboxes), n.readyAt)
			}
		}
		if w.now%time.Hour != 0 || w.now >= day-longestLife {
			continue // the agenda drops what ends after the day
		}
		for _, due := range w.agenda {
			toEnd += len(due.end)
		}
		if onNodes != toEnd {
			t.Fatalf("at %v the nodes have %d sandboxes, and %d are live", w.now, onNodes, toEnd)
		}
	}
	if r := w.finish(); r.Sandboxes != small.Sandboxes || r.Unserved != 0 || r.Moves == 0 || r.PeakNodes < 2 || r.NodeHours >= 0.9*24*float64(small.Nodes) {
		t.Errorf("got %+v", r)
	}
}

func TestAClusterThatIsTooSmallShowsWaitsAndRunsRepeat(t *testing.T) {
	t.Parallel()
	config, policy := small, Policy{FirstFit: true, FIFO: true, Reactive: true, NoMoves: true}
	config.Nodes, config.Gateways, config.Sandboxes, config.Peak = 1, 1, 9000, 3350
	first, err := Run(t.Context(), config, policy)
	if err != nil || first.P99WaitSeconds <= queueWait.Seconds() || first.Timeouts == 0 || first.PeakLive > nodeSandboxes || first.NodeHours != 24 {
		t.Errorf("got %+v, %v", first, err)
	}
	if second, _ := Run(t.Context(), config, policy); second != first {
		t.Errorf("got %+v, and then %+v", first, second)
	}
}

func TestWaitsCountThoseNeverServed(t *testing.T) {
	w := &world{tally: tally{
		result: Result{Sandboxes: 100}, nodeSeconds: 1,
		waits: map[time.Duration]int{0: 50, time.Second: 48, 2 * time.Second: 1}, waiting: map[time.Duration]int{day - 50*time.Second: 1},
	}}
	if r := w.finish(); r.Unserved != 1 || r.P50WaitSeconds != 0 || r.P99WaitSeconds != 2 || r.MaxWaitSeconds != 50 || math.Abs(r.MeanWaitSeconds-1) > 1e-9 {
		t.Errorf("got %+v", r)
	}
}

func TestBadSettingsAndCancellation(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"nodes must be":      func(c *Config) { c.Nodes = 0 },
		"the peak must be":   func(c *Config) { c.Peak = c.Sandboxes + 1 },
		"idle share must be": func(c *Config) { c.IdleShare = math.NaN() },
		"far too few":        func(c *Config) { c.Peak = c.Sandboxes },
	} {
		config := small
		spoil(&config)
		if _, err := Run(t.Context(), config, Policy{}); api.CodeOf(err) != api.CodeInvalidRequest || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Run(ctx, small, Policy{Fixed: true}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCostServesEveryRequest(t *testing.T) {
	t.Parallel()
	for _, size := range [][2]int{{10, 1}, {37, 500}, {500, 37}} {
		if cost, err := MeasureCost(t.Context(), size[0], size[1]); err != nil || cost.Nodes != size[0] {
			t.Errorf("%v: got %+v, %v", size, cost, err)
		}
	}
}

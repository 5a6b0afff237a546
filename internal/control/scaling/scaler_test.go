package scaling

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

// rig is a pool of nodes with 100 places each, which drain and resume as they are told.
type rig struct {
	*Scaler
	pool    Pool
	now     time.Time
	nodes   []Node
	waiting []queue.Backlog
}

func newRig(pool Pool, sandboxes ...int) *rig {
	r := &rig{Scaler: New(), pool: pool, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	for i, count := range sandboxes {
		r.nodes = append(r.nodes, Node{Status: placement.Status{ID: fmt.Sprint("n", i), MaxSandboxes: 100, Sandboxes: count}})
	}
	return r
}

func (r *rig) after(d time.Duration) Decision {
	r.now = r.now.Add(d)
	decision := r.Decide(r.now, r.pool, r.nodes, r.waiting)
	for i := range r.nodes {
		n := &r.nodes[i]
		n.Closed = slices.Contains(decision.Drain, n.ID) || n.Closed && !slices.Contains(decision.Resume, n.ID)
	}
	return decision
}

func expect(t *testing.T, d Decision, want string) {
	t.Helper()
	if got := fmt.Sprintf("%d, drain %v, empty %v, resume %v", d.Desired, d.Drain, d.Empty, d.Resume); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestScalingInWaitsAndThenDrainsFirst(t *testing.T) {
	r := newRig(Pool{Max: 5}, 30, 10, 20)
	expect(t, r.after(0), "3, drain [], empty [], resume []")
	expect(t, r.after(hold-1), "3, drain [], empty [], resume []")
	expect(t, r.after(1), "3, drain [n1 n2], empty [], resume []")
	r.nodes[1].Sandboxes, r.nodes[1].Snapshots = 0, 1
	expect(t, r.after(Interval), "3, drain [n1 n2], empty [], resume []")
	r.nodes[1].Snapshots = 0
	expect(t, r.after(Interval), "2, drain [n1 n2], empty [n1], resume []")

	r.waiting = []queue.Backlog{{Count: 100}}
	expect(t, r.after(Interval), "2, drain [n1], empty [n1], resume [n2]")
	r.waiting[0].Count = 10_000
	expect(t, r.after(Interval), "5, drain [], empty [], resume [n1]")
	r.waiting = nil
	expect(t, r.after(Interval), "5, drain [], empty [], resume []")
}

func TestAPoolWithNoMaxIsNeverDrained(t *testing.T) {
	r := newRig(Pool{}, 1, 1, 1)
	r.after(0)
	expect(t, r.after(2*hold), "1, drain [], empty [], resume []")
}

func TestAnOperatorsDrainIsReplacedAndLeftAlone(t *testing.T) {
	r := newRig(Pool{Max: 5}, 50, 0)
	r.nodes[1].Closed = true
	r.after(0)
	expect(t, r.after(hold), "2, drain [], empty [], resume []")
	r.nodes[0].Sandboxes = 100
	expect(t, r.after(Interval), "3, drain [], empty [], resume []")
}

func TestADrainingNodeThatWasAwayIsResumed(t *testing.T) {
	r := newRig(Pool{Max: 5}, 50, 1)
	r.after(0)
	r.after(hold)
	both := r.nodes
	r.nodes, r.pool.Min = both[:1], 2
	expect(t, r.after(Interval), "2, drain [], empty [], resume []")
	r.nodes = both
	expect(t, r.after(Interval), "2, drain [], empty [], resume [n1]")
}

func TestBlanksFollowTheRateOfCreates(t *testing.T) {
	r := newRig(Pool{MaxWarm: 40}, 1, 1)
	r.nodes[0].Created = 5000
	for _, c := range []struct {
		created uint64
		after   time.Duration
		want    int
	}{{5000, 0, 0}, {5600, Interval, 30}, {3, Interval, 30}, {9000, Interval, 40}, {9000, step, 40}, {9000, step, 0}} {
		r.nodes[0].Created = c.created
		if got := r.after(c.after).Warm; got != c.want {
			t.Fatalf("%+v: got %d blanks", c, got)
		}
	}
}

func TestRoomIsKeptForBurstsThatRecur(t *testing.T) {
	r := newRig(Pool{Max: 99}, 0)
	for bursts, want := range []float64{0, 0, 4} {
		for range 6 {
			r.after(step)
		}
		if got := r.after(step).Reserve; got != want {
			t.Fatalf("after %d bursts the reserve is %v nodes, want %v", bursts, got, want)
		}
		r.waiting = []queue.Backlog{{Count: 400}}
		r.after(Interval)
		r.waiting = nil
	}
	for range burstSteps {
		r.after(step)
	}
	if got := r.after(step).Reserve; got != 0 {
		t.Fatalf("hours later the reserve is still %v nodes", got)
	}
}

func TestNodesAreAskedForBeforeADailyPeakAlsoByANewLeader(t *testing.T) {
	first := newRig(Pool{Max: 99}, 90)
	const until = 2*24*time.Hour + 9*time.Hour - 20*time.Minute
	for at := time.Duration(0); at < until; at += step {
		demand := 0.9
		if hour := at / time.Hour % 24; hour >= 9 && hour < 12 {
			demand = 8.5
		}
		first.Observe(first.now.Add(at), demand, 0)
	}
	first.now = first.now.Add(until)
	state, err := first.MarshalBinary()
	next, reactive := newRig(first.pool, 90), newRig(Pool{Max: 99, Reactive: true}, 90)
	if err != nil || next.UnmarshalBinary(state) != nil || len(state) > 200<<10 {
		t.Fatalf("a state of %d bytes: %v", len(state), err)
	}
	for _, damaged := range [][]byte{nil, state[:len(state)/2], slices.Concat(state[:5000], []byte{^state[5000]}, state[5001:])} {
		if next.UnmarshalBinary(damaged) == nil {
			t.Errorf("took a damaged state of %d bytes", len(damaged))
		}
	}
	next.now = first.now
	if want, got := first.after(0), next.after(0); want.Desired != 10 || !reflect.DeepEqual(got, want) {
		t.Errorf("the first leader decides %+v, and the next %+v", want, got)
	}
	expect(t, reactive.after(0), "1, drain [], empty [], resume []")
}

func TestNoDecisionGivesUpANodeInUse(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		r, level := newRig(Pool{}, make([]int, 12)...), 0
		for round := range 200 {
			if round%40 == 0 {
				level, r.pool = 1+random.IntN(100), Pool{Min: random.IntN(4), Max: 4 + random.IntN(12), Reactive: seed%4 > 0}
			}
			for i := range r.nodes {
				if n := &r.nodes[i]; n.Closed {
					n.Sandboxes /= 2
				} else {
					n.Sandboxes = random.IntN(level)
				}
			}
			d := r.after(time.Minute)
			closed := 0
			for _, n := range r.nodes {
				if n.Closed {
					closed++
				}
				if slices.Contains(d.Empty, n.ID) && (n.Sandboxes > 0 || !n.Closed) {
					t.Fatalf("seed %d: %+v is called empty", seed, n)
				}
			}
			kept := len(r.nodes) - len(d.Empty)
			if d.Desired < max(kept, r.pool.Min) || d.Desired > max(kept, r.pool.Max) || closed != len(d.Drain) || len(r.nodes)-closed < max(1, r.pool.Min) {
				t.Fatalf("seed %d: %+v for %+v, with %d closed", seed, d, r.pool, closed)
			}
		}
	}
}

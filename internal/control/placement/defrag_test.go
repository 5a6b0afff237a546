package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const nodeBytes = 16 * gib

// layout has the sandboxes of nodes whose requests are bounded by nodeBytes.
type layout map[string][]Sandbox

func (l layout) list(id string) []Sandbox { return slices.Clone(l[id]) }

func (l layout) requested(id string) (sum int64) {
	for _, s := range l[id] {
		sum += s.MemoryBytes
	}
	return sum
}

func (l layout) rig() *rig {
	r := newRig(Config{})
	for _, s := range alike(len(l), Status{MemoryBytes: nodeBytes, Overcommit: 1}) {
		s.Sandboxes, s.RequestedBytes = len(l[s.ID]), l.requested(s.ID)
		r.report(s)
	}
	return r
}

// apply makes a plan's moves, and fails on one that is not allowed.
func (l layout) apply(t *testing.T, plan Plan, policy MovePolicy) {
	t.Helper()
	if policy.MaxMoves > 0 && len(plan.Moves) > policy.MaxMoves {
		t.Fatalf("%d moves, of at most %d", len(plan.Moves), policy.MaxMoves)
	}
	for _, m := range plan.Moves {
		i := slices.IndexFunc(l[plan.From], func(s Sandbox) bool { return s.ID == m.Sandbox })
		s := l[plan.From][i]
		l[plan.From], l[m.To] = slices.Delete(l[plan.From], i, i+1), append(l[m.To], s)
		if s.Pinned || !s.Paused && s.Idle < policy.MinIdle || m.To == plan.From || l.requested(m.To) > nodeBytes {
			t.Fatalf("moved %+v from %s to %s, which then has %d GiB", s, plan.From, m.To, l.requested(m.To)/gib)
		}
	}
}

func randomLayout(random *rand.Rand) (layout, MovePolicy) {
	l := layout{}
	for i := range 2 + random.IntN(6) {
		id := fmt.Sprint("n", i)
		l[id] = nil
		for full := random.Int64N(13) * gib; l.requested(id) <= full; {
			l[id] = append(l[id], Sandbox{
				ID: fmt.Sprint(id, "-", len(l[id])), Request: Request{MemoryBytes: gib << random.IntN(3)},
				Paused: random.IntN(4) == 0, Pinned: random.IntN(8) == 0, Idle: time.Duration(random.IntN(4)) * time.Minute,
			})
		}
	}
	return l, MovePolicy{MinIdle: time.Minute, MaxMoves: random.IntN(6)}
}

func TestADrainLeavesOnlyWhatCannotMove(t *testing.T) {
	for seed := range uint64(300) {
		l, policy := randomLayout(rand.New(rand.NewPCG(seed, 0)))
		plan := l.rig().PlanDrain("n0", l.list("n0"), policy)
		if l.apply(t, plan, policy); policy.spent(len(plan.Moves)) {
			continue
		}
		for _, s := range l["n0"] {
			if s.Exclude = []string{"n0"}; policy.allows(&s) && l.rig().try(s.Request) != "" {
				t.Fatalf("seed %d: %+v was left", seed, s)
			}
		}
	}
}

func TestPlannedRoomIsThereAndNeedsEveryMove(t *testing.T) {
	plans := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		l, policy := randomLayout(random)
		req, r := Request{MemoryBytes: (8 + random.Int64N(9)) * gib}, l.rig()
		plan, ok := r.PlanRoom(req, l.list, policy)
		if !ok {
			continue
		}
		if plans++; r.try(req) != "" {
			t.Fatalf("seed %d: moves for a request that fits", seed)
		}
		before := l.list(plan.From)
		l.apply(t, plan, policy)
		spare := nodeBytes - l.requested(plan.From) - req.MemoryBytes
		if spare < 0 {
			t.Fatalf("seed %d: %d GiB are still lacking", seed, -spare/gib)
		}
		for _, s := range before {
			if s.MemoryBytes <= spare && slices.ContainsFunc(plan.Moves, func(m Move) bool { return m.Sandbox == s.ID }) {
				t.Fatalf("seed %d: %s could have stayed", seed, s.ID)
			}
		}
	}
	if plans < 50 {
		t.Errorf("only %d of the layouts had a plan", plans)
	}
}

func TestADrainTakesPausedSandboxesFirst(t *testing.T) {
	l := layout{"n0": {{ID: "idle", Request: Request{MemoryBytes: 2 * gib}}, {ID: "paused", Request: Request{MemoryBytes: gib}, Paused: true}}, "n1": nil}
	if plan := l.rig().PlanDrain("n0", l.list("n0"), MovePolicy{MaxMoves: 1}); !slices.Equal(plan.Moves, []Move{{"paused", "n1"}}) {
		t.Errorf("got %+v", plan)
	}
}

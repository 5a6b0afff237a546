package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const mib, gib = 1 << 20, 1 << 30

// rig is a Cluster with a clock that the test moves.
type rig struct {
	*Cluster
	now time.Time
}

func newRig(config Config, nodes ...Status) *rig {
	r := &rig{now: time.Unix(1e9, 0)}
	config.Now = func() time.Time { return r.now }
	r.Cluster = New(config)
	for _, status := range nodes {
		r.report(status)
	}
	return r
}

func (r *rig) report(status Status) {
	r.now = r.now.Add(time.Millisecond)
	status.AskedAt = r.now
	r.Update(status)
}

// try returns the node that a request would get, or "".
func (r *rig) try(req Request) string {
	grant := r.Place(req)
	if grant == nil {
		return ""
	}
	grant.Failed()
	return grant.Node
}

// fill creates until there is no room or most are made, and counts them by node.
func (r *rig) fill(req Request, most int) map[string]int {
	counts := map[string]int{}
	for range most {
		if grant := r.Place(req); grant != nil {
			grant.Created()
			counts[grant.Node]++
		}
	}
	return counts
}

func alike(count int, like Status) (nodes []Status) {
	for i := range count {
		like.ID = fmt.Sprint("n", i)
		nodes = append(nodes, like)
	}
	return nodes
}

func TestEachBoundOfANodeHolds(t *testing.T) {
	usual := Request{MemoryBytes: gib, Use: Use{MemoryBytes: 256 * mib}}
	spare := usual
	spare.AllowBestEffort = true
	for name, c := range map[string]struct {
		node Status
		req  Request
		want int
	}{
		"places":                 {Status{MaxSandboxes: 5, Sandboxes: 2}, usual, 3},
		"use":                    {Status{MemoryBytes: 2 * gib, UsedBytes: gib}, usual, 4},
		"requests":               {Status{MemoryBytes: 4 * gib, Overcommit: 1.5, RequestedBytes: gib}, usual, 5},
		"best effort's own room": {Status{MemoryBytes: gib, BestEffortBytes: gib / 2}, spare, 6},
		"no best effort":         {Status{MemoryBytes: gib, BestEffortBytes: gib / 2}, usual, 4},
		"closed":                 {Status{Closed: true}, usual, 0},
		"a prediction too large": {Status{MemoryBytes: 100 * mib}, usual, 1},
	} {
		if got := newRig(Config{}, c.node).fill(c.req, 20)[""]; got != c.want {
			t.Errorf("%s: placed %d, want %d", name, got, c.want)
		}
	}
}

func TestCheckNamesWhatNoNodeHas(t *testing.T) {
	r := newRig(Config{}, Status{ID: "a", Runtimes: []string{"native"}, MemoryBytes: gib, Overcommit: 2, MaxSandboxes: 1, Sandboxes: 1})
	for want, req := range map[string]Request{
		`runtime "gvisor"`:    {Runtime: "gvisor"},
		`label "disk"="fast"`: {Labels: map[string]string{"disk": "fast"}},
		"can never fit":       {MemoryBytes: 3 * gib},
		"negative":            {MemoryBytes: -1},
	} {
		if err := r.Check(req); api.CodeOf(err) != api.CodeInvalidRequest || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := r.Check(Request{Runtime: "native", MemoryBytes: 2 * gib}); err != nil {
		t.Errorf("a request that need only wait: %v", err)
	}
}

func TestRoomStaysTakenUntilAStatusShowsTheSandbox(t *testing.T) {
	node, req := Status{ID: "a", MaxSandboxes: 1}, Request{Job: "j"}
	r := newRig(Config{}, node)
	expect := func(when, node string, held int) {
		t.Helper()
		if got := r.try(req); got != node || r.Held("j") != held {
			t.Fatalf("%s: got node %q with %d held, want %q with %d", when, got, r.Held("j"), node, held)
		}
	}
	grant := r.Place(req)
	r.report(node)
	expect("in flight", "", 1)

	early := node
	early.AskedAt, r.now = r.now, r.now.Add(time.Second)
	grant.Created()
	grant.Failed()
	r.Update(early)
	expect("after a status that was asked for before the create ended", "", 1)
	r.report(Status{ID: "a", MaxSandboxes: 1, Sandboxes: 1, Jobs: map[string]int{"j": 1}})
	r.Update(early)
	expect("reported", "", 1)
	r.report(node)
	expect("ended", "a", 0)

	r.Place(req).Refused()
	expect("refused", "", 0)
	r.report(node)
	expect("after the next status", "a", 0)
}

func TestAYoungSandboxCountsAsWhatItWillGrowTo(t *testing.T) {
	node, req := Status{ID: "a", MemoryBytes: gib}, Request{Use: Use{MemoryBytes: 600 * mib}}
	r := newRig(Config{Ramp: time.Minute}, node)
	r.Place(req).Created()
	node.Sandboxes, node.UsedBytes = 1, 8*mib
	if r.report(node); r.try(req) != "" {
		t.Error("its room was given away before it had grown")
	}
	r.now = r.now.Add(time.Minute)
	if r.report(node); r.try(req) != "a" {
		t.Error("it never grew, and its room is still kept")
	}
}

func TestWhatIsWeighed(t *testing.T) {
	like := Status{MaxSandboxes: 1000, CPUs: 10}
	t.Run("load evens out", func(t *testing.T) {
		for node, count := range newRig(Config{}, alike(50, like)...).fill(Request{}, 5000) {
			if count < 90 || count > 105 {
				t.Errorf("%s has %d, and the mean is 100", node, count)
			}
		}
	})
	// With two nodes, all four samples miss the better one time in 16.
	mostlyFirst := func(t *testing.T, r *rig, req Request) {
		t.Helper()
		first := 0
		for range 200 {
			if r.try(req) == "n0" {
				first++
			}
		}
		if first < 170 {
			t.Errorf("the better node got %d of 200", first)
		}
	}
	t.Run("measured CPU", func(t *testing.T) {
		nodes := alike(2, like)
		nodes[0].Sandboxes, nodes[1].UsedCPUs = 100, 9
		mostlyFirst(t, newRig(Config{}, nodes...), Request{})
	})
	t.Run("creates in flight", func(t *testing.T) {
		nodes := alike(2, like)
		nodes[0].Sandboxes = 30
		r := newRig(Config{}, nodes...)
		for range 10 {
			r.Place(Request{Exclude: []string{"n0"}})
		}
		mostlyFirst(t, r, Request{})
	})
	t.Run("the job's rack and zone", func(t *testing.T) {
		for _, apart := range []func(*Status){func(s *Status) { s.Rack = s.ID }, func(s *Status) { s.Zone = s.ID }} {
			nodes := alike(2, like)
			nodes[0].Sandboxes, nodes[0].Jobs = 10, map[string]int{"j": 10}
			apart(&nodes[0])
			apart(&nodes[1])
			mostlyFirst(t, newRig(Config{}, nodes...), Request{Job: "j"})
		}
	})
	t.Run("an image, unless its node is far busier", func(t *testing.T) {
		r := newRig(Config{}, alike(1000, like)...)
		r.SetImages("n7", []string{"cached"})
		if got := r.fill(Request{Image: "cached"}, 400)["n7"]; got < 100 || got > 200 {
			t.Errorf("the one node with the image got %d of 400", got)
		}
		if first, second := r.try(Request{Image: "new"}), r.try(Request{Image: "new"}); first != second {
			t.Errorf("an image that %s is pulling went to %s", first, second)
		}
	})
	t.Run("first fit weighs nothing", func(t *testing.T) {
		if got := newRig(Config{FirstFit: true}, alike(9, like)...).fill(Request{}, 1001); got["n0"] != 1000 || got["n1"] != 1 {
			t.Errorf("got %v", got)
		}
	})
}

// The index must agree with a look at every node, whatever has come and gone, and with more selectors than it keeps.
func TestPlaceFindsRoomExactlyWhenThereIsSome(t *testing.T) {
	for seed := range uint64(10) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(Config{Seed: seed, FirstFit: seed%5 == 0})
		nodes, flying := map[string]Status{}, []*Grant{}
		someID := func() string { return fmt.Sprint("n", random.IntN(30)) }
		someLabels := func() map[string]string { return map[string]string{"disk": fmt.Sprint(random.IntN(3))} }
		hasRoom := func(s Status, req Request) bool {
			for _, g := range flying {
				if g.Node == s.ID {
					s.Sandboxes, s.RequestedBytes = s.Sandboxes+1, s.RequestedBytes+g.requested
				}
			}
			return !s.Closed && s.Sandboxes < s.MaxSandboxes && s.RequestedBytes+req.MemoryBytes <= s.MemoryBytes &&
				(req.Labels == nil || req.Labels["disk"] == s.Labels["disk"]) && !slices.Contains(req.Exclude, s.ID)
		}
		forget := func(id string) { flying = slices.DeleteFunc(flying, func(g *Grant) bool { return g.Node == id }) }
		for step := range 3000 {
			switch id, draw := someID(), random.IntN(20); {
			case draw < 3:
				s := Status{
					ID: id, Closed: random.IntN(8) == 0, Labels: someLabels(), MemoryBytes: 16 * gib, Overcommit: 1,
					MaxSandboxes: 6, Sandboxes: random.IntN(7), RequestedBytes: random.Int64N(16) * gib,
				}
				if s.Labels["disk"] != nodes[id].Labels["disk"] {
					forget(id) // it joins anew
				}
				nodes[id] = s
				r.report(s)
			case draw < 4:
				delete(nodes, id)
				forget(id)
				r.Remove(id)
			case draw < 6 && len(flying) > 0:
				flying[0].Failed()
				flying = flying[1:]
			default:
				req := Request{Job: "j", Image: someID(), MemoryBytes: (1 + random.Int64N(8)) * gib, Exclude: []string{id}}
				if draw%2 == 0 {
					req.Labels = someLabels()
				} else if draw%3 == 0 {
					req.Labels = map[string]string{"disk": fmt.Sprint("unknown-", step)}
				}
				possible := false
				for _, s := range nodes {
					possible = possible || hasRoom(s, req)
				}
				grant := r.Place(req)
				if (grant != nil) != possible || possible && !hasRoom(nodes[grant.Node], req) {
					t.Fatalf("seed %d, step %d: got %+v for %+v, and room is %v", seed, step, grant, req, possible)
				}
				if possible {
					flying = append(flying, grant)
				}
			}
			if r.Held("j") != len(flying) {
				t.Fatalf("seed %d, step %d: the job holds %d, want %d", seed, step, r.Held("j"), len(flying))
			}
		}
	}
}

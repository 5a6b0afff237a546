package placement

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Sandbox is one that a plan may move.
type Sandbox struct {
	ID string
	// Request is what it needs of another node. Its Use should be measured; if zero, it is predicted.
	Request
	Paused bool
	// Idle is how long it has had no call under way.
	Idle time.Duration
	// Pinned is for one that cannot move, such as one with a volume of its host.
	Pinned bool
}

// MovePolicy bounds a plan.
type MovePolicy struct {
	// MinIdle is how long a sandbox that is not paused must have been idle.
	MinIdle time.Duration
	// MaxMoves bounds the moves of one plan. Zero is no bound.
	MaxMoves int
}

func (p MovePolicy) allows(s *Sandbox) bool { return !s.Pinned && (s.Paused || s.Idle >= p.MinIdle) }

func (p MovePolicy) spent(moves int) bool { return p.MaxMoves > 0 && moves >= p.MaxMoves }

// Move takes a sandbox to the node with the ID To.
type Move struct{ Sandbox, To string }

// Plan is moves off the node with the ID From. It holds no room, so a node may yet refuse a move.
type Plan struct {
	From  string
	Moves []Move
}

// roomCandidates bounds the nodes whose sandboxes PlanRoom asks for.
const roomCandidates = 3

// PlanDrain moves off a node as many of its sandboxes as may move and fit elsewhere: paused ones
// first, and then large before small, which packs better. The rest are left for a later plan.
func (c *Cluster) PlanDrain(id string, sandboxes []Sandbox, policy MovePolicy) Plan {
	movable := c.movable(sandboxes, policy)
	slices.SortStableFunc(movable, func(a, b Sandbox) int {
		return cmp.Or(pausedFirst(&a, &b), cmp.Compare(b.MemoryBytes, a.MemoryBytes), cmp.Compare(b.Use.MemoryBytes, a.Use.MemoryBytes))
	})
	plan, trial := Plan{From: id}, c.without(id, movable)
	for _, s := range movable {
		if policy.spent(len(plan.Moves)) {
			break
		}
		if grant := trial.Place(s.Request); grant != nil {
			grant.Created()
			plan.Moves = append(plan.Moves, Move{s.ID, grant.Node})
		}
	}
	return plan
}

// PlanRoom finds a few moves after which a node has room for req. It reports false if req fits
// already, or if no such moves were found. It calls list, with no lock held, for at most three nodes.
func (c *Cluster) PlanRoom(req Request, list func(id string) []Sandbox, policy MovePolicy) (Plan, bool) {
	if req.Use == (Use{}) {
		req.Use = c.Predict(req.Image, req.MemoryBytes, req.CPUs)
	}
	for _, short := range c.shortfalls(&req) {
		movable := c.movable(list(short.node), policy)
		if plan, ok := short.plan(c.without(short.node, movable), movable, policy); ok {
			return plan, true
		}
	}
	return Plan{}, false
}

// shortfall is what a node lacks for one request. Nothing is lacking where it is zero or less.
type shortfall struct {
	node           string
	use, requested int64
	slots          int
	bestEffort     bool
}

func (s shortfall) met() bool { return s.use <= 0 && s.requested <= 0 && s.slots <= 0 }

// without is the shortfall once a sandbox has left, or with a sign of -1 once it is back.
func (s shortfall) without(sandbox *Sandbox, sign int64) shortfall {
	s.use -= sign * sandbox.Use.MemoryBytes
	s.slots -= int(sign)
	if s.bestEffort || !sandbox.BestEffort {
		s.requested -= sign * sandbox.MemoryBytes
	}
	return s
}

func (s shortfall) bytes() int64 { return max(s.use, 0) + max(s.requested, 0) }

// shortfalls returns the least few, or none if some node lacks nothing.
func (c *Cluster) shortfalls(req *Request) (shorts []shortfall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	want := req.need(req.BestEffort)
	for _, n := range c.view(req.traits()).slots {
		if n == nil || n.Closed || slices.Contains(req.Exclude, n.ID) || n.room[mostRequested+want.class] < want.requested {
			continue
		}
		s := shortfall{node: n.ID, bestEffort: req.BestEffort}
		capacity, requested := n.MemoryBytes, n.RequestedBytes+n.pending.requested
		if req.BestEffort {
			capacity, requested = capacity+n.BestEffortBytes, requested+n.RequestedBestEffortBytes+n.pending.requestedBestEffort
		}
		if n.MemoryBytes > 0 {
			s.use = want.use - (capacity - n.expectedBytes())
		}
		s.requested = want.requested - (n.room[mostRequested+want.class] - requested)
		if n.MaxSandboxes > 0 {
			s.slots = n.sandboxes() + 1 - n.MaxSandboxes
		}
		if s.met() || n.room.fits(want) {
			return nil
		}
		shorts = append(shorts, s)
	}
	slices.SortStableFunc(shorts, func(a, b shortfall) int { return cmp.Compare(a.bytes(), b.bytes()) })
	return shorts[:min(len(shorts), roomCandidates)]
}

// plan takes the sandboxes that free most until enough is free, and then puts back those that it can do without.
func (s shortfall) plan(trial *Cluster, movable []Sandbox, policy MovePolicy) (Plan, bool) {
	slices.SortStableFunc(movable, func(a, b Sandbox) int {
		return cmp.Or(cmp.Compare(s.without(&a, 1).bytes(), s.without(&b, 1).bytes()), pausedFirst(&a, &b), cmp.Compare(a.Use.MemoryBytes, b.Use.MemoryBytes))
	})
	var moved []*Sandbox
	var targets []string
	for i := 0; i < len(movable) && !s.met() && !policy.spent(len(moved)); i++ {
		after := s.without(&movable[i], 1)
		if after.bytes() == s.bytes() && s.slots <= 0 {
			continue
		}
		if grant := trial.Place(movable[i].Request); grant != nil {
			grant.Created()
			s, moved, targets = after, append(moved, &movable[i]), append(targets, grant.Node)
		}
	}
	plan := Plan{From: s.node}
	for i, sandbox := range moved {
		if back := s.without(sandbox, -1); back.met() {
			s = back
		} else {
			plan.Moves = append(plan.Moves, Move{sandbox.ID, targets[i]})
		}
	}
	return plan, s.met()
}

func pausedFirst(a, b *Sandbox) int {
	switch {
	case a.Paused == b.Paused:
		return 0
	case a.Paused:
		return -1
	}
	return 1
}

func (c *Cluster) movable(sandboxes []Sandbox, policy MovePolicy) (movable []Sandbox) {
	for _, s := range sandboxes {
		if policy.allows(&s) {
			if s.Use == (Use{}) {
				s.Use = c.Predict(s.Image, s.MemoryBytes, s.CPUs)
			}
			s.AllowBestEffort = false // a move keeps the class
			movable = append(movable, s)
		}
	}
	return movable
}

// without copies the other open nodes' expected load into a cluster that a plan can try its moves on.
// Of the jobs it knows only those of the sandboxes that may move.
func (c *Cluster) without(id string, movable []Sandbox) *Cluster {
	c.mu.Lock()
	defer c.mu.Unlock()
	config := c.config
	config.Seed = c.random.Uint64()
	trial := New(config)
	for _, n := range c.view(nil).slots {
		if n == nil || n.ID == id || n.Closed {
			continue
		}
		s := n.Status
		s.Sandboxes, s.UsedBytes, s.Jobs = n.sandboxes(), n.expectedBytes(), nil
		s.RequestedBytes += n.pending.requested
		s.RequestedBestEffortBytes += n.pending.requestedBestEffort
		trial.Update(s)
	}
	for i := range movable {
		name := movable[i].Job
		if j := c.jobs[name]; j != nil && trial.jobs[name] == nil {
			trial.jobs[name] = &job{j.sandboxes, maps.Clone(j.racks), maps.Clone(j.zones), j.lastRack}
		}
	}
	return trial
}

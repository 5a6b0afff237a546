package placement

import (
	"maps"
	"math"
	"slices"
	"time"
)

// leastUse is what a node's admission charges a sandbox that it has not measured yet.
const leastUse = 8 << 20

const (
	unbounded = math.MaxInt64
	none      = -1
)

type node struct {
	Status
	serial int
	traits []string // sorted
	images map[string]struct{}
	seats  []seat
	room   room
	// refused holds from a refusal until the next status.
	refused bool

	// This replica's creates that Status lacks: those in flight, and those that have ended, oldest first.
	starting map[*Grant]struct{}
	unseen   []*Grant
	pending  charge
	// Sandboxes that Status counts, but that have yet to grow to their predicted use.
	young  []cohort
	growth Use
}

// charge is what creates will add to a node's status.
type charge struct {
	sandboxes                      int
	requested, requestedBestEffort int64
	use                            Use
}

type cohort struct {
	seen time.Time
	use  Use
}

// room is the largest request that a node takes, in each of the ways that it bounds one.
type room [6]int64

// Each is followed by its counterpart for best effort.
const (
	freeUse       = 0
	freeRequested = 2
	mostRequested = 4 // with the node empty
)

var noRoom = room{none, none, none, none, none, none}

// need is a request in the terms of room.
type need struct {
	use, requested int64
	class          int // 1 for best effort
}

func (r *room) fits(n need) bool {
	return r[freeUse+n.class] >= n.use && r[freeRequested+n.class] >= n.requested
}

func (n *node) sandboxes() int { return n.Sandboxes + n.pending.sandboxes }

func (n *node) expectedBytes() int64 {
	return n.UsedBytes + n.pending.use.MemoryBytes + n.growth.MemoryBytes
}

// measure mirrors the ledger of a node's admission.
func (n *node) measure() room {
	r := noRoom
	open := !n.Closed && !n.refused && (n.MaxSandboxes <= 0 || n.sandboxes() < n.MaxSandboxes)
	capacity, requested := n.MemoryBytes, n.RequestedBytes+n.pending.requested
	for class := range 2 {
		use, most := int64(unbounded), int64(unbounded)
		if n.MemoryBytes > 0 {
			// A prediction, unlike a request, must never shut a sandbox out of an empty node.
			if free := capacity - n.expectedBytes(); n.sandboxes() > 0 || capacity-n.UsedBytes < leastUse {
				use = free
			}
			if n.Overcommit > 0 {
				most = int64(min(n.Overcommit*float64(capacity), unbounded/2))
			}
		}
		r[mostRequested+class] = most
		if open && use > 0 && most > requested {
			r[freeUse+class], r[freeRequested+class] = use, most-requested
		}
		capacity += n.BestEffortBytes
		requested += n.RequestedBestEffortBytes + n.pending.requestedBestEffort
	}
	return r
}

// Share is how much of the node these sandboxes take, in whichever way they take most. A full node is 1.
func (s *Status) Share(sandboxes int, requestedBytes int64, use Use) (share float64) {
	if s.MemoryBytes > 0 {
		share = float64(use.MemoryBytes) / float64(s.MemoryBytes)
		if s.Overcommit > 0 {
			share = max(share, float64(requestedBytes)/(s.Overcommit*float64(s.MemoryBytes)))
		}
	}
	if s.MaxSandboxes > 0 {
		share = max(share, float64(sandboxes)/float64(s.MaxSandboxes))
	}
	if s.CPUs > 0 {
		share = max(share, use.CPUs/s.CPUs)
	}
	return share
}

// Load is the Share of all that the node has reported.
func (s *Status) Load() float64 {
	return s.Share(s.Sandboxes, s.RequestedBytes, Use{s.UsedBytes, s.UsedCPUs})
}

// Matches reports whether the node has the runtime and labels that a request asks for, and is not excluded.
func (s *Status) Matches(req *Request) bool {
	return hasAll(traitsOf(s.Runtimes, s.Labels), req.traits()) && !slices.Contains(req.Exclude, s.ID)
}

// expectedLoad adds what the node is yet to report.
func (n *node) expectedLoad() float64 {
	return n.Share(n.sandboxes(), n.RequestedBytes+n.pending.requested, Use{n.expectedBytes(), n.UsedCPUs + n.pending.use.CPUs + n.growth.CPUs})
}

// reindex follows any change to the node's load.
func (n *node) reindex() {
	if r := n.measure(); r != n.room {
		n.room = r
		for _, s := range n.seats {
			s.view.set(s.slot, r)
		}
	}
}

func (n *node) sameKind(s *Status) bool {
	return n.Zone == s.Zone && n.Rack == s.Rack && slices.Equal(n.Runtimes, s.Runtimes) && maps.Equal(n.Labels, s.Labels)
}

func (n *node) has(traits []string) bool { return hasAll(n.traits, traits) }

func hasAll(sorted, traits []string) bool {
	for _, trait := range traits {
		if _, found := slices.BinarySearch(sorted, trait); !found {
			return false
		}
	}
	return true
}

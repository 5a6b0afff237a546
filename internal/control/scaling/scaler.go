// Package scaling turns a pool's demand into the nodes that it should have, the blanks that each
// should keep, and the nodes to drain. It does no I/O, so the gateway and the simulator share it.
package scaling

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/control/queue"
)

const (
	// Interval is the usual time between two calls of Decide.
	Interval = 10 * time.Second
	// DefaultTarget is the load that a pool's nodes are sized for.
	DefaultTarget = 0.9
	// DefaultMaxWarm bounds the blanks of one node.
	DefaultMaxWarm = 256

	// hold is how long fewer nodes must have been enough before any is drained.
	hold = 10 * time.Minute
	// warmSeconds of the busiest creates are kept ready as blanks.
	warmSeconds = 1
	maxReleased = 1024
)

// Pool is what the operator has set.
type Pool struct {
	// Min and Max bound the nodes. A pool keeps at least one. With no Max it has no autoscaler, so no node is drained.
	Min, Max int
	// Target defaults to DefaultTarget, and MaxWarm to DefaultMaxWarm.
	Target  float64
	MaxWarm int
	// Reactive goes by present demand alone, and NoForecast by that and the reserve. They are the simulator's baselines.
	Reactive, NoForecast bool
}

// Node is a member of the pool. Closed is set while it drains, whoever asked for that.
type Node struct {
	placement.Status
	// Created counts the sandboxes that it has made since it started.
	Created uint64
	// Snapshots would be lost with it, so it is not empty until it has handed them on.
	Snapshots int
}

// Decision is what a pool should be.
type Decision struct {
	// Demand and Forecast are in full nodes. Reserve is the room that is kept for a burst.
	Demand, Forecast, Reserve float64
	// Model gave the forecast.
	Model string
	// Desired is the count to publish. It includes a draining node until that is empty.
	Desired int
	// Warm is the blanks for each node that takes creates.
	Warm int
	// Drain lists every node that is to be drained for scaling, and Empty those of them that can go.
	Drain, Empty []string
	// Resume lists those that were to be drained and should take creates again, until they are seen to.
	Resume []string
}

// Scaler follows one pool. It is not safe for concurrent use.
type Scaler struct {
	history
	// released are no longer to be drained, or are away. They may still be closed, and nobody else would open them.
	draining, released []string
	// wanted holds the counts of the last hold.
	wanted window
	// since is the first Decide. A new leader does not know what the last hold wanted.
	since    time.Time
	counted  time.Time
	counters map[string]uint64
}

// New returns a Scaler that knows no history.
func New() *Scaler { return &Scaler{history: newHistory()} }

// Decide takes in the pool's present state, and should be called every few seconds. Waiting is the creates that want this pool.
func (s *Scaler) Decide(now time.Time, pool Pool, nodes []Node, waiting []queue.Backlog) Decision {
	s.since = cmp.Or(s.since, now)
	d := Decision{Demand: demand(nodes, waiting)}
	rate := s.createRate(now, nodes)
	need := d.Demand
	if !pool.Reactive {
		s.Observe(now, d.Demand, rate)
		ahead := s.load.Forecast()
		d.Forecast, d.Model, d.Reserve = ahead.Value, ahead.Model, s.reserve()
		if need += d.Reserve; !pool.NoForecast {
			need = max(need, d.Forecast)
		}
		rate = max(s.peak.Rate, s.lastRate, s.creates.Forecast().Value)
	}
	s.wanted.add(now, math.Ceil(min(need/cmp.Or(pool.Target, DefaultTarget), math.MaxInt32)), hold)
	wanted := pool.bound(int(s.wanted.most()))

	serving := s.chooseDrains(now, pool, nodes, wanted)
	d.Drain = slices.Clone(s.draining)
	occupied := 0
	for i := range nodes {
		switch n := &nodes[i]; {
		case !slices.Contains(s.draining, n.ID):
			if slices.Contains(s.released, n.ID) {
				d.Resume = append(d.Resume, n.ID)
			} else if n.Closed {
				occupied++ // by an operator or a fault, so it is not ours to give up
			}
		case n.Closed && n.Sandboxes == 0 && n.Snapshots == 0:
			d.Empty = append(d.Empty, n.ID)
		default:
			occupied++
		}
	}
	d.Desired = pool.bound(wanted + occupied)
	if pool.Max > 0 {
		// Not even a lowered Max takes away a node that is in use.
		d.Desired = max(d.Desired, len(nodes)-len(d.Empty))
	}
	d.Warm = int(min(math.Ceil(rate*warmSeconds/float64(max(serving, 1))), float64(cmp.Or(pool.MaxWarm, DefaultMaxWarm))))
	return d
}

func (p Pool) bound(nodes int) int {
	if nodes = max(nodes, p.Min, 1); p.Max > 0 {
		return min(nodes, p.Max)
	}
	return nodes
}

// demand is in full nodes. What an empty node's host uses is no demand.
func demand(nodes []Node, waiting []queue.Backlog) (sum float64) {
	for i := range nodes {
		if nodes[i].Sandboxes > 0 {
			sum += nodes[i].Load()
		}
	}
	if len(nodes) > 0 {
		for _, b := range waiting {
			sum += float64(b.Count) * nodes[0].Share(1, b.Request.MemoryBytes, b.Request.Use)
		}
	}
	return sum
}

// createRate is the creates a second since the last call.
func (s *Scaler) createRate(now time.Time, nodes []Node) float64 {
	counters, created := make(map[string]uint64, len(nodes)), uint64(0)
	for i := range nodes {
		n := &nodes[i]
		if before, known := s.counters[n.ID]; known && n.Created >= before {
			created += n.Created - before
		}
		counters[n.ID] = n.Created
	}
	elapsed := now.Sub(s.counted)
	s.counted, s.counters = now, counters
	return float64(created) / max(elapsed.Seconds(), 1)
}

// chooseDrains brings the nodes that take creates towards wanted, and counts them.
// It drains the emptiest first, and takes back the fullest first.
func (s *Scaler) chooseDrains(now time.Time, pool Pool, nodes []Node, wanted int) (serving int) {
	var open, draining []*Node
	for i := range nodes {
		if n := &nodes[i]; slices.Contains(s.draining, n.ID) {
			draining = append(draining, n)
		} else if !n.Closed {
			open = append(open, n)
			s.released = slices.DeleteFunc(s.released, func(id string) bool { return id == n.ID })
		} else if slices.Contains(s.released, n.ID) {
			open = append(open, n)
		}
	}
	emptiestFirst := func(a, b *Node) int { return cmp.Or(cmp.Compare(a.Sandboxes, b.Sandboxes), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(open, emptiestFirst)
	slices.SortFunc(draining, emptiestFirst)
	total := len(open) + len(draining)
	switch surplus := len(open) - wanted; {
	case pool.Max == 0:
		draining = nil
	case surplus < 0:
		draining = draining[:max(0, len(draining)+surplus)]
	case now.Sub(s.since) >= hold:
		draining = append(draining, open[:surplus]...)
	}
	s.released, s.draining = append(s.released, s.draining...), nil
	for _, n := range draining {
		s.draining = append(s.draining, n.ID)
	}
	s.released = slices.DeleteFunc(s.released, func(id string) bool { return slices.Contains(s.draining, id) })
	s.released = s.released[max(0, len(s.released)-maxReleased):]
	return total - len(draining)
}

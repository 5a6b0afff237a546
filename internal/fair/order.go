// Package fair keeps waiters in the order that a node's queue and a cluster's both promise:
// by priority, class, the places that their job holds, and arrival.
package fair

import (
	"cmp"
	"container/heap"
	"container/list"
)

// Rank is a waiter's claim to go first; the least wins.
type Rank struct {
	Priority   int
	BestEffort bool
	// Held counts the places of the waiter's job.
	Held    int
	Arrival int64
}

// Compare is negative if r goes before other.
func (r Rank) Compare(other Rank) int {
	switch {
	case r.Priority != other.Priority:
		return cmp.Compare(other.Priority, r.Priority)
	case r.BestEffort && !other.BestEffort:
		return 1
	case !r.BestEffort && other.BestEffort:
		return -1
	}
	return cmp.Or(cmp.Compare(r.Held, other.Held), cmp.Compare(r.Arrival, other.Arrival))
}

// Claim is what a waiter is ranked by.
type Claim struct {
	Job        string
	Priority   int
	BestEffort bool
	// Again is for one that has had its turn in vain. It goes before its equals.
	Again bool
	// Arrival is by the caller's clock, which is positive and never runs back within a line. Zero is after the last.
	Arrival int64
	// MoreHeld is added to what its job holds, for the whole of a lane that it begins.
	MoreHeld int
	// Weight is added up for Lanes.
	Weight int
}

// Order ranks the waiters of any number of Lines alike. The zero value is empty. It is not safe for concurrent use.
type Order[T any] struct {
	jobs     map[string]*job[T]
	count    int
	arrivals int64
}

// Line is the waiters of an Order that have one head. The zero value is empty.
type Line[T any] struct {
	lanes laneHeap[T]
}

// Entry is one waiter's place.
type Entry[T any] struct {
	Value T

	arrival int64
	weight  int
	lane    *lane[T]
	place   *list.Element
}

// job exists while it has a waiter.
type job[T any] struct {
	name  string
	lanes map[laneKey[T]]*lane[T]
}

type laneKey[T any] struct {
	line       *Line[T]
	priority   int
	bestEffort bool
}

// lane is one job's waiters of one line, priority and class, by arrival. It is never empty.
// A change in what a job holds reorders its few lanes, and not its many waiters.
type lane[T any] struct {
	laneKey[T]
	job *job[T]
	// held is kept by each lane, since a heap can be repaired only one change at a time.
	held, moreHeld int
	weight         int
	entries        list.List
	index          int
}

func (l *lane[T]) first() *Entry[T] { return l.entries.Front().Value.(*Entry[T]) }

// Rank is the entry's rank now.
func (e *Entry[T]) Rank() Rank {
	return Rank{e.lane.priority, e.lane.bestEffort, e.lane.held + e.lane.moreHeld, e.arrival}
}

// Len counts the waiters of all lines.
func (o *Order[T]) Len() int { return o.count }

// Waits reports whether the job has a waiter.
func (o *Order[T]) Waits(job string) bool { return o.jobs[job] != nil }

// Add puts a waiter in a line. Its job holds this many places.
func (o *Order[T]) Add(line *Line[T], claim Claim, held int, value T) *Entry[T] {
	o.count++
	o.arrivals = max(o.arrivals+1, claim.Arrival)
	j := o.jobs[claim.Job]
	if j == nil {
		if o.jobs == nil {
			o.jobs = map[string]*job[T]{}
		}
		j = &job[T]{name: claim.Job, lanes: map[laneKey[T]]*lane[T]{}}
		o.jobs[claim.Job] = j
	}
	key := laneKey[T]{line, claim.Priority, claim.BestEffort}
	l, known := j.lanes[key]
	if !known {
		l = &lane[T]{laneKey: key, job: j, held: held, moreHeld: claim.MoreHeld}
		j.lanes[key] = l
	}
	e := &Entry[T]{Value: value, arrival: cmp.Or(claim.Arrival, o.arrivals), weight: claim.Weight, lane: l}
	l.weight += e.weight
	if claim.Again {
		e.arrival = -e.arrival
		e.place = l.entries.PushFront(e)
	} else {
		e.place = l.entries.PushBack(e)
	}
	if !known {
		heap.Push(&line.lanes, l)
	} else if claim.Again {
		heap.Fix(&line.lanes, l.index)
	}
	return e
}

// Remove takes out an entry that is in the order.
func (o *Order[T]) Remove(e *Entry[T]) {
	o.count--
	l := e.lane
	if l.weight -= e.weight; l.entries.Len() > 1 {
		l.entries.Remove(e.place)
		heap.Fix(&l.line.lanes, l.index)
		return
	}
	heap.Remove(&l.line.lanes, l.index)
	if delete(l.job.lanes, l.laneKey); len(l.job.lanes) == 0 {
		delete(o.jobs, l.job.name)
	}
}

// SetHeld ranks a job's waiters anew.
func (o *Order[T]) SetHeld(job string, held int) {
	if j := o.jobs[job]; j != nil {
		for _, l := range j.lanes {
			l.held = held
			heap.Fix(&l.line.lanes, l.index)
		}
	}
}

// Head is the first in the line, or nil.
func (l *Line[T]) Head() *Entry[T] {
	if len(l.lanes) == 0 {
		return nil
	}
	return l.lanes[0].first()
}

// All yields every entry, those of one job, priority and class by arrival.
func (l *Line[T]) All(yield func(*Entry[T]) bool) {
	for _, lane := range l.lanes {
		for place := lane.entries.Front(); place != nil; place = place.Next() {
			if !yield(place.Value.(*Entry[T])) {
				return
			}
		}
	}
}

// Span is the entries of one job, priority and class.
type Span[T any] struct {
	First, Last *Entry[T]
	Weight      int
}

// Lanes yields a Span for each, at a cost that does not depend on its length.
func (l *Line[T]) Lanes(yield func(Span[T]) bool) {
	for _, lane := range l.lanes {
		if !yield(Span[T]{lane.first(), lane.entries.Back().Value.(*Entry[T]), lane.weight}) {
			return
		}
	}
}

type laneHeap[T any] []*lane[T]

func (h laneHeap[T]) Len() int { return len(h) }

func (h laneHeap[T]) Less(i, j int) bool { return h[i].first().Rank().Compare(h[j].first().Rank()) < 0 }

func (h laneHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *laneHeap[T]) Push(x any) {
	l := x.(*lane[T])
	l.index = len(*h)
	*h = append(*h, l)
}

func (h *laneHeap[T]) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}

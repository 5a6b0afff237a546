package queue

import (
	"container/heap"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/fair"
)

// Room is saved on the few nodes that are nearest to fitting a request, so that one large request does not stall a whole cluster.
const savedForOne, savedForAll = 3, 12

// shape is equal for requests that fit the same nodes, but for a factor of two in predicted use.
type shape struct {
	selector, exclude           string
	memoryBytes                 int64
	useBits                     int
	bestEffort, allowBestEffort bool
}

// line is the waiters of one shape. If its head does not fit, the rest are not tried, so the cost of
// a dispatch depends on the shapes and not on the waiters.
type line struct {
	fair.Line[*waiter]
	shape     shape
	sandboxes int
	// blockedSince is when its head first found no room; zero once one has.
	blockedSince time.Time
	saved        []string
	// elsewhere is for another replica's line, which only that replica's word changes. It had first at its head.
	elsewhere bool
	first     placement.Request
}

// add puts a waiter in its line. The caller holds q.mu, here and below.
func (q *Queue) add(w *waiter, req *Request) {
	s := shape{req.Selector(), strings.Join(req.Exclude, " "), req.MemoryBytes, bits.Len64(uint64(req.Use.MemoryBytes)), req.BestEffort, req.AllowBestEffort}
	if w.line = q.lines[s]; w.line == nil {
		w.line = &line{shape: s}
		q.lines[s] = w.line
	}
	w.line.sandboxes += w.sandboxes
	q.arrival = max(q.arrival+1, q.arrivalAt(q.cluster.Now()))
	w.claim = q.claimOf(req)
	w.claim.Arrival, w.claim.Weight = q.arrival, w.sandboxes
	q.rank(w)
	heap.Push(&q.deadlines, w)
}

// arrivalAt is positive, and steady when the wall clock is not.
func (q *Queue) arrivalAt(t time.Time) int64 { return 1<<61 + int64(t.Sub(q.opened)) }

func (q *Queue) claimOf(req *Request) fair.Claim {
	claim := fair.Claim{Again: !req.Since.IsZero()}
	if !q.config.FIFO {
		claim.Job, claim.Priority, claim.BestEffort = req.Job, req.Priority, req.BestEffort
	}
	return claim
}

func (q *Queue) rank(w *waiter) {
	held := 0
	if !q.config.FIFO {
		held = q.cluster.Held(w.claim.Job)
	}
	w.entry = q.order.Add(&w.line.Line, w.claim, held, w)
}

func (q *Queue) rerank(job string) {
	if !q.config.FIFO && q.order.Waits(job) {
		q.order.SetHeld(job, q.cluster.Held(job))
	}
}

func byHead(a, b *line) int { return a.Head().Rank().Compare(b.Head().Rank()) }

// dispatch grants in order whatever fits, and then refuses those whose time is up.
func (q *Queue) dispatch() {
	if q.order.Len() == 0 {
		return
	}
	now := q.cluster.Now()
	open := q.openLines(q.others)
	var saved savings
	for len(open) > 0 {
		l := open[0]
		w := l.Head().Value
		grant := q.cluster.Place(saved.keepOut(w.request))
		if grant == nil {
			if open = open[1:]; !l.elsewhere {
				q.block(l, &saved, now)
			}
			saved.add(l.saved, w.request)
			continue
		}
		if l.elsewhere {
			q.standIn(w, grant)
		} else {
			l.blockedSince = time.Time{}
			q.end(w, grant, nil)
			q.remember(w, now)
		}
		if q.rerank(w.request.Job); l.Head() == nil {
			open = open[1:]
		}
		slices.SortFunc(open, byHead)
	}
	for len(q.deadlines) > 0 && now.Sub(q.deadlines[0].since) >= q.config.MaxWait {
		q.expire(q.deadlines[0], now)
	}
}

// openLines returns this replica's lines and these others, if they have waiters, first in the queue first.
func (q *Queue) openLines(others []*line) []*line {
	open := slices.AppendSeq(slices.Clone(others), maps.Values(q.lines))
	open = slices.DeleteFunc(open, func(l *line) bool { return l.Head() == nil })
	slices.SortFunc(open, byHead)
	return open
}

// block saves nodes for a line that has found no room, for the first half of each MaxWait. So neither a stream of
// small requests nor one of large requests shuts out the other.
func (q *Queue) block(l *line, ahead *savings, now time.Time) {
	if l.saved = nil; l.blockedSince.IsZero() {
		l.blockedSince = now
	}
	if q.config.MaxWait > 0 && now.Sub(l.blockedSince)%q.config.MaxWait < q.config.MaxWait/2 {
		l.saved = q.cluster.Nearest(ahead.keepOut(l.Head().Value.request), min(savedForOne, savedForAll-len(ahead.fromAll)))
	}
}

// savings are the nodes whose room is kept for requests ahead.
type savings struct {
	// fromBestEffort leaves out those saved for a request that cannot use the room of best effort.
	fromAll, fromBestEffort []string
}

func (s *savings) add(nodes []string, req placement.Request) {
	nodes = nodes[:min(len(nodes), savedForAll-len(s.fromAll))]
	s.fromAll = append(s.fromAll, nodes...)
	if req.BestEffort || req.AllowBestEffort {
		s.fromBestEffort = append(s.fromBestEffort, nodes...)
	}
}

func (s *savings) keepOut(req placement.Request) placement.Request {
	nodes := s.fromAll
	if req.BestEffort {
		nodes = s.fromBestEffort
	}
	req.Exclude = append(slices.Clip(req.Exclude), nodes...)
	return req
}

// Backlog is requests of one shape that wait.
type Backlog struct {
	// Request is the first of them.
	Request placement.Request
	// Count is of sandboxes.
	Count int
	// Blocked is how long none of them has found room.
	Blocked time.Duration
	// Elsewhere says that they wait at another replica.
	Elsewhere bool
}

// Backlogs describes what waits at this replica, first in the queue first, and then what waits at the others.
func (q *Queue) Backlogs() []Backlog {
	q.mu.Lock()
	defer q.mu.Unlock()
	var backlogs []Backlog
	now := q.cluster.Now()
	for _, l := range q.openLines(nil) {
		backlogs = append(backlogs, Backlog{l.Head().Value.request, l.sandboxes, now.Sub(l.blockedSince), false})
	}
	for _, l := range q.others {
		if l.sandboxes > 0 {
			backlogs = append(backlogs, Backlog{l.first, l.sandboxes, now.Sub(l.blockedSince), true})
		}
	}
	return backlogs
}

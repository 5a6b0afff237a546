package queue

import (
	"container/heap"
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
	shape   shape
	waiters int
	// blockedSince is when its head first found no room; zero once one has.
	blockedSince time.Time
}

// add puts a waiter in its line. The caller holds q.mu, here and below.
func (q *Queue) add(w *waiter, req *Request) {
	s := shape{req.Selector(), strings.Join(req.Exclude, " "), req.MemoryBytes, bits.Len64(uint64(req.Use.MemoryBytes)), req.BestEffort, req.AllowBestEffort}
	if w.line = q.lines[s]; w.line == nil {
		w.line = &line{shape: s}
		q.lines[s] = w.line
	}
	w.line.waiters++
	claim, held := fair.Claim{Again: !req.Since.IsZero()}, 0
	if !q.config.FIFO {
		claim.Job, claim.Priority, claim.BestEffort, held = req.Job, req.Priority, req.BestEffort, q.cluster.Held(req.Job)
	}
	w.entry = q.order.Add(&w.line.Line, claim, held, w)
	heap.Push(&q.deadlines, w)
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
	open := make([]*line, 0, len(q.lines))
	for _, l := range q.lines {
		open = append(open, l)
	}
	slices.SortFunc(open, byHead)
	var saved savings
	for len(open) > 0 {
		l := open[0]
		w := l.Head().Value
		grant := q.cluster.Place(saved.keepOut(w.request))
		if grant == nil {
			if open = open[1:]; l.blockedSince.IsZero() {
				l.blockedSince = now
			}
			if len(open) > 0 && q.saving(l, now) {
				saved.add(q.cluster, w.request)
			}
			continue
		}
		l.blockedSince = time.Time{}
		q.end(w, grant, nil)
		q.rerank(w.request.Job)
		if l.waiters == 0 {
			open = open[1:]
		}
		slices.SortFunc(open, byHead)
	}
	for len(q.deadlines) > 0 && now.Sub(q.deadlines[0].since) >= q.config.MaxWait {
		q.expire(q.deadlines[0], now)
	}
}

// saving holds for the first half of each MaxWait that a line is blocked. So neither a stream of
// small requests nor one of large requests shuts out the other.
func (q *Queue) saving(l *line, now time.Time) bool {
	return q.config.MaxWait > 0 && now.Sub(l.blockedSince)%q.config.MaxWait < q.config.MaxWait/2
}

// savings are the nodes whose room is kept for requests ahead.
type savings struct {
	// fromBestEffort leaves out those saved for a request that cannot use the room of best effort.
	fromAll, fromBestEffort []string
}

func (s *savings) add(cluster *placement.Cluster, req placement.Request) {
	nodes := cluster.Nearest(s.keepOut(req), min(savedForOne, savedForAll-len(s.fromAll)))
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
	Count   int
	// Blocked is how long none of them has found room.
	Blocked time.Duration
}

// Backlogs describes what waits, first in the queue first.
func (q *Queue) Backlogs() []Backlog {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines := make([]*line, 0, len(q.lines))
	for _, l := range q.lines {
		lines = append(lines, l)
	}
	slices.SortFunc(lines, byHead)
	backlogs := make([]Backlog, len(lines))
	for i, l := range lines {
		backlogs[i] = Backlog{l.Head().Value.request, l.waiters, q.cluster.Now().Sub(l.blockedSince)}
	}
	return backlogs
}

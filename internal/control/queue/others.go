package queue

import (
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/fair"
)

// Each replica ranks the others' waiters among its own, and sets room aside for those that come first. So all of them
// work out the same order, and none waits for another's word.

const (
	// maxLanes bounds what a Summary has of those that wait. The rest are behind them.
	maxLanes = 256
	// sendLimit is when a create is taken to have reached its node, though that is still making it.
	sendLimit = time.Second
)

// Summary is what one replica tells the others of its queue: a line for each shape.
type Summary []SummaryLine

// SummaryLine is the waiters of one shape.
type SummaryLine struct {
	Request placement.Request `json:"request"`
	// Sent says that they have been granted room, which the nodes may not know yet.
	Sent    bool          `json:"sent,omitempty"`
	Blocked time.Duration `json:"blocked,omitempty"`
	// Saved has the nodes whose room is kept for it now.
	Saved []string `json:"saved,omitempty"`
	Lanes []Lane   `json:"lanes"`
}

// Lane is the sandboxes of one job and priority. Their waits are taken to lie evenly between the longest and the shortest.
type Lane struct {
	Job      string        `json:"job,omitempty"`
	Priority int           `json:"priority,omitempty"`
	Count    int           `json:"count"`
	Longest  time.Duration `json:"longest"`
	Shortest time.Duration `json:"shortest"`
	// Held is the job's places as this replica counts them. Others lack its creates in flight, and must rank the lane as it does.
	Held int `json:"held,omitempty"`
}

// Other is another replica's queue.
type Other struct {
	Summary Summary
	// Age is how long ago it was made, or less. More could have two replicas each wait for the other.
	Age time.Duration
	// Unreached has the nodes that the replica cannot use.
	Unreached []string
}

// Summarise describes this replica's waiters, and those that are on their way to a node.
func (q *Queue) Summarise() Summary {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.cluster.Now()
	return append(q.summariseWaiting(now), q.summariseSent(now)...)
}

func (q *Queue) summariseWaiting(now time.Time) (summary Summary) {
	var spans []fair.Span[*waiter]
	for _, l := range q.lines {
		spans = slices.AppendSeq(spans, l.Lanes)
	}
	slices.SortFunc(spans, func(a, b fair.Span[*waiter]) int { return a.First.Rank().Compare(b.First.Rank()) })
	places := map[*line]int{}
	for _, span := range spans[:min(len(spans), maxLanes)] {
		w := span.First.Value
		place, known := places[w.line]
		if !known {
			place, summary = len(summary), append(summary, SummaryLine{Request: w.request, Blocked: now.Sub(w.line.blockedSince), Saved: w.line.saved})
			places[w.line] = place
		}
		longest := now.Sub(w.since)
		summary[place].Lanes = append(summary[place].Lanes, Lane{
			w.claim.Job, w.claim.Priority, span.Weight, longest, min(longest, now.Sub(span.Last.Value.since)), span.First.Rank().Held - q.setAsideFor[w.claim.Job],
		})
	}
	return summary
}

// summariseSent gives each lane a line of its own.
func (q *Queue) summariseSent(now time.Time) (summary Summary) {
	type key struct {
		shape
		job      string
		priority int
	}
	q.sent = slices.DeleteFunc(q.sent, func(w *waiter) bool { return w.sentLongAgo(now) || !w.grant.InFlight() })
	lanes := map[key]*Lane{}
	for _, w := range q.sent {
		k, waited := key{w.line.shape, w.claim.Job, w.claim.Priority}, now.Sub(w.since)
		if lane := lanes[k]; lane != nil {
			lane.Count += w.sandboxes
		} else if len(lanes) < maxLanes {
			summary = append(summary, SummaryLine{Request: w.request, Sent: true, Lanes: []Lane{{k.job, k.priority, w.sandboxes, waited, waited, 0}}})
			lanes[k] = &summary[len(summary)-1].Lanes[0]
		}
	}
	return summary
}

// remember keeps a waiter that has been granted room in the Summary, or another replica's create could overtake it.
func (q *Queue) remember(w *waiter, now time.Time) {
	for len(q.sent) > 0 && q.sent[0].sentLongAgo(now) {
		q.sent[0], q.sent = nil, q.sent[1:]
	}
	if !w.more {
		q.sent = append(q.sent, w)
	}
}

func (w *waiter) sentLongAgo(now time.Time) bool { return now.Sub(w.since)-w.grant.Waited > sendLimit }

// SetOthers replaces what is known of the other replicas, and with that the room which is set aside for them.
func (q *Queue) SetOthers(others []Other) {
	q.mu.Lock()
	defer q.unlock()
	if len(others) == 0 && len(q.others) == 0 {
		return
	}
	for _, l := range q.others {
		for head := l.Head(); head != nil; head = l.Head() {
			q.order.Remove(head)
		}
	}
	for _, job := range q.cluster.Withdraw(q.setAside) {
		q.rerank(job)
	}
	q.others, q.setAside = nil, nil
	clear(q.setAsideFor)
	now := q.cluster.Now()
	for _, other := range others {
		for _, told := range other.Summary {
			q.addOther(told, other.Unreached, now.Add(-other.Age))
		}
	}
	q.dispatch()
}

// addOther enters one waiter for each lane, which stands in for all of it. The caller holds q.mu, here and below.
func (q *Queue) addOther(told SummaryLine, unreached []string, toldAt time.Time) {
	l := &line{elsewhere: true, first: told.Request, blockedSince: toldAt.Add(-told.Blocked), saved: told.Saved}
	for _, lane := range told.Lanes {
		w := &waiter{request: told.Request, line: l, sandboxes: lane.Count, spacing: (lane.Longest - lane.Shortest) / time.Duration(max(1, lane.Count-1))}
		w.request.Job, w.request.Image, w.request.Exclude = lane.Job, "", slices.Concat(told.Request.Exclude, unreached)
		w.claim = q.claimOf(&Request{Request: w.request, Priority: lane.Priority})
		if w.claim.Arrival = q.arrivalAt(toldAt.Add(-lane.Longest)); !q.config.FIFO {
			w.claim.MoreHeld = lane.Held - q.cluster.Held(lane.Job)
		}
		if q.rank(w); !told.Sent {
			l.sandboxes += lane.Count
		}
	}
	q.others = append(q.others, l)
}

// standIn keeps a grant for the first that a waiter stands in for.
func (q *Queue) standIn(w *waiter, grant *placement.Grant) {
	q.setAside = append(q.setAside, grant)
	q.setAsideFor[w.request.Job]++
	q.order.Remove(w.entry)
	if w.sandboxes--; w.sandboxes > 0 {
		w.claim.Arrival += int64(w.spacing)
		q.rank(w)
	}
}

package admission

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/fair"
)

// pollInterval is how often a queue with waiters measures the load and looks behind its head.
const pollInterval = 25 * time.Millisecond

// dispatch admits from the head for as long as it fits. The caller holds q.mu, here and below.
func (q *Queue) dispatch(now time.Time) {
	q.ledger.age(now)
	for w := q.waiting.head(); w != nil; w = q.waiting.head() {
		bestEffort, short := q.ledger.fit(w.request)
		if w.request.Impatient && short.ofRoom() {
			w.turnedAway = true
			q.waiting.remove(w)
			close(w.done)
			continue
		}
		if short != nothing {
			if short.ofMemory() {
				w.blocked = true
				q.blockedSince = cmp.Or(q.blockedSince, now)
			}
			return
		}
		q.grant(w, bestEffort, now)
		if w.blocked {
			q.blockedSince = time.Time{}
		}
	}
	q.blockedSince = time.Time{}
}

func (q *Queue) grant(w *waiter, bestEffort bool, now time.Time) {
	w.ticket = q.issue(w.request, bestEffort)
	w.ticket.Waited = now.Sub(w.since)
	q.waiting.remove(w)
	close(w.done)
}

// mayPass says whether a request that fits may go before a head that does not.
//
// What is freed is saved for the head during the first half of each MaxWait, and open to all during
// the second. So neither a stream of small requests nor one of large requests shuts out the other.
func (q *Queue) mayPass(req Request, bestEffort bool, now time.Time) bool {
	head := q.waiting.head()
	switch {
	case head == nil, req.Priority > head.request.Priority:
		return true
	case bestEffort && !head.request.BestEffort && !head.request.AllowBestEffort:
		return true // it draws on capacity that the head cannot use
	default:
		return !q.blockedSince.IsZero() && now.Sub(q.blockedSince)%q.config.MaxWait >= q.config.MaxWait/2
	}
}

// backfill admits those behind the head that fit and may pass it. It visits every waiter, so only poll calls it.
func (q *Queue) backfill(now time.Time) {
	if q.ledger.slotShortage() != nothing {
		return
	}
	var passing []*waiter
	for entry := range q.waiting.line.All {
		w := entry.Value
		if bestEffort, short := q.ledger.fit(w.request); short == nothing && q.mayPass(w.request, bestEffort, now) {
			passing = append(passing, w)
		}
	}
	// Each waiter is ranked as if those before it of its job, priority and class had their tickets, which keeps the fair share.
	ahead := map[fair.Claim]int{}
	for _, w := range passing {
		w.passRank = w.entry.Rank()
		w.passRank.Held += ahead[w.request.claim()]
		ahead[w.request.claim()]++
	}
	slices.SortFunc(passing, func(a, b *waiter) int { return a.passRank.Compare(b.passRank) })
	for _, w := range passing {
		if bestEffort, short := q.ledger.fit(w.request); short == nothing && q.mayPass(w.request, bestEffort, now) {
			q.grant(w, bestEffort, now)
		}
	}
}

func (q *Queue) keepPolling() {
	if !q.polling && q.waiting.Len() > 0 {
		q.polling = true
		time.AfterFunc(pollInterval, q.poll)
	}
}

func (q *Queue) poll() {
	load := q.measure()
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	q.ledger.measured = load.MemoryBytes
	q.dispatch(now)
	q.backfill(now)
	q.polling = false
	q.keepPolling()
}

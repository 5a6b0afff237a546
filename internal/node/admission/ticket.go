package admission

import "time"

// Ticket is the right to run one sandbox or command.
type Ticket struct {
	// BestEffort is the class that was given.
	BestEffort bool
	// Waited is the time spent in the queue.
	Waited time.Duration

	queue     *Queue
	job       string
	requested int64

	// Guarded by queue.mu.
	allowance         int64
	started, released bool
}

// issue charges a new ticket to its job and to the capacity. The caller holds q.mu.
func (q *Queue) issue(req Request, bestEffort bool) *Ticket {
	t := &Ticket{BestEffort: bestEffort, queue: q, job: req.Job, requested: req.MemoryBytes}
	q.waiting.addTickets(t.job, 1)
	q.ledger.charge(t)
	return t
}

// Started makes room for another start. It may be repeated.
func (t *Ticket) Started() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.started {
		return
	}
	now := time.Now()
	q.ledger.start(t)
	q.ledger.matureLater(t, now)
	q.dispatch(now)
}

// Release gives the ticket back, started or not. It may be repeated.
func (t *Ticket) Release() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.released {
		return
	}
	t.released = true
	q.ledger.refund(t)
	q.waiting.addTickets(t.job, -1)
	q.dispatch(time.Now())
}

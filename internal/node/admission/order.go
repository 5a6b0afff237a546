package admission

import (
	"time"

	"github.com/sandlot-rl/sandlot/internal/fair"
)

type waiter struct {
	request Request
	since   time.Time
	done    chan struct{} // closed with ticket or turnedAway set, or by Close
	ticket  *Ticket
	blocked bool // it has been the head, and short of memory
	// turnedAway says that it is impatient, and has been taken out.
	turnedAway bool

	entry    *fair.Entry[*waiter]
	passRank fair.Rank // scratch for backfill
}

func (r Request) claim() fair.Claim {
	return fair.Claim{Job: r.Job, Priority: r.Priority, BestEffort: r.BestEffort}
}

// order keeps waiters by rank.
type order struct {
	fair.Order[*waiter]
	line fair.Line[*waiter]
	// tickets counts those of each job that has any.
	tickets map[string]int
}

func (o *order) addTickets(job string, n int) {
	held := o.tickets[job] + n
	if o.tickets[job] = held; held == 0 {
		delete(o.tickets, job)
	}
	o.SetHeld(job, held)
}

func (o *order) head() *waiter {
	if head := o.line.Head(); head != nil {
		return head.Value
	}
	return nil
}

func (o *order) add(w *waiter) {
	w.entry = o.Add(&o.line, w.request.claim(), o.tickets[w.request.Job], w)
}

func (o *order) remove(w *waiter) { o.Remove(w.entry) }

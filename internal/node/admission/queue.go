// Package admission decides who may start when there is not room for everyone.
//
// A Queue is pure policy, and learns of the host only through Config.Load. A Monitor measures a Linux host.
package admission

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Config is a Queue's capacity and patience.
type Config struct {
	// MemoryBytes is the capacity, with the headroom taken off. Zero leaves memory unchecked.
	MemoryBytes int64
	// BestEffortBytes is what best effort may use beyond MemoryBytes.
	BestEffortBytes int64
	// Overcommit bounds the sum of requested memory, as a multiple of the capacity. Zero is no bound.
	Overcommit float64
	// MaxLive bounds tickets, and MaxStarting those between Admit and Started. Zero is no bound.
	MaxLive, MaxStarting int
	// MaxWait is the longest wait. With zero, a request that does not fit is refused at once.
	MaxWait time.Duration
	// MaxQueue bounds the requests that wait. Zero is no bound.
	MaxQueue int
	// Noun is what tickets stand for, in the plural, for refusals.
	Noun string
	// Load may be nil. It is called by each Admit and polled while any wait, with no lock held.
	Load func() Load
}

// Load is what has been measured.
type Load struct {
	MemoryBytes int64
}

// Request asks for one ticket.
type Request struct {
	Job         string
	Priority    int
	MemoryBytes int64
	BestEffort  bool
	// AllowBestEffort takes a best-effort ticket instead of waiting for memory.
	AllowBestEffort bool
	// Impatient waits for its turn to start, but not for room, as it can go to another node.
	Impatient bool
}

// Queue hands out tickets. It is safe for concurrent use.
type Queue struct {
	config Config

	mu      sync.Mutex
	ledger  ledger
	waiting order
	// blockedSince is when a head was first short of memory; zero once such a head fits, or none wait.
	blockedSince time.Time
	polling      bool
	closed       bool
}

// New makes an empty Queue.
func New(config Config) *Queue {
	q := &Queue{config: config, waiting: order{tickets: map[string]int{}}}
	q.ledger.config = &q.config
	return q
}

// Admit waits for a ticket, which the caller must release.
// It fails with node_full at MaxWait or ctx's deadline, and with ctx's error if that is cancelled.
func (q *Queue) Admit(ctx context.Context, req Request) (*Ticket, error) {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return nil, err
	}
	if err := q.ledger.checkPossible(req); err != nil {
		return nil, err
	}
	ticket, w, err := q.enter(req, q.measure())
	if w == nil {
		return ticket, err
	}
	timeout := time.NewTimer(q.config.MaxWait)
	defer timeout.Stop()
	select {
	case <-w.done:
	case <-timeout.C:
	case <-ctx.Done():
	}
	ticket, err = q.leave(w)
	if errors.Is(ctx.Err(), context.Canceled) {
		if ticket != nil {
			ticket.Release()
		}
		return nil, ctx.Err()
	}
	return ticket, err
}

// enter returns one of a ticket, a place in the queue and a refusal.
func (q *Queue) enter(req Request, load Load) (*Ticket, *waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil, nil, errClosed()
	}
	now := time.Now()
	q.ledger.measured = load.MemoryBytes
	q.dispatch(now)
	bestEffort, short := q.ledger.fit(req)
	if short == nothing && q.mayPass(req, bestEffort, now) {
		return q.issue(req, bestEffort), nil, nil
	}
	if q.config.MaxWait <= 0 || req.Impatient && short.ofRoom() {
		return nil, nil, q.refusal("no room for more %s: %s", q.config.Noun, q.ledger.describe(short))
	}
	if q.config.MaxQueue > 0 && q.waiting.Len() >= q.config.MaxQueue {
		return nil, nil, q.refusal("the queue is full with %d %s: %s", q.waiting.Len(), q.config.Noun, q.ledger.describe(short))
	}
	w := &waiter{request: req, since: now, done: make(chan struct{})}
	q.waiting.add(w)
	q.dispatch(now)
	q.keepPolling()
	return nil, w, nil
}

// leave ends a wait with its ticket, if it has got one.
func (q *Queue) leave(w *waiter) (*Ticket, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.ticket != nil {
		return w.ticket, nil
	}
	if q.closed {
		return nil, errClosed()
	}
	now := time.Now()
	_, short := q.ledger.fit(w.request)
	if !w.turnedAway {
		q.waiting.remove(w)
	}
	err := q.refusal("no room for more %s after %v: %s", q.config.Noun, now.Sub(w.since).Round(time.Millisecond), q.ledger.describe(short))
	q.dispatch(now)
	return nil, err
}

// Adopt gives a started ticket to something that already runs, whatever the capacity.
func (q *Queue) Adopt(req Request) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.issue(req, req.BestEffort)
	q.ledger.start(t)
	q.ledger.mature(t)
	return t
}

// Len counts the requests that wait.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting.Len()
}

// Close fails every wait and later Admit with unavailable. Tickets stay usable.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for w := q.waiting.head(); w != nil; w = q.waiting.head() {
		q.waiting.remove(w)
		close(w.done)
	}
}

func (q *Queue) measure() Load {
	if q.config.Load == nil {
		return Load{}
	}
	return q.config.Load()
}

// refusal asks for a longer pause the longer the queue is. The caller holds q.mu.
func (q *Queue) refusal(format string, args ...any) error {
	const waitersPerSecond = 100
	err := api.Errorf(api.CodeNodeFull, format, args...)
	err.RetryAfterSeconds = max(1, min(1+q.waiting.Len()/waitersPerSecond, int(math.Ceil(q.config.MaxWait.Seconds()))))
	return err
}

func errClosed() error {
	return api.Errorf(api.CodeUnavailable, "the node is shutting down")
}

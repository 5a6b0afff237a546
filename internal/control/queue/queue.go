// Package queue makes creates wait for room anywhere in a cluster, in the order that a node's own queue keeps.
//
// It has no goroutine. It acts when it is called, and when its placement.Cluster changes.
package queue

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/placement"
	"github.com/sandlot-rl/sandlot/internal/fair"
)

// Config is a Queue's patience.
type Config struct {
	// MaxWait is the longest wait. With zero, a request that does not fit is refused at once.
	MaxWait time.Duration
	// MaxQueue bounds the requests that wait. Zero is no bound.
	MaxQueue int
	// FIFO orders by arrival alone. It is the simulator's baseline.
	FIFO bool
}

// Request asks for room for one sandbox.
type Request struct {
	placement.Request
	Priority int
	// Since is for another try after a node has refused: when the first began. The request then
	// goes before its equals, and its wait counts from then.
	Since time.Time
	// Batch counts the sandboxes that its call takes room for one by one, if there are several. Other replicas leave room for all.
	Batch int
	// More says that another of the batch follows.
	More bool
}

// Queue is one replica's part of the cluster's queue. It is safe for concurrent use.
type Queue struct {
	config  Config
	cluster *placement.Cluster
	opened  time.Time

	mu    sync.Mutex
	order fair.Order[*waiter]
	// lines and deadlines have this replica's waiters, the last of which came at arrival.
	lines     map[shape]*line
	deadlines deadlineHeap
	arrival   int64
	// sent have waited, and are on their way to a node.
	sent []*waiter
	// others are the lines of other replicas, and setAside is the room that they are due.
	others      []*line
	setAside    []*placement.Grant
	setAsideFor map[string]int // by job
	// ended are owed their calls, which are made with no lock held.
	ended  []*waiter
	closed bool
}

type waiter struct {
	request placement.Request
	since   time.Time
	done    func(*placement.Grant, error)
	grant   *placement.Grant
	err     error

	claim fair.Claim
	more  bool
	// sandboxes is how many it stands for. Those of another replica have arrived one spacing apart.
	sandboxes int
	spacing   time.Duration

	line  *line
	entry *fair.Entry[*waiter] // nil once the wait is over
	index int
}

// New makes an empty Queue for a cluster, whose clock it uses.
func New(cluster *placement.Cluster, config Config) *Queue {
	q := &Queue{config: config, cluster: cluster, opened: cluster.Now(), lines: map[shape]*line{}, setAsideFor: map[string]int{}}
	cluster.Watch(func(jobs []string) {
		q.mu.Lock()
		defer q.unlock()
		for _, job := range jobs {
			q.rerank(job)
		}
		q.dispatch()
	})
	return q
}

// Admit waits for a grant, whose end the caller must report.
// It fails with node_full at MaxWait or ctx's deadline, and with ctx's error if that is cancelled.
func (q *Queue) Admit(ctx context.Context, req Request) (*placement.Grant, error) {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return nil, err
	}
	ended := make(chan struct{})
	w := q.enter(req, func(*placement.Grant, error) { close(ended) })
	select {
	case <-ended:
	default:
		timeout := time.NewTimer(q.config.MaxWait - q.cluster.Now().Sub(w.since))
		defer timeout.Stop()
		select {
		case <-ended:
		case <-timeout.C:
		case <-ctx.Done():
		}
		q.giveUp(w)
		<-ended
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		if w.grant != nil {
			w.grant.Failed()
		}
		return nil, ctx.Err()
	}
	return w.grant, w.err
}

// Enter is Admit for a caller that cannot block. It has done called once, with no lock held,
// from within this or a later call on the Queue or its cluster.
func (q *Queue) Enter(req Request, done func(*placement.Grant, error)) { q.enter(req, done) }

func (q *Queue) enter(req Request, done func(*placement.Grant, error)) *waiter {
	if req.Use == (placement.Use{}) {
		req.Use = q.cluster.Predict(req.Image, req.MemoryBytes, req.CPUs)
	}
	w := &waiter{request: req.Request, since: req.Since, done: done, sandboxes: max(1, req.Batch), more: req.More}
	q.mu.Lock()
	defer q.unlock()
	if w.since.IsZero() {
		w.since = q.cluster.Now()
	}
	if q.closed {
		q.end(w, nil, errClosed())
		return w
	}
	if q.order.Len() == 0 {
		if grant := q.cluster.Place(w.request); grant != nil {
			q.end(w, grant, nil)
			return w
		}
	}
	if err := q.cluster.Check(w.request); err != nil {
		q.end(w, nil, err)
		return w
	}
	q.add(w, &req)
	// Behind the head of its line it can change nothing.
	if w.line.Head() == w.entry {
		q.dispatch()
	}
	if w.entry != nil && q.config.MaxQueue > 0 && len(q.deadlines) > q.config.MaxQueue {
		q.end(w, nil, q.refusal("the queue is full with %d sandboxes, and no node has room", q.config.MaxQueue))
	}
	return w
}

// Tick acts on the time that has passed. A caller of Enter needs it when the cluster is not being updated.
func (q *Queue) Tick() {
	q.mu.Lock()
	defer q.unlock()
	q.dispatch()
}

func (q *Queue) giveUp(w *waiter) {
	q.mu.Lock()
	defer q.unlock()
	if w.entry != nil {
		q.expire(w, q.cluster.Now())
		q.dispatch()
	}
}

// Len counts the requests that wait at this replica.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.deadlines)
}

// Close fails every wait, and every later one, with unavailable.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.unlock()
	q.closed = true
	for len(q.deadlines) > 0 {
		q.end(q.deadlines[0], nil, errClosed())
	}
}

// end takes a waiter out, if it is in. The caller holds q.mu, here and below.
func (q *Queue) end(w *waiter, grant *placement.Grant, err error) {
	if w.entry != nil {
		q.order.Remove(w.entry)
		heap.Remove(&q.deadlines, w.index)
		w.entry = nil
		if w.line.sandboxes -= w.sandboxes; w.line.sandboxes == 0 {
			delete(q.lines, w.line.shape)
		}
	}
	if grant != nil {
		grant.Waited = q.cluster.Now().Sub(w.since)
	}
	w.grant, w.err = grant, err
	q.ended = append(q.ended, w)
}

func (q *Queue) unlock() {
	ended := q.ended
	q.ended = nil
	q.mu.Unlock()
	for _, w := range ended {
		w.done(w.grant, w.err)
	}
}

func (q *Queue) expire(w *waiter, now time.Time) {
	q.end(w, nil, q.refusal("no node had room for a sandbox of %d MiB after %v", w.request.MemoryBytes>>20, now.Sub(w.since).Round(time.Millisecond)))
}

// refusal asks for a longer pause the longer the queue is.
func (q *Queue) refusal(format string, args ...any) error {
	const waitersPerSecond = 1000
	err := api.Errorf(api.CodeNodeFull, format, args...)
	err.RetryAfterSeconds = max(1, min(1+len(q.deadlines)/waitersPerSecond, int(math.Ceil(q.config.MaxWait.Seconds()))))
	return err
}

func errClosed() error { return api.Errorf(api.CodeUnavailable, "the gateway is shutting down") }

// deadlineHeap has the longest wait first.
type deadlineHeap []*waiter

func (h deadlineHeap) Len() int { return len(h) }

func (h deadlineHeap) Less(i, j int) bool { return h[i].since.Before(h[j].since) }

func (h deadlineHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *deadlineHeap) Push(x any) {
	w := x.(*waiter)
	w.index = len(*h)
	*h = append(*h, w)
}

func (h *deadlineHeap) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return w
}

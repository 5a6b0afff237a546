package admission

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	mib     = 1 << 20
	gib     = 1 << 30
	maxWait = 20 * time.Second
)

// call is an Admit under way.
type call struct {
	done   chan struct{}
	ticket *Ticket
	err    error
}

func begin(ctx context.Context, q *Queue, req Request) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.ticket, c.err = q.Admit(ctx, req)
	}()
	synctest.Wait()
	return c
}

func (c *call) wait() *call {
	<-c.done
	return c
}

func admitAtOnce(t *testing.T, q *Queue, req Request) *Ticket {
	t.Helper()
	ticket, err := q.Admit(t.Context(), req)
	if err != nil || ticket.Waited != 0 {
		t.Fatalf("admit %+v: %+v, %v", req, ticket, err)
	}
	return ticket
}

func wantFull(t *testing.T, err error, detail string) {
	t.Helper()
	e, ok := errors.AsType[*api.Error](err)
	if !ok || e.Code != api.CodeNodeFull || e.RetryAfterSeconds < 1 || !strings.Contains(e.Detail, detail) {
		t.Fatalf("got %#v, want node_full about %q", err, detail)
	}
}

func loadOf(bytes *atomic.Int64) func() Load {
	return func() Load { return Load{MemoryBytes: bytes.Load()} }
}

func TestOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MaxStarting: 1, MaxWait: maxWait})
		q.Adopt(Request{Job: "big"})
		q.Adopt(Request{Job: "big"})
		gate := admitAtOnce(t, q, Request{Job: "gate"})
		requests := []Request{
			{Job: "low", Priority: -1}, {Job: "spare", BestEffort: true}, {Job: "big"}, {Job: "big"},
			{Job: "new"}, {Job: "new"}, {Job: "new"}, {Job: "new"}, {Job: "big", Priority: 1, BestEffort: true},
		}
		admitted := make(chan int, len(requests))
		for i, req := range requests {
			go func() {
				if ticket, err := q.Admit(t.Context(), req); err == nil {
					admitted <- i
					ticket.Started()
				}
			}()
			synctest.Wait()
		}
		gate.Started()
		var got []int
		for range requests {
			got = append(got, <-admitted)
		}
		if want := []int{8, 4, 5, 6, 2, 7, 3, 1, 0}; !slices.Equal(got, want) {
			t.Fatalf("admitted %v, want %v", got, want)
		}
	})
}

func TestRefusalsNameWhatIsShort(t *testing.T) {
	for detail, config := range map[string]Config{
		"has 1 sandboxes and its limit is 1": {MaxLive: 1},
		"1 sandboxes are starting":           {MaxStarting: 1},
		"memory is overcommitted":            {MemoryBytes: gib, Overcommit: 1.5},
		"memory is short":                    {MemoryBytes: gib, Load: func() Load { return Load{gib - youngAllowance} }},
	} {
		for _, wait := range []time.Duration{0, maxWait} {
			synctest.Test(t, func(t *testing.T) {
				config.MaxWait, config.Noun = wait, "sandboxes"
				q, start := New(config), time.Now()
				admitAtOnce(t, q, Request{MemoryBytes: gib})
				_, err := q.Admit(t.Context(), Request{MemoryBytes: gib})
				wantFull(t, err, detail)
				if time.Since(start) != wait || q.Len() != 0 {
					t.Fatalf("refused after %v with %d waiting", time.Since(start), q.Len())
				}
			})
		}
	}
}

func TestTheImpatientWaitOnlyForTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{Noun: "sandboxes", MaxLive: 2, MaxStarting: 1, MaxWait: maxWait})
		began, first, req := time.Now(), admitAtOnce(t, q, Request{}), Request{Impatient: true}
		second, third := begin(t.Context(), q, req), begin(t.Context(), q, req)
		if first.Started(); second.wait().err != nil {
			t.Fatal(second.err)
		}
		wantFull(t, third.wait().err, "its limit is 2")
		wantFull(t, begin(t.Context(), q, req).wait().err, "its limit is 2")
		if waited := time.Since(began); waited > 0 || q.Len() > 0 {
			t.Errorf("%d wait after %v", q.Len(), waited)
		}
	})
}

func TestHowAWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MaxLive: 1, MaxQueue: 4, MaxWait: maxWait, MemoryBytes: gib, Overcommit: 2})
		held := admitAtOnce(t, q, Request{})
		hurried, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		fickle, cancel := context.WithCancel(t.Context())
		late, cancelled := begin(hurried, q, Request{}), begin(fickle, q, Request{})
		served, closed := begin(t.Context(), q, Request{}), begin(t.Context(), q, Request{})

		wantFull(t, begin(t.Context(), q, Request{}).wait().err, "queue is full")
		if _, err := q.Admit(t.Context(), Request{MemoryBytes: 3 * gib}); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("a request that can never fit: %v", err)
		}
		cancel()
		if err := cancelled.wait().err; !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait: %v", err)
		}
		wantFull(t, late.wait().err, "after 1s")
		held.Release()
		held.Release()
		if served.wait(); served.err != nil || served.ticket.Waited != time.Second || q.Len() != 1 {
			t.Errorf("after a release: %+v, with %d waiting", served, q.Len())
		}
		q.Close()
		if _, err := q.Admit(t.Context(), Request{}); api.CodeOf(err) != api.CodeUnavailable || api.CodeOf(closed.wait().err) != api.CodeUnavailable {
			t.Errorf("after Close: %v and %v", err, closed.err)
		}
	})
}

func TestIdleSandboxesFitByMeasuredUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used atomic.Int64
		used.Store(gib)
		q := New(Config{MemoryBytes: 24 * gib * 8 / 10, MaxWait: maxWait, Load: loadOf(&used)})
		for range 5000 {
			admitAtOnce(t, q, Request{MemoryBytes: gib}).Started()
			used.Add(3 * mib)
			time.Sleep(5 * time.Millisecond)
		}
		used.Store(20 * gib)
		waiting := begin(t.Context(), q, Request{MemoryBytes: gib})
		time.Sleep(3 * time.Second)
		used.Store(10 * gib)
		if waiting.wait(); waiting.err != nil || waiting.ticket.Waited < 3*time.Second {
			t.Fatalf("once memory is free again: %+v", waiting)
		}
	})
}

func TestTheYoungCountUntilMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MemoryBytes: youngAllowance, MaxWait: maxWait})
		q.Adopt(Request{MemoryBytes: gib})
		admitAtOnce(t, q, Request{MemoryBytes: gib}).Started()
		if next := begin(t.Context(), q, Request{MemoryBytes: gib}).wait(); next.err != nil || next.ticket.Waited != youth {
			t.Fatalf("got %+v, %v", next.ticket, next.err)
		}
	})
}

func TestBestEffort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var used atomic.Int64
		q := New(Config{MemoryBytes: 4 * gib, BestEffortBytes: gib, Overcommit: 1, MaxWait: maxWait, Load: loadOf(&used)})
		spare := admitAtOnce(t, q, Request{MemoryBytes: 4 * gib, BestEffort: true})
		if admitAtOnce(t, q, Request{MemoryBytes: 3 * gib, AllowBestEffort: true}).BestEffort {
			t.Error("best effort took the other class's room")
		}
		spare.Release()

		used.Store(4 * gib)
		strict := begin(t.Context(), q, Request{MemoryBytes: gib})
		if !admitAtOnce(t, q, Request{MemoryBytes: gib, AllowBestEffort: true}).BestEffort {
			t.Error("a latency-sensitive ticket went into the headroom")
		}
		used.Store(5 * gib)
		wantFull(t, begin(t.Context(), q, Request{MemoryBytes: gib, BestEffort: true}).wait().err, "memory is short")
		wantFull(t, strict.wait().err, "memory is short")
	})
}

func TestSmallRequestsDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MemoryBytes: 8 * gib, Overcommit: 1, MaxWait: maxWait})
		ctx, cancel := context.WithCancel(t.Context())
		var churn sync.WaitGroup
		for range 8 {
			churn.Go(func() {
				for ctx.Err() == nil {
					if ticket, err := q.Admit(ctx, Request{MemoryBytes: gib}); err == nil {
						time.Sleep(2 * time.Second)
						ticket.Release()
					}
				}
			})
			time.Sleep(250 * time.Millisecond)
		}
		_, err := q.Admit(ctx, Request{MemoryBytes: 8 * gib})
		cancel()
		churn.Wait()
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestLargeRequestsDoNotShutOutSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MemoryBytes: 8 * gib, Overcommit: 1, MaxWait: maxWait})
		defer q.Close()
		q.Adopt(Request{Job: "small", MemoryBytes: gib})
		var small []*call
		for range 60 {
			begin(t.Context(), q, Request{Job: "large", MemoryBytes: 8 * gib})
			small = append(small, begin(t.Context(), q, Request{Job: "small", MemoryBytes: mib}))
			time.Sleep(time.Second)
		}
		for i, c := range small {
			if c.wait(); c.err != nil || c.ticket.Waited > maxWait/2+pollInterval {
				t.Fatalf("request %d: %+v, %v", i, c.ticket, c.err)
			}
		}
	})
}

func TestRandomUseKeepsTheBoundsAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(Config{MemoryBytes: 30 * gib, BestEffortBytes: 4 * gib, Overcommit: 1, MaxLive: 20, MaxStarting: 4, MaxWait: time.Second})
		var live, requested, admitted atomic.Int64
		var callers sync.WaitGroup
		for seed := range uint64(2000) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				upTo := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
				time.Sleep(upTo(10 * time.Second))
				ctx, cancel := context.WithCancel(t.Context())
				defer time.AfterFunc(upTo(2*time.Second), cancel).Stop()
				req := Request{fmt.Sprint(random.IntN(7)), random.IntN(3), random.Int64N(4 * gib), random.IntN(4) == 0, random.IntN(4) == 0, random.IntN(8) == 0}
				ticket, err := q.Admit(ctx, req)
				if err != nil {
					return
				}
				admitted.Add(1)
				if ticket.BestEffort {
					req.MemoryBytes = 0
				}
				if n, bytes := live.Add(1), requested.Add(req.MemoryBytes); n > 20 || bytes > 30*gib {
					t.Errorf("%d tickets hold %d MiB", n, bytes/mib)
				}
				for range random.IntN(3) {
					time.Sleep(upTo(30 * time.Millisecond))
					ticket.Started()
				}
				time.Sleep(upTo(200 * time.Millisecond))
				live.Add(-1)
				requested.Add(-req.MemoryBytes)
				ticket.Release()
				ticket.Started()
			})
		}
		callers.Wait()
		q.mu.Lock()
		defer q.mu.Unlock()
		l := q.ledger
		if admitted.Load() < 500 || l.live != 0 || l.starting != 0 || l.requested != 0 || l.requestedBestEffort != 0 ||
			l.allowances != 0 || len(q.waiting.tickets) != 0 || q.waiting.head() != nil {
			t.Fatalf("admitted %d, and left %+v and %+v", admitted.Load(), l, q.waiting)
		}
	})
}

func BenchmarkUncontended(b *testing.B) {
	q := New(Config{MemoryBytes: 1 << 60, MaxWait: maxWait})
	for b.Loop() {
		ticket, _ := q.Admit(b.Context(), Request{MemoryBytes: gib})
		ticket.Started()
		ticket.Release()
	}
}

func BenchmarkDrain(b *testing.B) {
	for _, waiters := range []int{1000, 10000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			for b.Loop() {
				q := New(Config{MaxLive: 1, MaxWait: time.Hour})
				gate := q.Adopt(Request{})
				var callers sync.WaitGroup
				for i := range waiters {
					callers.Go(func() {
						ticket, _ := q.Admit(b.Context(), Request{Job: fmt.Sprint(i % 2 * i)})
						ticket.Release()
					})
				}
				for q.Len() < waiters {
					time.Sleep(time.Millisecond)
				}
				gate.Release()
				callers.Wait()
			}
		})
	}
}

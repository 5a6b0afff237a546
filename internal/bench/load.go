package bench

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// operation is one unit of work.
type operation func(context.Context) error

// operationLimit only stops a hang.
const operationLimit = 2 * time.Minute

// finish runs op to its end even if ctx ends, so that an interrupt leaves nothing half made.
func (op operation) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), operationLimit)
	defer cancel()
	return op(ctx)
}

// load is the record of operations run side by side.
type load struct {
	// ends holds when each success ended, from the start and in order.
	ends []time.Duration
	// took holds how long each success took.
	took       latencies
	elapsed    time.Duration
	failures   int
	firstError error
}

// runLoad keeps workers busy with op while more, given the number begun and the time passed, says so.
func runLoad(ctx context.Context, workers int, op operation, more func(begun int, passed time.Duration) bool) (load, error) {
	var (
		l     load
		begun int
		mu    sync.Mutex
		group sync.WaitGroup
	)
	start := time.Now()
	for range workers {
		group.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for ctx.Err() == nil && more(begun, time.Since(start)) {
				begun++
				mu.Unlock()
				took, err := operation(op.finish).timed(ctx)
				mu.Lock()
				if err == nil {
					l.ends, l.took = append(l.ends, time.Since(start)), append(l.took, took)
				} else if l.failures++; l.firstError == nil {
					l.firstError = err
				}
			}
		})
	}
	group.Wait()
	l.elapsed = time.Since(start)
	return l, ctx.Err()
}

func times(count int) func(int, time.Duration) bool {
	return func(begun int, _ time.Duration) bool { return begun < count }
}

func lasting(duration time.Duration) func(int, time.Duration) bool {
	return func(begun int, passed time.Duration) bool { return begun == 0 || passed < duration }
}

// repeat is runLoad for work in which nothing may fail.
func repeat(ctx context.Context, workers, count int, op operation) error {
	l, err := runLoad(ctx, workers, op, times(count))
	if err != nil {
		return err
	}
	return l.firstError
}

// forEach is runLoad over items, each taken once.
func forEach[T any](ctx context.Context, workers int, items []T, op func(context.Context, *T) error) (load, error) {
	var taken atomic.Int64
	return runLoad(ctx, workers, func(ctx context.Context) error { return op(ctx, &items[taken.Add(1)-1]) }, times(len(items)))
}

// noteFailure tells of the first failure, if there was one.
func (l load) noteFailure(result *Result, during string) {
	if l.firstError != nil {
		result.note("The first of %d failures %s: %v", l.failures, during, l.firstError)
	}
}

// rate is successes a second, up to the end of the last operation.
func (l load) rate() float64 { return float64(len(l.ends)) / l.elapsed.Seconds() }

func (l load) failureFigure() Figure { return figure("failures", float64(l.failures), "").atMost(0) }

// edgeRates returns the rates of the first and the last n successes, of which there must be at least 2n.
func (l load) edgeRates(n int) (first, last float64) {
	end := len(l.ends) - 1
	return float64(n) / l.ends[n-1].Seconds(), float64(n) / (l.ends[end] - l.ends[end-n]).Seconds()
}

// latencies are the times that operations took.
type latencies []time.Duration

// sample calls measure count times, after one call that warms the caches and is dropped.
func sample(ctx context.Context, count int, measure func(context.Context) (time.Duration, error)) (latencies, error) {
	var samples latencies
	for range count + 1 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := operation(func(ctx context.Context) error {
			took, err := measure(ctx)
			samples = append(samples, took)
			return err
		}).finish(ctx); err != nil {
			return nil, err
		}
	}
	return samples[1:], nil
}

func (op operation) timed(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	err := op(ctx)
	return time.Since(start), err
}

// percentile is by nearest rank, in milliseconds. It is zero without samples.
func (l latencies) percentile(p float64) float64 {
	if len(l) == 0 {
		return 0
	}
	rank := max(1, int(math.Ceil(p*float64(len(l))/100)))
	return float64(slices.Sorted(slices.Values(l))[rank-1]) / float64(time.Millisecond)
}

// figures returns the median and the 99th percentile, beside a peer's.
func (l latencies) figures(name, peer string, peers latencies) (p50, p99 Figure) {
	return figure(name+", p50", l.percentile(50), milliseconds).beside(peer, peers.percentile(50)),
		figure(name+", p99", l.percentile(99), milliseconds).beside(peer, peers.percentile(99))
}

// medianInterval returns the places, among that many sorted samples, between which their true median lies with 95% confidence.
func medianInterval(samples int) (low, high int, ok bool) {
	// The samples below the median are as many as the heads of a fair coin.
	low = int((float64(samples)+1-1.96*math.Sqrt(float64(samples)))/2) - 1
	return low, samples - 1 - low, low >= 0
}

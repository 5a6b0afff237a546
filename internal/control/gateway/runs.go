package gateway

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// longestMemory bounds how long past link.Memory the cluster remembers where a run went.
const longestMemory = 24 * time.Hour

func (g *Gateway) RunOnce(ctx context.Context, req api.RunRequest) (*api.RunResult, error) {
	return g.run(ctx, req, demand{lasts: timeOf(req)}, nil)
}

// run tells kept, unless that is nil, where its result is.
func (g *Gateway) run(ctx context.Context, req api.RunRequest, want demand, kept *keptResults) (*api.RunResult, error) {
	want.operation, want.content, want.exact, want.sandbox, want.runs = "run", req, service.ExactBytes(req), req.Sandbox, true
	return launch(ctx, g, want, func(ctx context.Context, m *member, sandbox api.CreateRequest) (*api.RunResult, error) {
		req.Sandbox = sandbox
		result, err := m.RunOnce(ctx, req)
		if err == nil && kept != nil {
			kept.add(m, api.IdempotencyKey(ctx))
		}
		return result, err
	})
}

// timeOf is how long the runs' commands may take, one after the other.
func timeOf(runs ...api.RunRequest) time.Duration {
	var seconds float64
	for _, req := range runs {
		seconds += max(0, cmp.Or(req.Exec.TimeoutSeconds, api.DefaultRunTimeoutSeconds))
	}
	return duration.FromSeconds(min(seconds, longestMemory.Seconds()))
}

// RunBatch places each run by itself, under a key of its own, so a repeat does only those that failed or never began.
func (g *Gateway) RunBatch(ctx context.Context, req api.RunBatchRequest) (*api.RunBatchResult, error) {
	if err := cmp.Or(checkCount("runs", len(req.Runs)), checkCount("parallelism", cmp.Or(req.Parallelism, 1))); err != nil {
		return nil, err
	}
	key, lasts := api.IdempotencyKey(ctx), timeOf(req.Runs...)
	repeat, err := g.holdKey(ctx, demand{operation: "runs", content: req, exact: service.ExactBytes(req.Runs...), lasts: lasts})
	if err != nil {
		return nil, err
	}
	cpus := 0
	for _, m := range g.up() {
		cpus += m.status().CPUs
	}
	kept := &keptResults{keys: map[*member][]string{}}
	defer kept.renew(g.closing)()
	batch := &api.RunBatchResult{Runs: make([]api.RunBatchEntry, len(req.Runs))}
	var bytes atomic.Int64
	var runs errgroup.Group
	runs.SetLimit(cmp.Or(req.Parallelism, max(2*cpus, 1)))
	for i, run := range req.Runs {
		if cmp.Or(ctx.Err(), g.closing.Err()) != nil {
			break
		}
		runs.Go(func() error {
			ctx, entry := ctx, &batch.Runs[i]
			if key != "" {
				ctx = api.WithIdempotencyKey(ctx, digest(key, "run", strconv.Itoa(i)))
			}
			if bytes.Load() > api.MaxBatchRunBytes {
				entry.Error = api.Errorf(api.CodeTooLarge, "not run: the batch's results are past %d bytes", api.MaxBatchRunBytes)
			} else if result, err := g.run(ctx, run, demand{lasts: lasts, knownNew: !repeat}, kept); err != nil {
				entry.Error = service.AsError(err)
			} else {
				entry.Run = result
				bytes.Add(int64(service.RunBytes(result)))
			}
			return nil
		})
	}
	if err := cmp.Or(runs.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	if g.closing.Err() != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the gateway is shutting down")
	}
	return batch, nil
}

// keptResults keeps a batch's early results from expiring on their nodes before its last.
type keptResults struct {
	mu   sync.Mutex
	keys map[*member][]string
}

func (k *keptResults) add(m *member, key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keys[m] = append(k.keys[m], key)
}

// renew goes on until stop is called.
func (k *keptResults) renew(ctx context.Context) (stop func()) {
	const interval = time.Minute
	running, stop := context.WithCancel(ctx)
	go func() {
		for began, over := time.Now(), false; !over; {
			if over = !pause(running, interval); time.Since(began) < interval {
				return
			}
			k.mu.Lock()
			for m, keys := range k.keys {
				go link.KeepResultsRoute.Call(ctx, m.Peer, keys) //nolint:errcheck // it is tried again, well before they expire
			}
			k.mu.Unlock()
		}
	}()
	return stop
}

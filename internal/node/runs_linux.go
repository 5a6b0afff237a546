package node

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// runTTLMargin is what a run's sandbox gets beyond its timeout: for its files, and for a node's restart.
const runTTLMargin = 300

// RunOnce does a sandbox's whole life.
func (n *Node) RunOnce(ctx context.Context, req api.RunRequest) (*api.RunResult, error) {
	c, err := callOf(ctx, "run", req, service.ExactBytes(req)...)
	if err != nil {
		return nil, err
	}
	return outliving(ctx, c, func(ctx context.Context) (*api.RunResult, error) { return n.run(ctx, c, req) })
}

// run destroys its sandbox only once the result is stored, so that a repeat finds one or the other.
func (n *Node) run(ctx context.Context, c call, req api.RunRequest) (result *api.RunResult, err error) {
	ctx, op := n.begin(ctx, "run", nil)
	defer op.end(&err)
	if err := validateRun(&req); err != nil {
		return nil, err
	}
	setDefault(&req.Exec.TimeoutSeconds, api.DefaultRunTimeoutSeconds)
	setDefault(&req.Sandbox.TTLSeconds, min(req.Exec.TimeoutSeconds+runTTLMargin, api.MaxTTLSeconds))
	var s *sandbox
	destroy := func() {
		if s == nil {
			s = n.madeBy(c.part("sandbox"))
		}
		// A stopping node leaves the sandbox, and the command in it, to the next.
		if s != nil && n.enter() == nil {
			defer n.busy.Done()
			defer op.span.Stage("destroy", time.Now())
			_ = n.logFailure(s, n.destroy(s, reasonRequested)) // it is tried again, and the result stands
		}
	}
	result, err = once(ctx, n, c, keeping{hider: trajectory.NewRedactor(req.Sandbox.Secrets), kept: destroy}, func() (result *api.RunResult, err error) {
		resumed := n.madeBy(c.part("sandbox")) != nil
		if s, err = n.create(ctx, c.part("sandbox"), req.Sandbox, source{}, record{Transient: c == ""}); err != nil {
			return nil, err
		}
		if result, err = n.runIn(ctx, s, c.part("exec"), req, resumed); err != nil {
			destroy()
		}
		return result, err
	})
	if result != nil {
		destroy()
	}
	return result, err
}

func (n *Node) runIn(ctx context.Context, s *sandbox, command call, req api.RunRequest, resumed bool) (*api.RunResult, error) {
	begun, err := n.hasBegun(ctx, command)
	switch {
	case err != nil:
		return nil, err
	case begun && !resumed && len(req.Collect) > 0:
		return nil, api.Errorf(api.CodeSandboxLost, "the command has run, but its sandbox ended before its files were collected")
	case begun:
		req.Files = nil
	}
	for _, file := range req.Files {
		mode := uint32(0o644)
		if file.Executable {
			mode = 0o755
		}
		if err := n.WriteFile(ctx, s.id, file.Path, strings.NewReader(file.Content), api.FileOptions{Mode: &mode}); err != nil {
			return nil, err
		}
	}
	result, err := n.execOnce(ctx, command, s.id, req.Exec)
	if err != nil {
		return nil, err
	}
	run := &api.RunResult{SandboxID: s.id, Result: *result}
	run.Result.QueueMS += s.record.Load().Sandbox.QueueMS
	room := int64(api.MaxRunBytes)
	for _, path := range req.Collect {
		file := api.CollectedFile{Path: path}
		if file.Content, err = n.collectFile(ctx, s.id, path, room); err != nil {
			if file.Error = service.AsError(err); file.Error.Blame == api.BlamePlatform || ctx.Err() != nil {
				return nil, err
			}
		}
		run.Files, room = append(run.Files, file), room-int64(len(file.Content))
	}
	return run, nil
}

// hasBegun waits for the command if it is under way, and reports whether it has run.
func (n *Node) hasBegun(ctx context.Context, command call) (bool, error) {
	if command == "" {
		return false, nil
	}
	end, err := n.flights.begin(ctx, command)
	if err != nil {
		return false, err
	}
	defer end()
	return n.store.result(command, nil)
}

func (n *Node) collectFile(ctx context.Context, id, path string, room int64) (string, error) {
	file, err := n.ReadFile(ctx, id, path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	var content strings.Builder
	if size, err := io.Copy(&content, io.LimitReader(file, room+1)); err != nil {
		return "", err
	} else if size > room {
		return "", api.Errorf(api.CodeTooLarge, "%q would take the run past %d bytes of collected files", path, api.MaxRunBytes)
	}
	return content.String(), nil
}

// RunBatch does runs side by side. Each is kept under a key of its own, so a repeat does only those
// that failed or never began.
func (n *Node) RunBatch(ctx context.Context, req api.RunBatchRequest) (*api.RunBatchResult, error) {
	if err := firstError(checkCount("runs", len(req.Runs), api.MaxBatch), checkRange("parallelism", req.Parallelism, 1, api.MaxBatch)); err != nil {
		return nil, err
	}
	c, err := callOf(ctx, "runs", req, service.ExactBytes(req.Runs...)...)
	if err != nil {
		return nil, err
	}
	if err := n.holdKey(ctx, c); err != nil {
		return nil, err
	}
	setDefault(&req.Parallelism, 2*native.HostCPUs())
	return outliving(ctx, c, func(ctx context.Context) (*api.RunBatchResult, error) {
		batch := &api.RunBatchResult{Runs: make([]api.RunBatchEntry, len(req.Runs))}
		defer n.keepParts(c, len(req.Runs))()
		var bytes atomic.Int64
		var runs errgroup.Group
		runs.SetLimit(req.Parallelism)
		for i, run := range req.Runs {
			runs.Go(func() error {
				batch.Runs[i] = n.runEntry(ctx, c.part(strconv.Itoa(i)), run, &bytes)
				return nil
			})
		}
		if err := firstError(runs.Wait(), ctx.Err()); err != nil {
			return nil, err
		}
		if n.closing.Err() != nil {
			return nil, errClosed
		}
		return batch, nil
	})
}

func (n *Node) runEntry(ctx context.Context, c call, req api.RunRequest, batchBytes *atomic.Int64) api.RunBatchEntry {
	if batchBytes.Load() > api.MaxBatchRunBytes {
		return api.RunBatchEntry{Error: api.Errorf(api.CodeTooLarge, "not run: the batch's results are past %d bytes", api.MaxBatchRunBytes)}
	}
	run, err := n.run(ctx, c, req)
	if err != nil {
		return api.RunBatchEntry{Error: service.AsError(err)}
	}
	batchBytes.Add(int64(service.RunBytes(run)))
	return api.RunBatchEntry{Run: run}
}

// keepParts keeps a batch's early results from expiring before its last, until stop is called.
func (n *Node) keepParts(c call, count int) (stop func()) {
	if c == "" {
		return func() {}
	}
	parts := []call{c}
	for i := range count {
		parts = append(parts, c.part(strconv.Itoa(i)))
	}
	stopped := make(chan struct{})
	go func() {
		for over := false; !over; {
			select {
			case <-stopped:
				over = true
			case <-time.After(resultPeriod * time.Second):
			}
			if err := n.store.renewResults(parts); err != nil && n.closing.Err() == nil {
				n.log.Error("could not keep a batch's results", "error", err)
			}
		}
	}()
	return func() { close(stopped) }
}

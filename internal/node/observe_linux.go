package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/node/metrics"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/version"
)

// Info describes the node.
func (n *Node) Info(context.Context) (*api.NodeInfo, error) {
	info := &api.NodeInfo{
		ID: n.data.nodeID, Version: version.String(), Cgroups: n.cgroups(), CPUs: native.HostCPUs(), Queued: n.creates.Len(),
		Runtimes: n.offeredRuntimes(), Waivers: n.cfg.Waivers,
		Snapshots: len(n.snapshots.Records()), Monitoring: n.monitoring, Encrypted: n.key != nil,
	}
	info.PoolSize, info.PoolReady = n.pool()
	for _, s := range n.all() {
		if s.visible() {
			info.Sandboxes++
		} else if !s.record.Load().Probe {
			info.Reclaiming++
		}
	}
	return info, nil
}

// ListNodes returns this one.
func (n *Node) ListNodes(ctx context.Context) (*api.NodeList, error) {
	status, err := n.status(ctx)
	if err != nil {
		return nil, err
	}
	return &api.NodeList{Nodes: []api.Node{status.Node()}}, nil
}

// healthLimit is how long the health check's command may take, and its create too.
const healthLimit = 10

// Health runs a real sandbox. It goes around the queue: a full node is not a sick one.
func (n *Node) Health(ctx context.Context) (*api.Health, error) {
	select {
	case outcome := <-n.healthChecks.DoChan("", n.checkHealth):
		if n.unhealthy.Store(outcome.Err != nil); outcome.Err != nil {
			return nil, api.Errorf(api.CodeUnhealthy, "a test sandbox failed: %v", outcome.Err)
		}
		return &api.Health{Status: "ok", DurationMS: milliseconds(outcome.Val.(time.Duration))}, nil
	case <-time.After(3 * healthLimit * time.Second):
		n.unhealthy.Store(true)
		return nil, api.Errorf(api.CodeUnhealthy, "a test sandbox is stuck")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *Node) checkHealth() (_ any, err error) {
	_, op := n.begin(n.closing, "health", nil)
	defer op.end(&err)
	s, err := n.create(n.closing, "", api.CreateRequest{DeadlineSeconds: healthLimit, TTLSeconds: 6 * healthLimit}, source{}, record{Probe: true, Transient: true, checksHealth: true})
	if err != nil {
		return nil, err
	}
	result, err := n.execOnce(n.closing, "", s.id, api.ExecRequest{Argv: []string{"echo", "ok"}, TimeoutSeconds: healthLimit})
	if err == nil && result.Stdout != "ok\n" {
		err = fmt.Errorf("its command ended as %s with status %d", result.Outcome, result.ExitCode)
	}
	err = errors.Join(err, n.Destroy(n.closing, s.id))
	return time.Since(op.began), err
}

// Usage returns what a sandbox's present generation has used. It resumes nothing.
func (n *Node) Usage(ctx context.Context, id string) (*api.Usage, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	for {
		g := s.current.Load()
		if g.box == nil {
			if s.state() == api.StateLost {
				return nil, s.errLostEarlier()
			}
			return &api.Usage{}, nil
		}
		usage, err := g.box.Usage()
		if err == nil {
			if g.box.GuestSharesLimits() && !g.box.Frozen() {
				usage.Processes = askForThreads(ctx, g.guest)
			}
			return &usage, nil
		}
		if s.current.Load() == g {
			return nil, n.explain(g, firstError(g.guest.Err(), err))
		}
	}
}

// Events returns a page of a sandbox's trajectory.
func (n *Node) Events(ctx context.Context, id string, req api.EventsRequest) (*api.EventList, error) {
	if err := firstError(checkRange("limit", req.Limit, 1, api.MaxPageSize), checkRange("wait_seconds", req.WaitSeconds, 1, api.MaxWaitSeconds)); err != nil {
		return nil, err
	}
	const lookInterval = 50 * time.Millisecond
	for until := time.Now().Add(time.Duration(req.WaitSeconds) * time.Second); ; {
		s := n.lookup(id)
		if err := n.errAway(id, s); err != nil {
			return nil, err
		} else if s != nil {
			n.settle(s)
		}
		page, err := n.trajectory.Read(id, req)
		if err != nil || len(page.Events) > 0 || s == nil || !time.Now().Before(until) {
			return page, err
		}
		select {
		case <-time.After(lookInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-n.closing.Done():
			return nil, errClosed
		}
	}
}

// Metrics returns Prometheus text.
func (n *Node) Metrics(_ context.Context, req api.MetricsRequest) (io.ReadCloser, error) {
	var usage []metrics.SandboxUsage
	if !req.NoSandboxes {
		usage = n.usageOfAll()
	}
	var text bytes.Buffer
	if err := n.metrics.Write(&text, usage...); err != nil {
		return nil, err
	}
	return io.NopCloser(&text), nil
}

func (n *Node) usageOfAll() (all []metrics.SandboxUsage) {
	for _, s := range n.all() {
		r, box := s.record.Load(), s.current.Load().box
		if r.Probe || !s.visible() || r.Sandbox.State == api.StateLost || box == nil {
			continue
		}
		if usage, err := box.Usage(); err == nil {
			all = append(all, metrics.SandboxUsage{ID: s.id, Job: r.Sandbox.Job, Usage: usage})
		}
	}
	return all
}

func (n *Node) vitals() metrics.Vitals {
	return metrics.Vitals{MemoryCapacityBytes: n.capacity.admitted, MemoryUsedBytes: n.memoryUsed(), Unhealthy: n.unhealthy.Load(), DataDir: n.cfg.DataDir}
}

func (n *Node) scrape() metrics.Snapshot {
	snap := metrics.Snapshot{
		Jobs: len(n.jobViews()), Queued: n.creates.Len(), QueuedCommands: n.commands.Len(),
		Vitals:          n.vitals(),
		TrajectoryBytes: n.trajectory.Bytes(), TrajectoryDropped: n.trajectory.Dropped(),
		Snapshots: len(n.snapshots.Records()),
	}
	snap.PoolSize, snap.PoolReady = n.pool()
	for _, s := range n.all() {
		switch r, box := s.record.Load(), s.current.Load().box; {
		case r.Probe:
		case !s.visible():
			snap.Reclaiming++
		case r.Sandbox.State == api.StateLost:
			snap.Lost++
		case box == nil:
			snap.Sandboxes++
			snap.Hibernated++
		default:
			if snap.Sandboxes++; r.Sandbox.State == api.StatePaused {
				snap.Paused++
			}
		}
	}
	return snap
}

// askForThreads gives zero rather than wait for a guest that has just been frozen or is starved.
func askForThreads(ctx context.Context, guest *wire.Session) int64 {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var census wire.Census
	if guest.Call(ctx, &wire.Census{}, &census) != nil {
		return 0
	}
	return census.Threads
}

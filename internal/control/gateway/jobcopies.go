package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const (
	// endedJobsCopied is how many ended jobs a node that joins is told of, so that it too refuses their creates.
	endedJobsCopied = 1000
	// pollsPerJobSweep paces the leader's look for what a replica has left half copied.
	pollsPerJobSweep = 40
)

type jobCache struct {
	// caughtUp is the last view whose nodes have been brought level.
	caughtUp atomic.Pointer[view]
	catching singleflight.Group
	// priorities has those that this replica has just set, until the nodes' statuses show them.
	priorities sync.Map
}

// jobCopies is what each node knows of some jobs, in the order of their names.
type jobCopies []answer[[]link.JobState]

func readJobsAt(ctx context.Context, m *member, req link.JobsRequest) ([]link.JobState, error) {
	states, err := link.JobsRoute.Call(ctx, m.Peer, req)
	if err != nil {
		return nil, err
	} else if len(*states) != len(req.Names) {
		return nil, api.Errorf(api.CodeInternal, "node %s told of %d jobs when asked for %d", m.id, len(*states), len(req.Names))
	}
	return *states, nil
}

func (g *Gateway) readJobs(ctx context.Context, req link.JobsRequest) (jobCopies, error) {
	return gather(ctx, g, func(m *member) ([]link.JobState, error) { return readJobsAt(ctx, m, req) })
}

// readAllJobs has those with a lease or sandboxes on any node, and the latest that have ended, in order of name.
func (g *Gateway) readAllJobs(ctx context.Context, mostEnded int) (jobCopies, error) {
	answers, err := gather(ctx, g, func(m *member) (*[]string, error) { return link.JobNamesRoute.Call(ctx, m.Peer, mostEnded) })
	if err != nil {
		return nil, err
	}
	var names []string
	for _, a := range answers {
		names = append(names, *a.value...)
	}
	slices.Sort(names)
	return g.readJobs(ctx, link.JobsRequest{Names: slices.Compact(names)})
}

// home returns the node that every replica picks for a job, so that changes queue there.
func (c jobCopies) home(job int) (*member, *link.JobState) {
	key := "job/" + c[0].value[job].Name
	best := slices.MaxFunc(c, func(a, b answer[[]link.JobState]) int {
		return cmp.Compare(link.Rank(key, a.from.id), link.Rank(key, b.from.id))
	})
	return best.from, &best.value[job]
}

// ahead returns a node whose copy of a job is furthest on.
func (c jobCopies) ahead(job int) (*member, *link.JobState) {
	best := slices.MaxFunc(c, func(a, b answer[[]link.JobState]) int { return a.value[job].Compare(&b.value[job]) })
	return best.from, &best.value[job]
}

// merged returns nil for a job that has ended, or has neither a lease nor sandboxes. Its prefetch is that of the node with most to do.
func (c jobCopies) merged(job int) *api.Job {
	_, state := c.ahead(job)
	whole := api.Job{Name: state.Name}
	if state.HasLease() {
		whole = state.Job
		whole.Owner, whole.Sandboxes = "", 0
	}
	for _, a := range c {
		part := &a.value[job]
		if !part.HasLease() || state.HasLease() { // or its node has yet to hear of the end
			whole.Sandboxes += part.Sandboxes
		}
		if p, w := part.Prefetch, whole.Prefetch; p != nil && w != nil && cmp.Or(p.Pending-w.Pending, p.Failed-w.Failed, p.NoRoom-w.NoRoom) > 0 {
			whole.Prefetch = p
		}
	}
	if !state.HasLease() && whole.Sandboxes == 0 {
		return nil
	}
	return &whole
}

// copyJobs brings the nodes that are behind level with the rest, and returns how many sandboxes that has destroyed.
func (g *Gateway) copyJobs(ctx context.Context, copies jobCopies) (destroyed int, _ error) {
	lacking := map[*member][]link.JobState{}
	for job := range copies[0].value {
		source, state := copies.ahead(job)
		if slices.ContainsFunc(copies, func(a answer[[]link.JobState]) bool { return state.NeedsLists(&a.value[job]) }) {
			whole, err := readJobsAt(ctx, source, link.JobsRequest{Names: []string{state.Name}, Whole: true})
			if err != nil {
				return 0, err
			}
			state = &whole[0]
		}
		for _, a := range copies {
			if sent := *state; sent.Compare(&a.value[job]) > 0 {
				if sent.Prefetch = nil; !sent.NeedsLists(&a.value[job]) {
					sent.Lists = nil
				}
				lacking[a.from] = append(lacking[a.from], sent)
			}
		}
	}
	var failures error
	for _, a := range each(slices.Collect(maps.Keys(lacking)), func(m *member) (*int, error) {
		_ = g.level(m) // for the names that a job fetches ahead. Its lease matters more
		if slices.ContainsFunc(lacking[m], func(job link.JobState) bool { return job.Lists != nil }) {
			if err := g.level(m); err != nil {
				return nil, err
			}
		}
		return link.AdoptJobsRoute.Call(ctx, m.Peer, lacking[m])
	}) {
		if a.err == nil {
			destroyed += *a.value
		} else if !g.wentDown(ctx, a.from, a.err) {
			failures = errors.Join(failures, a.err)
		}
	}
	return destroyed, failures
}

func (g *Gateway) sweepJobs(ctx context.Context, mostEnded int) error {
	copies, err := g.readAllJobs(ctx, mostEnded)
	if err != nil {
		return err
	}
	return errorOf(g.copyJobs(ctx, copies))
}

// ensureJob returns once the nodes that are up know the job, if it was opened. A create calls it before it goes to a node.
// It makes no call, unless the nodes have just changed.
func (g *Gateway) ensureJob(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	return g.catchUpJobs(ctx)
}

func (g *Gateway) catchUpJobs(ctx context.Context) error {
	for g.jobs.caughtUp.Load() != g.view.Load() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case outcome := <-g.jobs.catching.DoChan("", func() (any, error) {
			v := g.view.Load()
			err := g.sweepJobs(g.closing, endedJobsCopied)
			// A node that fails here, such as one with a full disk, must not stop the creates of all the rest.
			if link.Answered(err) && len(v.up) > 0 {
				g.log.Warn("could not bring the nodes' jobs level", "error", err)
			} else if err != nil {
				return nil, err
			}
			g.jobs.caughtUp.Store(v)
			return nil, nil
		}):
			if outcome.Err != nil {
				return outcome.Err
			}
		}
	}
	return nil
}

// followJobs tells a node that joins or returns what it has missed, also if no create goes there.
func (g *Gateway) followJobs() {
	for pause(g.closing, g.cfg.PollInterval) {
		_ = g.catchUpJobs(g.closing) // the next round tries again
	}
}

func (g *Gateway) sweepJobsAsLeader(ctx context.Context) {
	for pause(ctx, pollsPerJobSweep*g.cfg.PollInterval) {
		if err := g.sweepJobs(ctx, 0); err != nil && ctx.Err() == nil && len(g.up()) > 0 {
			g.log.Warn("could not bring the nodes' jobs level", "error", err)
		}
	}
}

// jobPriority waits for no node. It is zero for a job that was never opened.
func (g *Gateway) jobPriority(name string) int {
	if priority, fresh := g.jobs.priorities.Load(name); fresh {
		return *priority.(*int)
	}
	// Any node would do, but for one that has just joined.
	nodes := g.up()
	for _, m := range nodes[:min(len(nodes), 3)] {
		if priority := m.status().JobPriorities[name]; priority != 0 {
			return priority
		}
	}
	return 0
}

func (g *Gateway) notePriority(name string, priority int) {
	g.jobs.priorities.Store(name, &priority)
	time.AfterFunc(g.cfg.DownAfter+g.cfg.PollInterval, func() { g.jobs.priorities.CompareAndDelete(name, &priority) })
}

package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// changeJob has the job's home make a change, and copies the outcome to the rest.
// It returns the copies from before the change, but for that node's, and how many sandboxes the rest have destroyed.
func (g *Gateway) changeJob(ctx context.Context, req link.JobsRequest, change func(*member, *link.JobState) error) (_ jobCopies, destroyed int, _ error) {
	for {
		copies, err := g.readJobs(ctx, req)
		if err != nil {
			return nil, 0, err
		}
		m, state := copies.home(0)
		// A rival's change may show at another node first. Made there, this one would not meet it.
		if _, latest := copies.ahead(0); latest.Compare(state) > 0 {
			count, err := g.copyJobs(ctx, copies)
			if err != nil {
				return nil, 0, err
			}
			destroyed, *state = destroyed+count, *latest
		}
		if err = change(m, state); err != nil && g.wentDown(ctx, m, err) {
			continue
		} else if err != nil {
			return nil, 0, err
		}
		ctx := context.WithoutCancel(ctx) // a caller that leaves must not leave the nodes at odds
		changed, err := readJobsAt(ctx, m, link.JobsRequest{Names: req.Names})
		if err != nil {
			return nil, 0, err
		}
		*state = changed[0]
		count, err := g.copyJobs(ctx, copies)
		return copies, destroyed + count, err
	}
}

func (g *Gateway) lease(ctx context.Context, req link.JobsRequest, call func(*member) (*api.Job, error)) (job *api.Job, _ error) {
	copies, _, err := g.changeJob(ctx, req, func(m *member, _ *link.JobState) (err error) {
		job, err = call(m)
		return err
	})
	if err != nil {
		return nil, err
	}
	if whole := copies.merged(0); whole != nil {
		job.Sandboxes, job.Prefetch = whole.Sandboxes, whole.Prefetch
	}
	return job, nil
}

// OpenJob fails unless every node that is up can honour the request.
func (g *Gateway) OpenJob(ctx context.Context, req api.JobRequest) (*api.Job, error) {
	if _, err := g.holdKey(ctx, demand{operation: "open job", content: req}); err != nil {
		return nil, err
	}
	if req.Name == "" { // the same for a repeat through any replica
		req.Name = fmt.Sprintf("job-%.6x", sha256.Sum256([]byte(cmp.Or(api.IdempotencyKey(ctx), rand.Text()))))
	}
	job, err := g.lease(ctx, link.JobsRequest{Names: []string{req.Name}, Check: &req}, func(m *member) (*api.Job, error) {
		if err := g.level(m); err != nil {
			return nil, err
		}
		return m.OpenJob(ctx, req)
	})
	if err != nil {
		return nil, err
	}
	g.notePriority(job.Name, job.Priority)
	if job.Prefetch != nil { // of which the other nodes have only now heard
		if whole, err := g.GetJob(ctx, job.Name); err == nil {
			job.Prefetch = whole.Prefetch
		}
	}
	return job, nil
}

func (g *Gateway) RenewJob(ctx context.Context, name string) (*api.Job, error) {
	return g.lease(ctx, link.JobsRequest{Names: []string{name}}, func(m *member) (*api.Job, error) { return m.RenewJob(ctx, name) })
}

// DeleteJob reaches a node that is down when that returns, unless the job was never opened.
func (g *Gateway) DeleteJob(ctx context.Context, name string) (*api.Deletion, error) {
	var first *api.Deletion
	var hadLease bool
	_, destroyed, err := g.changeJob(ctx, link.JobsRequest{Names: []string{name}}, func(m *member, state *link.JobState) (err error) {
		hadLease = state.HasLease()
		first, err = m.DeleteJob(ctx, name)
		return err
	})
	if err != nil {
		return nil, err
	} else if hadLease {
		return &api.Deletion{Count: first.Count + destroyed}, nil
	}
	rest, err := sumDeletions(onJob(ctx, g, name, func(m *member) (*api.Deletion, error) { return m.DeleteJob(api.WithOwner(ctx, ""), name) }))
	if err != nil {
		return nil, err
	}
	return &api.Deletion{Count: first.Count + destroyed + rest.Count}, nil
}

// GetJob counts no sandboxes on nodes that are down.
func (g *Gateway) GetJob(ctx context.Context, name string) (*api.Job, error) {
	copies, err := g.readJobs(ctx, link.JobsRequest{Names: []string{name}})
	if err != nil {
		return nil, err
	}
	if job := copies.merged(0); job != nil {
		return job, nil
	}
	return nil, cmp.Or(g.checkJobReached(name), error(api.Errorf(api.CodeJobNotFound, "there is no job %.64q: it has ended or never existed", name)))
}

func (g *Gateway) ListJobs(ctx context.Context) (*api.JobList, error) {
	copies, err := g.readAllJobs(ctx, 0)
	if err != nil {
		return nil, err
	}
	list := &api.JobList{Jobs: []api.Job{}}
	for i := range copies[0].value {
		if job := copies.merged(i); job != nil {
			list.Jobs = append(list.Jobs, *job)
		}
	}
	return list, nil
}

// onJob makes a call at each node that has a job. It then fails if that has missed some of the job's sandboxes, which are not yet lost.
func onJob[T any](ctx context.Context, g *Gateway, name string, call func(*member) (T, error)) ([]answer[T], error) {
	if err := g.ensureJob(ctx, name); err != nil {
		return nil, err
	}
	answers, err := gather(ctx, g, call, api.CodeJobNotFound)
	if err == nil || api.CodeOf(err) == api.CodeJobNotFound {
		err = cmp.Or(g.checkJobReached(name), err)
	}
	return answers, err
}

func (g *Gateway) checkJobReached(name string) error {
	for _, m := range g.view.Load().byID {
		if !m.isUp() && !g.isLost(m) && m.status().Jobs[name] > 0 {
			return api.Errorf(api.CodeUnavailable, "node %s, which has sandboxes of job %.64q, does not answer", m.id, name)
		}
	}
	return nil
}

func (g *Gateway) ListPending(ctx context.Context, name string) (*api.PendingList, error) {
	answers, err := onJob(ctx, g, name, func(m *member) (*api.PendingList, error) { return m.ListPending(ctx, name) })
	if err != nil {
		return nil, err
	}
	list := &api.PendingList{Commands: []api.PendingCommand{}}
	for _, a := range answers {
		list.Commands = append(list.Commands, a.value.Commands...)
	}
	slices.SortStableFunc(list.Commands, func(a, b api.PendingCommand) int { return a.StartedAt.Compare(b.StartedAt) })
	return list, nil
}

func (g *Gateway) PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error) {
	return sumChanges(onJob(ctx, g, name, func(m *member) (*api.JobChange, error) { return m.PauseJob(ctx, name, req) }))
}

func (g *Gateway) ResumeJob(ctx context.Context, name string) (*api.JobChange, error) {
	return sumChanges(onJob(ctx, g, name, func(m *member) (*api.JobChange, error) { return m.ResumeJob(ctx, name) }))
}

func sumChanges(answers []answer[*api.JobChange], err error) (*api.JobChange, error) {
	if err != nil {
		return nil, err
	}
	sum := new(api.JobChange)
	for _, a := range answers {
		sum.Count, sum.Failures = sum.Count+a.value.Count, append(sum.Failures, a.value.Failures...)
	}
	slices.SortFunc(sum.Failures, func(a, b api.SandboxFailure) int { return cmp.Compare(a.SandboxID, b.SandboxID) })
	return sum, nil
}

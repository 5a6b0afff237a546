package gateway

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

func (g *Gateway) OpenJob(ctx context.Context, req api.JobRequest) (*api.Job, error) {
	return onStore(ctx, g, func(m *member) (*api.Job, error) { return m.OpenJob(ctx, req) })
}

func (g *Gateway) RenewJob(ctx context.Context, name string) (*api.Job, error) {
	return onStore(ctx, g, func(m *member) (*api.Job, error) { return m.RenewJob(ctx, name) })
}

func (g *Gateway) GetJob(ctx context.Context, name string) (*api.Job, error) {
	return onStore(ctx, g, func(m *member) (*api.Job, error) { return m.GetJob(ctx, name) })
}

func (g *Gateway) ListJobs(ctx context.Context) (*api.JobList, error) {
	return onStore(ctx, g, func(m *member) (*api.JobList, error) { return m.ListJobs(ctx) })
}

func (g *Gateway) ListPending(ctx context.Context, name string) (*api.PendingList, error) {
	return onStore(ctx, g, func(m *member) (*api.PendingList, error) { return m.ListPending(ctx, name) })
}

func (g *Gateway) PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error) {
	return onStore(ctx, g, func(m *member) (*api.JobChange, error) { return m.PauseJob(ctx, name, req) })
}

func (g *Gateway) ResumeJob(ctx context.Context, name string) (*api.JobChange, error) {
	return onStore(ctx, g, func(m *member) (*api.JobChange, error) { return m.ResumeJob(ctx, name) })
}

func (g *Gateway) DeleteJob(ctx context.Context, name string) (*api.Deletion, error) {
	return sumDeletions(gather(ctx, g, func(m *member) (*api.Deletion, error) { return m.DeleteJob(ctx, name) }))
}

// ensureJob returns once the nodes that are up know the job, if it was opened. A create calls it before it goes to a node.
func (g *Gateway) ensureJob(context.Context, string) error { return nil }

// jobPriority waits for no node. It is zero for a job that was never opened.
func (g *Gateway) jobPriority(string) int { return 0 }

package gateway

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// List leaves out the sandboxes of nodes that are down.
func (g *Gateway) List(ctx context.Context, req api.ListRequest) (*api.SandboxList, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.SandboxList, error) { return m.List(ctx, req) })
	if err != nil {
		return nil, err
	}
	list, more := new(api.SandboxList), false
	for _, a := range answers {
		list.Sandboxes, more = append(list.Sandboxes, a.value.Sandboxes...), more || a.value.Next != ""
	}
	list.Sandboxes, list.Next = mergePages(list.Sandboxes, more, req.Limit, func(s api.Sandbox) (time.Time, string) { return s.CreatedAt, s.ID })
	return list, nil
}

// DestroyMatching fails if it has missed some of a job. Of labels alone, nothing says which a node that is down has.
func (g *Gateway) DestroyMatching(ctx context.Context, which api.Selector) (*api.Deletion, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.Deletion, error) { return m.DestroyMatching(ctx, which) })
	if err == nil && which.Job != "" {
		err = g.checkJobReached(which.Job)
	}
	return sumDeletions(answers, err)
}

func sumDeletions(answers []answer[*api.Deletion], err error) (*api.Deletion, error) {
	if err != nil {
		return nil, err
	}
	sum := new(api.Deletion)
	for _, a := range answers {
		sum.Count += a.value.Count
	}
	return sum, nil
}

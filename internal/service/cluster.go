package service

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// Moves takes sandboxes from one node of a cluster to another.
type Moves interface {
	// DrainNode returns at once. Repeat it to follow the drain.
	DrainNode(ctx context.Context, nodeID string, req api.DrainRequest) (*api.Drain, error)
	// Restore starts a lost node's sandbox on another, from its latest periodic snapshot. One that is not lost is returned as it is.
	Restore(ctx context.Context, id string, req api.RestoreRequest) (*api.Sandbox, error)
}

type restorerKey struct{}

// WithRestorer confines a Restore under ctx to the sandboxes of the project with that ID. Only their snapshots say whose they are.
func WithRestorer(ctx context.Context, project string) context.Context {
	return context.WithValue(ctx, restorerKey{}, project)
}

// MayRestore reports whether ctx allows a Restore of a sandbox with those labels.
func MayRestore(ctx context.Context, labels map[string]string) bool {
	project, confined := ctx.Value(restorerKey{}).(string)
	return !confined || labels[api.ProjectLabel] == project
}

package access

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func (t *tenant) DrainNode(context.Context, string, api.DrainRequest) (*api.Drain, error) {
	return nil, api.Errorf(api.CodeForbidden, "a project's key cannot drain nodes")
}

func (t *tenant) Restore(ctx context.Context, id string, req api.RestoreRequest) (*api.Sandbox, error) {
	return show[api.Sandbox](t)(t.all.Restore(service.WithRestorer(ctx, t.id), id, req))
}

package access

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func (t *tenant) building(ctx context.Context) context.Context {
	return service.WithBuildScope(ctx, service.BuildScope{Project: t.id, ImageName: t.imageName, OwnImage: t.ownImage})
}

func (t *tenant) BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (*api.Image, error) {
	req.Name = t.ownImage(req.Name)
	return t.claim(t.all.BuildImage(t.building(ctx), req, contextTar, progress))
}

func (t *tenant) PruneBuildCache(ctx context.Context) (*api.Pruned, error) {
	return t.all.PruneBuildCache(t.building(ctx))
}

// BuildScope is for a node that builds on a gateway's word, and knows the project only by its ID.
func BuildScope(all service.Service, projectID string) service.BuildScope {
	return service.BuildScopeOf((&tenant{all: all, id: projectID}).building(context.Background()))
}

package service

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

// Builds makes images from Dockerfiles.
type Builds interface {
	// BuildImage takes the context as a tar, compressed or not; nil is an empty one. It calls progress, if
	// that is not nil, one call at a time and never after returning. A failure changes no image.
	BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (*api.Image, error)
	// PruneBuildCache forgets the steps that no build is using.
	PruneBuildCache(ctx context.Context) (*api.Pruned, error)
}

// BuildScope keeps a project's builds and tasks to its own cache and images.
type BuildScope struct {
	Project string
	// ImageName returns the store's name for a base image. It may be nil.
	ImageName func(ctx context.Context, name string) (string, error)
	// OwnImage returns the store's name for an image that only the project may use. It may be nil.
	OwnImage func(name string) string
}

type buildScopeKey struct{}

// WithBuildScope has a node hold the builds under ctx to a scope.
func WithBuildScope(ctx context.Context, scope BuildScope) context.Context {
	return context.WithValue(ctx, buildScopeKey{}, scope)
}

// BuildScopeOf returns what WithBuildScope has set, or the scope of no project.
func BuildScopeOf(ctx context.Context) BuildScope {
	scope, _ := ctx.Value(buildScopeKey{}).(BuildScope)
	return scope
}

package service

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

type quotaKey struct{}

// WithQuota has a node hold the calls under ctx to a quota, which counts all that has the same api.ProjectLabel.
func WithQuota(ctx context.Context, quota api.Quota) context.Context {
	return context.WithValue(ctx, quotaKey{}, quota)
}

// Quota returns what WithQuota has set, or no bounds.
func Quota(ctx context.Context) api.Quota {
	quota, _ := ctx.Value(quotaKey{}).(api.Quota)
	return quota
}

package service

import "context"

type unwakingKey struct{}

// WithoutWaking has a command, transfer or connection under ctx fail in a paused sandbox as in one that is gone. Else it would resume it.
func WithoutWaking(ctx context.Context) context.Context {
	return context.WithValue(ctx, unwakingKey{}, true)
}

// MayWake reports whether ctx is not from WithoutWaking.
func MayWake(ctx context.Context) bool { return ctx.Value(unwakingKey{}) == nil }

package service

import "context"

type anonymousKey struct{}

// WithAnonymousPulls keeps the calls under ctx from a node's registry credentials, and from the images that were pulled with them.
func WithAnonymousPulls(ctx context.Context) context.Context {
	return context.WithValue(ctx, anonymousKey{}, true)
}

// PullsAnonymously reports whether ctx is from WithAnonymousPulls.
func PullsAnonymously(ctx context.Context) bool { return ctx.Value(anonymousKey{}) != nil }

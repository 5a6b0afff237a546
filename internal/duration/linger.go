package duration

import (
	"context"
	"time"
)

// Linger returns a context that ends grace after ctx does, or once it is released.
func Linger(ctx context.Context, grace time.Duration) (_ context.Context, release func()) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	disarm := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return patient, func() { disarm(); cancel() }
}

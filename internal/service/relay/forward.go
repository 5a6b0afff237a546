package relay

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const acceptRetryDelay = 100 * time.Millisecond

// Forward joins each connection that it accepts to one from dial, or resets it if that fails.
// When ctx ends or the listener is closed, it ends them all and returns.
func Forward(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error)) {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		outer, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptRetryDelay) // out of descriptors
			continue
		}
		connections.Go(func() {
			defer outer.Close()
			if inner, err := dial(ctx); err == nil {
				Join(ctx, outer, inner)
			} else {
				setLinger(outer, 0) // a refusal must not pass for an empty answer
			}
		})
	}
}

package link

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// This is what becomes of a command whose caller or gateway goes.

type hangUpKey struct{}

// HangingUp has a Peer's Exec drop its connection when ctx ends, and leave the command for a repeat to collect.
func HangingUp(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), hangUpKey{}, ctx)
}

// Streaming is for a Peer's ExecStream. If ctx ends through a fault of the platform's, such as a gateway that stops, it drops the
// connection in place of a cancel, which the node would blame on the client. Call done after the call.
func Streaming(ctx context.Context) (_ context.Context, done func()) {
	const cancelLimit = 30 * time.Second // as the client's own
	line, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	wire, cancel := context.WithCancel(HangingUp(line))
	stop := context.AfterFunc(ctx, func() {
		if cause, ok := errors.AsType[*api.Error](context.Cause(ctx)); !ok || cause.Blame != api.BlamePlatform {
			cancel()
			select {
			case <-time.After(cancelLimit):
			case <-line.Done():
			}
		}
		hangUp()
	})
	if ctx.Err() != nil {
		cancel() // so that nothing is sent
	}
	return wire, func() {
		stop()
		hangUp()
		cancel()
	}
}

var errGatewayGone = api.Errorf(api.CodeUnavailable, "the gateway has gone, or lost its connection to the node")

// serveStream blames the platform for a command that ends with its connection. A caller's own cancel comes by the cancel route.
func (s *Server) serveStream(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(r.Context()))
	defer cancel(nil)
	defer context.AfterFunc(r.Context(), func() {
		cause, typed := errors.AsType[*api.Error](context.Cause(r.Context()))
		if !typed {
			cause = errGatewayGone
		}
		cancel(cause)
	})()
	s.public.ServeHTTP(streamReply{w, cancel}, r.WithContext(ctx))
}

// streamReply gives the cause first where a write is the first to find the connection broken.
type streamReply struct {
	http.ResponseWriter
	cancel context.CancelCauseFunc
}

func (s streamReply) Write(p []byte) (int, error) {
	n, err := s.ResponseWriter.Write(p)
	return n, s.note(err)
}

func (s streamReply) FlushError() error {
	return s.note(http.NewResponseController(s.ResponseWriter).Flush())
}

func (s streamReply) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func (s streamReply) note(err error) error {
	if err != nil {
		s.cancel(errGatewayGone)
	}
	return err
}

package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sandlot-rl/sandlot/api"
)

// The daemon's calls are Connect RPCs in JSON, which is all that the SDKs send. So the messages are plain structs.

type empty struct{}

type jsonCodec struct{ name string }

func (c jsonCodec) Name() string { return c.name }

func (jsonCodec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

func (jsonCodec) Unmarshal(data []byte, message any) error {
	return decodeStrictly(bytes.NewReader(data), message)
}

func rpcOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec{"json"}), connect.WithCodec(jsonCodec{"json; charset=utf-8"}),
		connect.WithReadMaxBytes(api.MaxRequestBytes), connect.WithCompression("gzip", nil, nil),
	)
}

type callKey struct{}

func overRPC(handler http.Handler) func(*call) error {
	return func(c *call) error {
		handler.ServeHTTP(c.w, c.r.WithContext(context.WithValue(c.ctx, callKey{}, c)))
		return nil
	}
}

// callIn returns the call that overRPC has passed on, now with the RPC's deadline.
func callIn(ctx context.Context) *call {
	c := ctx.Value(callKey{}).(*call)
	c.ctx = ctx
	return c
}

func unary[Request, Reply any](handle func(*call, *Request) (*Reply, error)) func(*call) error {
	return overRPC(connect.NewUnaryHandlerSimple("", func(ctx context.Context, req *Request) (*Reply, error) {
		c := callIn(ctx)
		reply, err := handle(c, req)
		return reply, c.rpcError(err)
	}, rpcOptions()))
}

func clientStream[Request any](handle func(*call, *connect.ClientStream[Request]) error) func(*call) error {
	return overRPC(connect.NewClientStreamHandlerSimple("", func(ctx context.Context, stream *connect.ClientStream[Request]) (*empty, error) {
		c := callIn(ctx)
		return new(empty), c.rpcError(handle(c, stream))
	}, rpcOptions()))
}

// event is a message of a stream from the server.
type event[Self any] interface {
	*Self
	// setKeepalive makes it the one that says only that the stream is alive.
	setKeepalive()
}

func serverStream[Request, Event any, P event[Event]](handle func(*call, *Request, func(*Event) error) error) func(*call) error {
	return overRPC(connect.NewServerStreamHandlerSimple("", func(ctx context.Context, req *Request, stream *connect.ServerStream[Event]) error {
		c, out := callIn(ctx), &sender[Event]{stream: stream, keepalive: new(Event)}
		P(out.keepalive).setKeepalive()
		out.interval = c.keepaliveInterval()
		stream.ResponseHeader().Set("X-Accel-Buffering", "no") // asks a proxy not to hold events back
		err := handle(c, req, out.send)
		// By a broken stream, and then a failed health check, the SDKs tell that a sandbox has ended.
		if begun := out.close(); begun && (isGone(err) || api.CodeOf(err) == api.CodeSandboxReset) {
			panic(http.ErrAbortHandler)
		}
		return c.rpcError(err)
	}, rpcOptions()))
}

func (c *call) keepaliveInterval() time.Duration {
	const usual = 90
	seconds, err := strconv.ParseUint(c.r.Header.Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || seconds == 0 {
		seconds = usual
	}
	return time.Duration(seconds) * time.Second
}

// sender fills each silence after a stream's first event.
type sender[Event any] struct {
	stream    *connect.ServerStream[Event]
	keepalive *Event
	interval  time.Duration

	mu      sync.Mutex
	silence *time.Timer
	closed  bool
}

func (s *sender[Event]) send(e *Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	} else if s.silence == nil {
		s.silence = time.AfterFunc(s.interval, func() { _ = s.send(s.keepalive) }) // the call ends with its connection
	}
	defer s.silence.Reset(s.interval)
	if err := s.stream.Send(e); err != nil {
		return api.Errorf(api.CodeCancelled, "the caller stopped reading: %v", err)
	}
	return nil
}

func (s *sender[Event]) close() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.silence != nil {
		s.silence.Stop()
	}
	return s.silence != nil
}

// rpcCodes has those that are not internal. The SDKs take unavailable to mean that the sandbox has ended.
var rpcCodes = map[api.Code]connect.Code{
	api.CodeInvalidRequest:    connect.CodeInvalidArgument,
	api.CodeTooLarge:          connect.CodeInvalidArgument,
	api.CodeInvalidPath:       connect.CodeInvalidArgument,
	api.CodeCommandNotFound:   connect.CodeInvalidArgument,
	api.CodeNotExecutable:     connect.CodeInvalidArgument,
	api.CodePathNotFound:      connect.CodeNotFound,
	api.CodeExecNotFound:      connect.CodeNotFound,
	api.CodePathExists:        connect.CodeAlreadyExists,
	api.CodeExecExists:        connect.CodeAlreadyExists,
	api.CodeUserNotFound:      connect.CodeUnauthenticated,
	api.CodeUnauthorized:      connect.CodeUnauthenticated,
	api.CodePermissionDenied:  connect.CodePermissionDenied,
	api.CodeTooManyOperations: connect.CodeResourceExhausted,
	api.CodeSandboxNotFound:   connect.CodeUnavailable,
	api.CodeSandboxLost:       connect.CodeUnavailable,
	api.CodeCancelled:         connect.CodeCanceled,
}

var errRPCDeadline = connect.NewError(connect.CodeDeadlineExceeded, errors.New("the operation timed out"))

func (c *call) rpcError(err error) error {
	if _, typed := errors.AsType[*connect.Error](err); err == nil || typed {
		return err
	} else if errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
		return errRPCDeadline
	}
	problem := c.problem(err)
	code, known := rpcCodes[problem.Code]
	if !known {
		code = connect.CodeInternal
	}
	return connect.NewError(code, problem)
}

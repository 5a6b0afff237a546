package local

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
)

// Servers are HTTP servers that stop together.
type Servers struct {
	log       *slog.Logger
	servers   []*http.Server
	listeners []net.Listener
	calls     context.Context // the parent of every request's
	endCalls  context.CancelCauseFunc
	inFlight  sync.RWMutex // read-locked by each request
}

// NewServers returns none yet. Requests get the values of ctx, and outlast it.
func NewServers(ctx context.Context, log *slog.Logger) *Servers {
	s := &Servers{log: log}
	s.calls, s.endCalls = context.WithCancelCause(context.WithoutCancel(ctx))
	return s
}

// Serve serves a front end on l, in the background, until Stop. Call it from the goroutine that stops.
func (s *Servers) Serve(l net.Listener, handler http.Handler) {
	server := rest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.inFlight.TryRLock() {
			panic(http.ErrAbortHandler) // they are stopping
		}
		defer s.inFlight.RUnlock()
		handler.ServeHTTP(w, r)
	}), s.log)
	server.BaseContext = func(net.Listener) context.Context { return s.calls }
	s.servers, s.listeners = append(s.servers, server), append(s.listeners, l)
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.log.Error("stopped serving", "address", l.Addr().String(), "error", err)
		}
	}()
}

// Stop gives calls in flight the grace to finish, and fails the rest with that reason.
func (s *Servers) Stop(grace time.Duration, why string) {
	for _, l := range s.listeners {
		l.Close()
	}
	s.drain(grace)
	s.endCalls(api.Errorf(api.CodeUnavailable, "%s", why))
	s.drain(grace) // for the replies that say so
	for _, server := range s.servers {
		server.Close()
	}
	s.inFlight.Lock()
}

func (s *Servers) drain(limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var servers sync.WaitGroup
	for _, server := range s.servers {
		servers.Go(func() { _ = server.Shutdown(ctx) }) // Stop deals with what is left
	}
	servers.Wait()
}

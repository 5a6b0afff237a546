// Package local runs a node in this process and shares it with the other commands on its data directory.
//
// Whoever holds the node serves the API on a private socket. Any other command attaches to the
// holder, which does not end by itself while one is attached.
package local

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Host is an open node and the servers in front of it.
type Host struct {
	node     *node.Node
	log      *slog.Logger
	sockets  *socketDir
	visitors *visitors

	servers   []*http.Server
	listeners []net.Listener
	calls     context.Context // the parent of every request's
	endCalls  context.CancelCauseFunc
	inFlight  sync.RWMutex // read-locked by each request
}

// Open opens the node and serves it on the private socket. The error wraps node.ErrLocked if
// another process holds the data directory.
func Open(ctx context.Context, cfg node.Config) (*Host, error) {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	n, err := node.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	h := &Host{node: n, log: cfg.Logger}
	h.calls, h.endCalls = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := h.share(cfg.DataDir); err != nil {
		return nil, errors.Join(fmt.Errorf("share the node: %w", err), h.Close(0))
	}
	return h, nil
}

func (h *Host) share(dataDir string) (err error) {
	if h.sockets, err = makeSocketDir(dataDir); err != nil {
		return err
	}
	calls, err := h.sockets.listen(apiSocket)
	if err != nil {
		return err
	}
	h.Serve(calls, rest.New(h.node, rest.Options{Key: socketKey, Logger: h.log}))
	// Last, so that the API is there for whoever manages to attach.
	door, err := h.sockets.listen(attachSocket)
	if err != nil {
		return err
	}
	h.visitors = admitVisitors(door)
	return nil
}

// Service returns the node, for a front end.
func (h *Host) Service() service.Service { return h.node }

// Serve serves a front end on l, in the background, until Close. Call it from the goroutine that closes.
func (h *Host) Serve(l net.Listener, handler http.Handler) {
	server := rest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !h.inFlight.TryRLock() {
			panic(http.ErrAbortHandler) // the node is closing
		}
		defer h.inFlight.RUnlock()
		handler.ServeHTTP(w, r)
	}), h.log)
	server.BaseContext = func(net.Listener) context.Context { return h.calls }
	h.servers, h.listeners = append(h.servers, server), append(h.listeners, l)
	go func() {
		if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			h.log.Error("stopped serving", "address", l.Addr().String(), "error", err)
		}
	}()
}

// Close gives calls in flight the grace to finish, cancels the rest and closes the node.
// Sandboxes live on.
func (h *Host) Close(grace time.Duration) error {
	// The sockets go while the node's lock is held, or they could be a successor's by then.
	if h.visitors != nil {
		h.visitors.door.Close()
	}
	for _, l := range h.listeners {
		l.Close()
	}
	h.drain(grace)
	h.endCalls(api.Errorf(api.CodeUnavailable, "the node is stopping"))
	h.drain(grace) // for the replies that say so
	for _, server := range h.servers {
		server.Close()
	}
	h.inFlight.Lock()
	if h.sockets != nil {
		h.sockets.close()
	}
	return h.node.Close()
}

func (h *Host) drain(limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var servers sync.WaitGroup
	for _, server := range h.servers {
		servers.Go(func() { _ = server.Shutdown(ctx) }) // Close deals with what is left
	}
	servers.Wait()
}

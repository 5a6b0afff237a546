// Package local runs a node in this process and shares it with the other commands on its data directory.
//
// Whoever holds the node serves the API on a private socket. Any other command attaches to the
// holder, which does not end by itself while one is attached.
package local

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/node"
)

// Host is an open node and the servers in front of it.
type Host struct {
	*Servers
	node     *node.Node
	sockets  *socketDir
	visitors *visitors
}

// Open opens the node and serves it on the private socket. The error wraps node.ErrLocked if
// another process holds the data directory.
func Open(ctx context.Context, cfg node.Config) (*Host, error) {
	n, err := node.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	h := &Host{Servers: NewServers(ctx, n.Logger()), node: n}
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
func (h *Host) Service() *node.Node { return h.node }

// Close gives calls in flight the grace to finish, cancels the rest and closes the node.
// Sandboxes live on.
func (h *Host) Close(grace time.Duration) error {
	// The sockets go while the node's lock is held, or they could be a successor's by then.
	if h.visitors != nil {
		h.visitors.door.Close()
	}
	h.Stop(grace, "the node is stopping")
	if h.sockets != nil {
		h.sockets.close()
	}
	return h.node.Close()
}

package local

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/node"
)

const (
	// A holder is out of reach while it opens or closes its node.
	connectTimeout    = 30 * time.Second
	connectRetryDelay = 5 * time.Millisecond
)

// Connection is a client of a data directory's node, whichever process holds it.
type Connection struct {
	Client *client.Client

	host    *Host // if this process holds the node; otherwise:
	sockets *socketDir
	visit   io.Closer
}

// Connect attaches to the holder of cfg.DataDir or, if there is none, becomes it.
func Connect(ctx context.Context, cfg node.Config) (*Connection, error) {
	waiting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	for {
		conn, attachErr := Attach(waiting, cfg.DataDir)
		if attachErr == nil {
			return conn, nil
		}
		conn, err := hold(ctx, cfg)
		if !errors.Is(err, node.ErrLocked) {
			return conn, err
		}
		select {
		case <-time.After(connectRetryDelay):
		case <-waiting.Done():
			return nil, api.Errorf(api.CodeUnavailable, "another process holds %s and does not answer: %w", cfg.DataDir, attachErr)
		}
	}
}

// ConnectThrough is Connect for a process that cannot hold a node. If there is no holder, start must run Connect
// in one that can, and keep that connection until release.
func ConnectThrough(ctx context.Context, dataDir string, start func() (release func(), _ error)) (*Connection, error) {
	waiting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if conn, err := Attach(waiting, dataDir); err == nil {
		return conn, nil
	}
	release, err := start()
	if err != nil {
		return nil, err
	}
	c := &Connection{visit: releaser(release)}
	if c.sockets, err = openSocketDir(dataDir); err == nil {
		if c.Client, err = c.sockets.client(); err != nil {
			c.sockets.close()
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	return c, nil
}

type releaser func()

func (r releaser) Close() error {
	r()
	return nil
}

// Attach reaches the holder of dataDir, and fails if there is none.
func Attach(ctx context.Context, dataDir string) (_ *Connection, err error) {
	c := new(Connection)
	if c.sockets, err = openSocketDir(dataDir); err != nil {
		return nil, err
	}
	if c.Client, err = c.sockets.client(); err == nil {
		c.visit, err = visit(ctx, c.sockets)
	}
	if err != nil {
		c.sockets.close()
		return nil, err
	}
	return c, nil
}

func hold(ctx context.Context, cfg node.Config) (*Connection, error) {
	host, err := Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	c, err := host.sockets.client()
	if err != nil {
		return nil, errors.Join(err, host.Close(0))
	}
	return &Connection{Client: c, host: host}, nil
}

// Close ends the connection. If this process holds the node and other commands are using it, Close
// first calls lingering, then waits for them or for ctx.
func (c *Connection) Close(ctx context.Context, lingering func()) error {
	c.Client.Close()
	if c.host == nil {
		c.sockets.close()
		return c.visit.Close()
	}
	if !c.host.visitors.lockIfEmpty() {
		lingering()
		c.host.visitors.waitUntilEmpty(ctx)
	}
	return c.host.Close(0)
}

// Package tempnode runs `sandlot serve` as a child process, on a data directory that is thrown away.
package tempnode

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// These only stop a hang.
const (
	startLimit   = time.Minute
	destroyLimit = 10 * time.Minute
	exitLimit    = 2 * time.Minute
)

// Config configures a Node.
type Config struct {
	// Binary is the sandlot program, with sandlot-guest beside it.
	Binary   string
	DataDir  string
	PoolSize int
	Waivers  []string
	// Key is by default a new one.
	Key string
	// Flags are more of serve's, and Env more of its variables.
	Flags, Env []string
	// VolumeRoot, if set, is the one directory whose files sandboxes may mount.
	VolumeRoot string
	// Log, if set, gets the server's log, across restarts too.
	Log io.Writer
}

// Node is a running server and its client, which never retries, so that no failure is hidden.
type Node struct {
	*client.Client

	cfg      Config
	url, key string
	server   atomic.Pointer[server]
}

// MakeDir makes a temporary directory. It avoids /tmp, which is often held in memory.
func MakeDir(prefix string) (string, error) {
	parent := os.Getenv("TMPDIR")
	if _, err := os.Stat("/var/tmp"); parent == "" && err == nil {
		parent = "/var/tmp"
	}
	return os.MkdirTemp(parent, prefix)
}

// Start returns once the server answers on loopback. It never pulls, unless its flags say so.
func Start(ctx context.Context, cfg Config) (*Node, error) {
	n := &Node{cfg: cfg, key: cmp.Or(cfg.Key, rand.Text())}
	s, err := startServer(cfg, "127.0.0.1:0", n.key)
	if err != nil {
		return nil, err
	}
	n.server.Store(s)
	if n.url, err = s.awaitURL(ctx); err != nil {
		return nil, err
	}
	if n.Client, err = n.Connect(client.WithRetryFor(0)); err != nil {
		return nil, errors.Join(err, s.terminate())
	}
	return n, nil
}

// Connect returns another client of the node.
func (n *Node) Connect(opts ...client.Option) (*client.Client, error) {
	return client.New(n.url, n.key, opts...)
}

// Address returns the server's URL and key.
func (n *Node) Address() (url, key string) { return n.url, n.key }

// DataDir returns the server's data directory.
func (n *Node) DataDir() string { return n.cfg.DataDir }

// PID returns the server's process ID.
func (n *Node) PID() int { return n.server.Load().cmd.Process.Pid }

// Kill ends the server with SIGKILL. It is an error if the server had ended by itself.
func (n *Node) Kill() error { return errors.Join(n.server.Load().kill(), n.Close()) }

// Respawn follows Kill. It starts a server with the same data, port and key, and does not wait for it.
func (n *Node) Respawn() error {
	s, err := startServer(n.cfg, strings.TrimPrefix(n.url, "http://"), n.key)
	if err == nil {
		n.server.Store(s)
	}
	return err
}

// Restart is Respawn, returning once the server answers.
func (n *Node) Restart(ctx context.Context) error {
	if err := n.Respawn(); err != nil {
		return err
	}
	_, err := n.server.Load().awaitURL(ctx)
	return err
}

// AwaitReclaimed returns once the node says that every deleted sandbox is gone.
func (n *Node) AwaitReclaimed(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, destroyLimit)
	defer cancel()
	for ; ; time.Sleep(50 * time.Millisecond) {
		info, err := n.Info(ctx)
		if err != nil {
			return fmt.Errorf("wait for deleted sandboxes to be reclaimed: %w", err)
		}
		if info.Reclaiming == 0 {
			return nil
		}
	}
}

// AwaitFullPool returns once every blank is ready.
func (n *Node) AwaitFullPool(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for ; ; time.Sleep(2 * time.Millisecond) {
		info, err := n.Info(ctx)
		if err != nil {
			return fmt.Errorf("wait for the pool to fill: %w", err)
		}
		if info.PoolReady >= info.PoolSize {
			return nil
		}
	}
}

// Stop destroys the sandboxes, which would outlive the server, and then ends it.
// After an error some may remain, and the data directory is what finds them.
func (n *Node) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), destroyLimit)
	defer cancel()
	destroyErr := n.destroyAll(ctx)
	err := errors.Join(n.Close(), n.server.Load().terminate())
	if destroyErr == nil {
		return err
	}
	// The server may have died. Another on the same data adopts what it left.
	heir, heirErr := Start(ctx, Config{Binary: n.cfg.Binary, DataDir: n.cfg.DataDir, Waivers: n.cfg.Waivers})
	if heirErr == nil {
		heirErr = errors.Join(heir.destroyAll(ctx), heir.Close(), heir.server.Load().terminate())
	}
	if heirErr != nil {
		heirErr = fmt.Errorf("%w in %s: %w", ErrSandboxesRemain, n.cfg.DataDir, heirErr)
	}
	return errors.Join(err, destroyErr, heirErr)
}

// ErrSandboxesRemain means that Stop could not destroy them all.
var ErrSandboxesRemain = errors.New("sandboxes may remain")

// RemoveDir removes a directory that holds a stopped node's data, unless *err says that it is
// still needed. Defer it; its own error is joined to *err.
func RemoveDir(dir string, err *error) {
	if !errors.Is(*err, ErrSandboxesRemain) {
		*err = errors.Join(*err, os.RemoveAll(dir))
	}
}

func (n *Node) destroyAll(ctx context.Context) error {
	for {
		list, err := n.List(ctx, api.ListRequest{Limit: api.MaxPageSize})
		if err != nil {
			return err
		}
		if len(list.Sandboxes) == 0 {
			return n.AwaitReclaimed(ctx)
		}
		var group errgroup.Group
		group.SetLimit(32)
		for _, sandbox := range list.Sandboxes {
			group.Go(func() error { return n.Destroy(ctx, sandbox.ID) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}

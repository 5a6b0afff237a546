package scope

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

// ownerWait is how long a call waits for the owner to connect, or to connect again.
const ownerWait = 30 * time.Second

// Channel is a server's end of an Offer. Serve it at ChannelPath.
type Channel struct {
	key string

	mu       sync.Mutex
	owner    *http.ClientConn
	replaced chan struct{} // closed when there is a newer owner
}

// NewChannel waits for an owner that has the key.
func NewChannel(key string) *Channel { return &Channel{key: key, replaced: make(chan struct{})} }

func (c *Channel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+c.key)) != 1 {
		http.Error(w, `{"error":{"type":"PermissionError","message":"only this server's owner may connect here"}}`, http.StatusForbidden)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	transport := &http.Transport{
		Protocols: onlyHTTP2(), DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	var owner *http.ClientConn
	if err = relay.AcceptUpgrade(conn, channelProtocol); err == nil {
		owner, err = transport.NewClientConn(context.Background(), "http", "owner:80")
	}
	if err != nil {
		conn.Close() // the owner tries again
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.owner != nil {
		c.owner.Close()
	}
	close(c.replaced)
	c.owner, c.replaced = owner, make(chan struct{})
}

// send repeats a call whose connection broke, under one idempotency key.
func (c *Channel) send(ctx context.Context, path string, req call) (reply answer, err error) {
	if req.Key = api.IdempotencyKey(ctx); req.Key == "" {
		req.Key = rand.Text()
	}
	body, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	for err = errors.New("it never connected"); ; {
		c.mu.Lock()
		owner, replaced := c.owner, c.replaced
		if c.mu.Unlock(); owner != nil {
			if reply, err = exchange(ctx, owner, path, body); reply.Error != nil {
				return reply, reply.Error
			} else if err == nil {
				return reply, nil
			}
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return reply, api.Errorf(api.CodeCancelled, "%w", ctx.Err())
		case <-time.After(ownerWait):
			return reply, api.Errorf(api.CodeUnavailable, "the process that started this server is its way to the node, and is out of reach: %w", err)
		}
	}
}

func exchange(ctx context.Context, owner *http.ClientConn, path string, body []byte) (reply answer, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://owner"+path, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := owner.RoundTrip(req)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}

// Create makes a sandbox.
func (c *Channel) Create(ctx context.Context) (string, error) {
	reply, err := c.send(ctx, "/create", call{})
	return reply.ID, err
}

// Exec runs a command, whose input and output are text.
func (c *Channel) Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error) {
	reply, err := c.send(ctx, "/exec", call{ID: id, Exec: req})
	return reply.Result, err
}

// Run is Exec in a sandbox of its own.
func (c *Channel) Run(ctx context.Context, req api.ExecRequest) (*api.ExecResult, error) {
	reply, err := c.send(ctx, "/run", call{Exec: req})
	return reply.Result, err
}

// Task returns the task at an index, once it is set up.
func (c *Channel) Task(ctx context.Context, index int) (*api.Task, error) {
	reply, err := c.send(ctx, "/task", call{Task: index})
	return reply.Task, err
}

// Rollout makes a sandbox of the task at an index.
func (c *Channel) Rollout(ctx context.Context, index int) (string, error) {
	reply, err := c.send(ctx, "/rollout", call{Task: index})
	return reply.ID, err
}

// Grade scores a rollout whose episode is over.
func (c *Channel) Grade(ctx context.Context, id string) (*api.GradeResult, error) {
	reply, err := c.send(ctx, "/grade", call{ID: id})
	return reply.Grade, err
}

// Destroy ends a sandbox.
func (c *Channel) Destroy(ctx context.Context, id string) error {
	_, err := c.send(ctx, "/destroy", call{ID: id})
	return err
}

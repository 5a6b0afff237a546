// Package scope gives an environment the use of a node for sandboxes of its own, and nothing else.
//
// The process that owns the environment holds the Scope, and with it the node's key. A server in
// isolation gets only a Channel to it, over a connection that the owner makes.
package scope

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const (
	scopeLabel = "sandlot.scope"
	// closeLimit bounds the wait for a node that is down. The lease then does the work.
	closeLimit = 20 * time.Second
)

// Scope makes sandboxes from one template, or of one set of tasks. They end with the Scope, or with this process.
type Scope struct {
	node     *client.Client
	job      *job
	name     string
	template api.CreateRequest
	tasks    tasks
	alive    context.Context
	end      context.CancelFunc

	mu  sync.Mutex
	ids map[string]struct{}
}

// Open starts a scope. The job's lease ends its sandboxes if this process dies; in case the node dies
// too, they also have a TTL of outageLimit, which the scope renews.
func Open(ctx context.Context, node *client.Client, template api.CreateRequest, outageLimit time.Duration) (*Scope, error) {
	j, jobName, err := joinJob(ctx, node)
	if err != nil {
		return nil, err
	}
	s := &Scope{node: node, job: j, name: rand.Text(), template: template, ids: map[string]struct{}{}}
	s.template.Job, s.template.TTLSeconds = jobName, (outageLimit + outageLimit/2).Seconds()
	s.template.Labels = map[string]string{scopeLabel: s.name}
	maps.Copy(s.template.Labels, template.Labels)
	s.alive, s.end = context.WithCancel(context.Background())
	go s.renew(outageLimit / 2)
	return s, nil
}

// Node returns the client that the scope was opened with.
func (s *Scope) Node() *client.Client { return s.node }

func (s *Scope) renew(period time.Duration) {
	for {
		select {
		case <-s.alive.Done():
			return
		case <-time.After(period):
		}
		for _, id := range s.owned() {
			if _, err := s.node.SetTTL(s.alive, id, api.TTLRequest{TTLSeconds: s.template.TTLSeconds}); api.CodeOf(err) == api.CodeSandboxNotFound {
				s.forget(id)
			}
		}
	}
}

func (s *Scope) owned() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.ids))
}

func (s *Scope) forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ids, id)
}

func (s *Scope) owns(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.ids[id]
	return found
}

// Create makes a sandbox that lasts until it is destroyed.
func (s *Scope) Create(ctx context.Context) (string, error) {
	var box *api.Sandbox
	if err := s.job.within(ctx, func() (err error) {
		box, err = s.node.Create(ctx, s.template)
		return err
	}); err != nil {
		return "", err
	}
	return s.keep(ctx, box.ID)
}

// keep makes a new sandbox one of the scope's.
func (s *Scope) keep(ctx context.Context, id string) (string, error) {
	s.mu.Lock()
	s.ids[id] = struct{}{}
	if s.mu.Unlock(); s.alive.Err() != nil {
		return "", errors.Join(api.Errorf(api.CodeCancelled, "the environment is closed"), s.Destroy(context.WithoutCancel(ctx), id))
	}
	return id, nil
}

func errNotOwned(id string) error {
	return api.Errorf(api.CodeSandboxNotFound, "this environment has no sandbox %.64q", id)
}

// Exec runs a command in one of the scope's sandboxes.
func (s *Scope) Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error) {
	if !s.owns(id) {
		return nil, errNotOwned(id)
	}
	return s.node.Exec(ctx, id, req)
}

// Destroy ends one of the scope's sandboxes, and leaves any other alone.
func (s *Scope) Destroy(ctx context.Context, id string) error {
	if !s.owns(id) {
		return nil
	}
	defer s.forget(id) // if this fails, its TTL ends it
	return s.node.Destroy(ctx, id)
}

// Run runs a command in a sandbox of its own.
func (s *Scope) Run(ctx context.Context, req api.ExecRequest) (*api.ExecResult, error) {
	sandbox := s.template
	sandbox.TTLSeconds += req.TimeoutSeconds
	var run *api.RunResult
	if err := s.job.within(ctx, func() (err error) {
		run, err = s.node.RunOnce(ctx, api.RunRequest{Sandbox: sandbox, Exec: req})
		return err
	}); err != nil {
		return nil, err
	}
	return &run.Result, nil
}

// Close destroys the scope's sandboxes. It may be repeated.
func (s *Scope) Close() error {
	s.mu.Lock()
	repeated := s.alive.Err() != nil
	s.end()
	if s.mu.Unlock(); repeated {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	var destroys errgroup.Group
	destroys.SetLimit(8)
	for _, id := range s.owned() {
		destroys.Go(func() error { return s.Destroy(ctx, id) })
	}
	err := destroys.Wait()
	// For runs under way, and creates whose reply was never had.
	_, strays := s.node.DestroyMatching(ctx, api.Selector{Labels: map[string]string{scopeLabel: s.name}})
	return errors.Join(err, strays, s.job.leave(ctx))
}

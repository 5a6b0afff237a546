package mcp

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	beatsPerLease = 3
	// A lease lapses only while a node runs. So sandboxes also have a short TTL that keeps moving,
	// which ends them if the node was in this process and died with it.
	minTTL       = 10 * time.Minute
	beatsPerTTL  = 30
	beatsPerMove = 10

	minRenewalTimeout = 5 * time.Second
	cleanUpTimeout    = time.Minute
)

// session is one client's sandboxes and snapshots. They are those of its job, so the node keeps the only list.
type session struct {
	svc  service.Service
	opts *Options
	job  string

	life context.Context // its end cancels the calls under way
	end  context.CancelFunc

	making  *semaphore.Weighted // held from counting what there is until more has been made
	writing *semaphore.Weighted // models send several edits of one file at once

	opened  bool // the job; guarded by making
	renewer sync.WaitGroup
}

func newSession(ctx context.Context, svc service.Service, opts *Options) *session {
	s := &session{
		svc: svc, opts: opts, job: "mcp-" + strings.ToLower(rand.Text()),
		making: semaphore.NewWeighted(1), writing: semaphore.NewWeighted(1),
	}
	s.life, s.end = context.WithCancel(ctx)
	return s
}

type sessionKey struct{}

// attach marks the context that a connection is made under. The SDK passes its values on to each call.
func (s *session) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, sessionKey{}, s)
}

func sessionOf(ctx context.Context) *session { return ctx.Value(sessionKey{}).(*session) }

func (s *session) beat() time.Duration { return s.opts.Lease / beatsPerLease }

func (s *session) ttl() time.Duration { return max(minTTL, beatsPerTTL*s.beat()) }

// openJob comes before each create, so a session whose lease has lapsed can start afresh. The caller holds s.making.
func (s *session) openJob(ctx context.Context) error {
	_, err := s.svc.OpenJob(ctx, api.JobRequest{Name: s.job, LeaseSeconds: s.opts.Lease.Seconds()})
	if err == nil && !s.opened {
		s.opened = true
		s.renewer.Go(s.keepAlive)
	}
	return err
}

func (s *session) keepAlive() {
	beats := time.NewTicker(s.beat())
	defer beats.Stop()
	for untilMove := 0; ; untilMove-- {
		select {
		case <-beats.C:
		case <-s.life.Done():
			return
		}
		ctx, cancel := context.WithTimeout(s.life, max(s.beat(), minRenewalTimeout))
		_, err := s.svc.RenewJob(ctx, s.job)
		if err == nil && untilMove <= 0 {
			if err = s.moveTTLs(ctx); err == nil {
				untilMove = beatsPerMove
			}
		}
		cancel()
		if err != nil && s.life.Err() == nil && api.CodeOf(err) != api.CodeJobEnded {
			s.opts.Logger.Warn("could not keep a session's sandboxes alive", "job", s.job, "error", err)
		}
	}
}

func (s *session) moveTTLs(ctx context.Context) error {
	boxes, failures := s.sandboxes(ctx)
	for _, box := range boxes {
		_, err := s.svc.SetTTL(ctx, box.ID, api.TTLRequest{TTLSeconds: s.ttl().Seconds()})
		if code := api.CodeOf(err); code != api.CodeSandboxNotFound && code != api.CodeSandboxLost {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// close destroys what the session has made. No call may be under way.
func (s *session) close() {
	s.end()
	s.renewer.Wait()
	if !s.opened {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.life), cleanUpTimeout)
	defer cancel()
	if _, err := s.svc.DeleteJob(ctx, s.job); err != nil {
		s.opts.Logger.Warn("a session's sandboxes are left until their lease lapses", "job", s.job, "error", err)
	}
}

func (s *session) sandboxes(ctx context.Context) ([]api.Sandbox, error) {
	list, err := s.svc.List(ctx, api.ListRequest{Job: s.job, Limit: api.MaxPageSize})
	if err != nil {
		return nil, err
	}
	return list.Sandboxes, nil
}

func (s *session) snapshots(ctx context.Context) ([]api.Snapshot, error) {
	list, err := s.svc.ListSnapshots(ctx, api.SnapshotListRequest{Job: s.job, Limit: api.MaxPageSize})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Snapshots, s.disowns), nil
}

// checkSandbox fails alike for another's sandbox and for none.
func (s *session) checkSandbox(ctx context.Context, id string) error {
	box, err := s.svc.Get(ctx, id)
	if id == "" || api.CodeOf(err) == api.CodeSandboxNotFound || err == nil && box.Job != s.job {
		return api.Errorf(api.CodeSandboxNotFound, "this session has no sandbox %.64q", id)
	}
	return err
}

func (s *session) checkSnapshot(ctx context.Context, id string) error {
	snapshot, err := s.svc.GetSnapshot(ctx, id)
	if api.CodeOf(err) == api.CodeSnapshotNotFound || err == nil && s.disowns(*snapshot) {
		return api.Errorf(api.CodeSnapshotNotFound, "this session has no snapshot %.64q", id)
	}
	return err
}

// disowns counts a snapshot that the operator has named as taken over.
func (s *session) disowns(snapshot api.Snapshot) bool {
	return snapshot.Job != s.job || snapshot.Name != ""
}

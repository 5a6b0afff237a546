package node

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// An owner is a job's name, a colon and a random part.
func newOwner(job string) string { return job + ":" + randomName(16) }

func jobOf(owner string) string { return owner[:max(0, strings.LastIndexByte(owner, ':'))] }

// ownerOf returns the owner of that job that the request acts as, or "".
func ownerOf(ctx context.Context, job string) string {
	for owner := range strings.SplitSeq(api.Owner(ctx), ",") {
		if owner = strings.TrimSpace(owner); job != "" && jobOf(owner) == job {
			return owner
		}
	}
	return ""
}

// fence refuses a request that concerns a job and comes from a former owner of it.
func (n *Node) fence(ctx context.Context, job string) error {
	if api.Owner(ctx) == "" {
		return nil
	}
	return n.jobNamed(job).fence(ctx)
}

func (r jobRecord) fence(ctx context.Context) error {
	if owner := ownerOf(ctx, r.Name); owner != "" && owner != r.Owner {
		return api.Errorf(api.CodeJobFenced, "job %q has been opened by another process, which owns it now", r.Name)
	}
	return nil
}

// jobNamed returns the zero record for a job that was never opened.
func (n *Node) jobNamed(name string) jobRecord {
	n.jobs.mu.Lock()
	defer n.jobs.mu.Unlock()
	return n.jobs.byName[name].record()
}

// eachOfJob calls work for a few of a job's sandboxes at a time.
func (n *Node) eachOfJob(name string, atOnce int, work func(*sandbox)) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, s := range n.all() {
		if s.matches(api.Selector{Job: name}) {
			group.Go(func() error {
				work(s)
				return nil
			})
		}
	}
	_ = group.Wait() // none fails
}

// followJob parks a job's sandboxes or unparks them. Each looks at the job anew in its turn, so calls may overlap.
func (n *Node) followJob(name string) {
	pass := func(atOnce int, step func(context.Context, *sandbox, jobRecord) error) {
		n.eachOfJob(name, atOnce, func(s *sandbox) {
			err := n.alter(s.alive, s, func(ctx context.Context) error { return step(ctx, s, n.jobNamed(name)) })
			if s.alive.Err() == nil {
				_ = n.logFailure(s, err) // it runs on, or resumes when it is used
			}
		})
	}
	pass(4*native.HostCPUs(), func(ctx context.Context, s *sandbox, j jobRecord) error {
		if j.ParkedUntil.IsZero() {
			return n.unpark(ctx, s)
		}
		return n.park(ctx, s, j.ParkedUntil)
	})
	if j := n.jobNamed(name); j.OnLapse != api.ActionHibernate || j.ParkedUntil.IsZero() {
		return
	}
	// Only now, as dumps are slow and all should stop at once.
	pass(native.HostCPUs(), func(ctx context.Context, s *sandbox, j jobRecord) error {
		if j.ParkedUntil.IsZero() || !s.record.Load().Sandbox.Parked {
			return nil
		}
		return n.rest(ctx, s, api.ActionHibernate, reasonLeaseLapsed)
	})
}

// park stops a sandbox and its TTL. The caller holds s.change.
func (n *Node) park(ctx context.Context, s *sandbox, until time.Time) error {
	if s.state() == api.StateLost {
		return nil
	}
	if err := n.pause(ctx, s, reasonLeaseLapsed); err != nil {
		return err
	}
	return n.moveEnd(s, func(r *record) {
		r.unpark()
		r.Sandbox.Parked, r.TTLLeft, r.Sandbox.ExpiresAt = true, time.Until(r.Sandbox.ExpiresAt), until.UTC()
	})
}

// unpark thaws what the lapse froze. What is hibernated stays so until it is used. The caller holds s.change.
func (n *Node) unpark(ctx context.Context, s *sandbox) error {
	r := s.record.Load()
	if r.Sandbox.Parked {
		if err := n.moveEnd(s, (*record).unpark); err != nil {
			return err
		}
	}
	if r.Sandbox.State == api.StatePaused && r.PausedBy == reasonLeaseLapsed {
		return n.resume(ctx, s, resumedByJob)
	}
	return nil
}

// PauseJob pauses each of a job's sandboxes.
func (n *Node) PauseJob(ctx context.Context, name string, req api.PauseRequest) (*api.JobChange, error) {
	return repeatable(ctx, n, "pause job "+name, req, func(call) (*api.JobChange, error) {
		if err := n.checkCanDump(req.Hibernate); err != nil {
			return nil, err
		}
		return n.changeJob(ctx, name, func(id string) (*api.Sandbox, error) { return n.pauseByID(ctx, id, req) })
	})
}

// ResumeJob resumes each of a job's sandboxes.
func (n *Node) ResumeJob(ctx context.Context, name string) (*api.JobChange, error) {
	return repeatable(ctx, n, "resume job", name, func(call) (*api.JobChange, error) {
		return n.changeJob(ctx, name, func(id string) (*api.Sandbox, error) { return n.resumeByID(ctx, id) })
	})
}

func (n *Node) changeJob(ctx context.Context, name string, change func(id string) (*api.Sandbox, error)) (*api.JobChange, error) {
	if _, err := n.GetJob(ctx, name); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	result := new(api.JobChange)
	n.eachOfJob(name, 2*native.HostCPUs(), func(s *sandbox) {
		_, err := change(s.id)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			result.Count++
		} else if s.ending.Load() == nil {
			result.Failures = append(result.Failures, api.SandboxFailure{SandboxID: s.id, Error: service.AsError(err)})
		}
	})
	if n.closing.Err() != nil {
		return nil, errClosed
	}
	if err := firstError(n.fence(ctx, name), ctx.Err()); err != nil {
		return nil, err
	}
	slices.SortFunc(result.Failures, func(a, b api.SandboxFailure) int { return strings.Compare(a.SandboxID, b.SandboxID) })
	return result, nil
}

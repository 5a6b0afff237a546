package node

import (
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/admission"
)

// Reset gives a sandbox a new generation, from a snapshot or from its start.
func (n *Node) Reset(ctx context.Context, id string, req api.ResetRequest) (*api.Sandbox, error) {
	if err := checkOptionalName("snapshot", req.Snapshot); err != nil {
		return nil, err
	}
	return repeatableIn(ctx, n, id, "reset "+id, req, func(call) (view *api.Sandbox, err error) {
		ctx, op := n.begin(ctx, "reset", n.lookup(id))
		defer op.end(&err)
		var unready *sandbox
		view, err = n.alterByID(ctx, id, func(ctx context.Context, s *sandbox) error {
			continued, err := n.reset(ctx, s, req)
			if !continued && s.record.Load().Sandbox.Task != "" {
				unready = s
			}
			return err
		})
		if err == nil && unready != nil {
			err = n.ready(ctx, unready)
		}
		if err != nil {
			return nil, err
		}
		return view, nil
	})
}

// reset reports whether processes continue. It needs the caller to hold s.change.
func (n *Node) reset(ctx context.Context, s *sandbox, req api.ResetRequest) (continued bool, err error) {
	r := s.record.Load()
	p := &plan{base: s.origin, memory: r.StartedWithMemory}
	if p.settings, err = n.store.unpackSettings(r.Settings); err != nil {
		return false, err
	}
	if req.Snapshot != "" {
		if p.base, err = n.findOfImage(req.Snapshot, r.Sandbox.ImageID); err != nil {
			return false, err
		}
		defer p.base.Release()
		req.Snapshot, p.memory = p.base.ID(), p.base.Record().Memory
	}
	if p.memory = p.memory && !req.FilesOnly; p.base != nil {
		source, err := n.store.unpackSettings(p.base.Record().Settings)
		if err := firstError(err, n.checkCanSave(s.runtime(), p.memory), p.matchSource(source), checkSameParts(p.base, r.Parts, p.memory)); err != nil {
			return false, err
		}
	}
	if len(r.Sandbox.SecretNames) > 0 && s.secrets.Load() == nil {
		if err := n.resume(ctx, s, resumedByUse); err != nil {
			return false, err
		}
		if s.secrets.Load() == nil {
			return false, api.Errorf(api.CodeSandboxLost, "sandbox %s was lost, and its secrets with it: create a new one", s.id)
		}
	}
	p.Request.Secrets = s.secrets.Load().all()
	return p.memory, n.regenerate(ctx, s, p, api.Event{Type: api.EventReset, Reset: &req})
}

// regenerate puts a running generation in the place of the sandbox's present one, which a failure
// leaves as it is. The caller holds s.change.
func (n *Node) regenerate(ctx context.Context, s *sandbox, p *plan, event api.Event) error {
	s.changing.Store(true)
	old, r := s.current.Load(), *s.record.Load()
	r.run()
	var h holdings
	secrets, err := n.rebuild(ctx, p, &h, &r, old.ticket == nil || old.released)
	if err == nil {
		err = n.save(s, r)
	}
	if err != nil {
		return errors.Join(err, n.release(h))
	}
	if h.ticket == nil {
		h.ticket, old.ticket = old.ticket, nil
	}
	s.secrets.Store(secrets)
	s.record.Store(&r)
	g := n.install(s, h)
	n.busy.Go(n.retire(old, api.Errorf(api.CodeSandboxReset, "sandbox %s was reset meanwhile", s.id)))
	s.asleep.Release()
	s.asleep = nil
	s.touch()
	s.expiry.Reset(time.Until(s.nextEnd()))
	if n.note(s, event); !p.waking {
		n.forgetPending(s)
	}
	if p.memory {
		n.resumeCommands(g)
	}
	return nil
}

// rebuild is build for a sandbox that has a record.
func (n *Node) rebuild(ctx context.Context, p *plan, h *holdings, r *record, admit bool) (_ *secrets, err error) {
	p.Request.Class = r.Sandbox.Class
	volumes, err := n.volumeRoots.Open(p.Request.Volumes)
	if err != nil {
		return nil, err
	}
	defer volumes.Close()
	if h.lease, err = n.holdRoot(r.Sandbox.Image, r.Sandbox.ImageID, r.Layers, r.Parts); err != nil {
		return nil, err
	}
	if !p.waking { // which only continues a sandbox
		if err := n.prepareStart(ctx, h.lease, p.base); err != nil {
			return nil, err
		}
	}
	defer func(began time.Time) { err = h.lease.Explain(err, began) }(time.Now())
	ctx, finish := withDeadline(ctx, p.startLimit(n.cfg.CreateDeadline))
	defer finish(&err)
	if admit {
		if h.ticket, err = n.creates.Admit(ctx, r.admission()); err != nil {
			return nil, err
		}
		defer h.ticket.Started()
	}
	if err := n.makeBox(ctx, p, h, volumes); err != nil {
		return nil, err
	}
	secrets, err := startGuest(ctx, p, h.box.Guest(), r.end())
	r.Box, r.Base, r.Sandbox.SecretNames = stateOf(h.box), p.baseID(), secrets.names()
	r.Sandbox.Generation++
	r.Sandbox.Encrypted, r.Sandbox.Waivers, r.Sandbox.Monitored = n.key != nil, n.waiversOf(r.Sandbox.Runtime), h.guard.watch != nil
	return secrets, err
}

func (r *record) admission() admission.Request {
	return admission.Request{
		Job: r.Sandbox.Job, Priority: r.Priority, MemoryBytes: r.Sandbox.MemoryMB << 20, BestEffort: r.Sandbox.Class == api.ClassBestEffort,
	}
}

package node

import (
	"context"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// SetTTL moves a sandbox's end to that long from now.
func (n *Node) SetTTL(ctx context.Context, id string, req api.TTLRequest) (*api.Sandbox, error) {
	if req.TTLSeconds == 0 {
		return nil, invalid("ttl_seconds is required")
	}
	if err := checkSeconds("ttl_seconds", req.TTLSeconds); err != nil {
		return nil, err
	}
	return repeatableIn(ctx, n, id, "ttl "+id, req, func(call) (*api.Sandbox, error) {
		return n.alterByID(ctx, id, func(_ context.Context, s *sandbox) error {
			if err := s.checkNotLost(); err != nil {
				return err
			}
			return n.moveEnd(s, func(r *record) {
				if ttl := seconds(req.TTLSeconds); r.TTLOnResume > 0 {
					r.TTLOnResume = ttl
				} else {
					r.setTTL(ttl)
				}
			})
		})
	})
}

// moveEnd is update for a change of ExpiresAt, on which the guest and the record must agree. The caller holds s.change.
func (n *Node) moveEnd(s *sandbox, change func(*record)) error {
	g := s.current.Load()
	if err := n.update(s, change); err != nil || g.guest == nil || g.released || g.guestFrozen() {
		return err
	}
	return n.ask(g, &wire.SetDeadline{Deadline: s.record.Load().end().UnixNano()}, nil)
}

// keptFor is how long a sandbox stays with its TTL stopped.
const keptFor = api.MaxTTLSeconds * time.Second

func (r *record) ttl() time.Duration {
	if r.Sandbox.Parked {
		return r.TTLLeft
	}
	return time.Until(r.Sandbox.ExpiresAt)
}

func (r *record) setTTL(ttl time.Duration) {
	if r.Sandbox.Parked {
		r.TTLLeft = ttl
	} else {
		r.Sandbox.ExpiresAt = time.Now().UTC().Add(ttl)
	}
}

// end returns when the sandbox is destroyed, unless something is done about it.
func (r *record) end() time.Time {
	if r.Sandbox.OnTTL != "" && r.TTLOnResume == 0 && !r.Sandbox.Parked && r.Sandbox.State != api.StateLost {
		return r.Sandbox.ExpiresAt.Add(keptFor)
	}
	return r.Sandbox.ExpiresAt
}

// stopTTL keeps a sandbox that is not running, which gets that TTL when it is resumed. The caller holds s.change.
func (n *Node) stopTTL(s *sandbox, onResume time.Duration) error {
	if s.record.Load().TTLOnResume > 0 {
		return nil
	}
	return n.moveEnd(s, func(r *record) {
		r.TTLOnResume = max(onResume, time.Second)
		r.setTTL(keptFor)
	})
}

// restAtTTL does what OnTTL says. The caller holds s.change.
func (n *Node) restAtTTL(s *sandbox) error {
	r := s.record.Load()
	if err := n.rest(s.alive, s, r.Sandbox.OnTTL, reasonTTL); err != nil {
		return err
	}
	return n.stopTTL(s, r.Lifetime)
}

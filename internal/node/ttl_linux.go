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
	return repeatable(ctx, n, "ttl "+id, req, func(call) (*api.Sandbox, error) {
		return n.alterByID(ctx, id, func(_ context.Context, s *sandbox) error {
			if err := s.checkNotLost(); err != nil {
				return err
			}
			return n.moveEnd(s, func(r *record) {
				if ttl := seconds(req.TTLSeconds); r.Sandbox.Parked {
					r.TTLLeft = ttl
				} else {
					r.Sandbox.ExpiresAt = time.Now().UTC().Add(ttl)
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
	return n.ask(g, &wire.SetDeadline{Deadline: s.record.Load().Sandbox.ExpiresAt.UnixNano()}, nil)
}

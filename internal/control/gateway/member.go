package gateway

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// member is a node that has answered at some time. While it is down, its calls fail at once.
type member struct {
	*link.Peer
	id     string
	claims *link.Batcher[link.Claim, link.Verdict]
	quotas *link.Batcher[link.Reservation, *api.Error]
	hurry  chan struct{} // has it polled now

	exchanges exchanges

	latest    atomic.Pointer[link.Status]
	askedAt   atomic.Pointer[time.Time] // for latest, or for an earlier one
	startedBy atomic.Pointer[time.Time] // when its Uptime was zero, at the latest
	downSince atomic.Pointer[time.Time] // nil while it is up
}

// status returns the last that it gave, which the caller must not change.
func (m *member) status() *link.Status { return m.latest.Load() }

func (m *member) isUp() bool { return m.downSince.Load() == nil }

// isLost reports whether a node has been down for so long that its sandboxes are given up.
func (g *Gateway) isLost(m *member) bool {
	since := m.downSince.Load()
	return since != nil && time.Since(*since) >= g.cfg.LostAfter
}

// view is the members at one moment. Nothing in it changes, but for the members' own state.
type view struct {
	up   []*member // in order of ID
	byID map[string]*member
	// unsteady has the IDs of the nodes whose coming or going may have displaced claims.
	unsteady []string
	// fenced has the IDs, in order, of the nodes that may have stale copies of sandboxes.
	fenced []string
	// silentSince is when the gateway last began to wait for an address that has never answered. It is zero if all have.
	silentSince time.Time
	changed     chan struct{} // closed when the next view is there
}

// up returns the nodes that answer, in order of ID. The caller must not change the list.
func (g *Gateway) up() []*member { return g.view.Load().up }

// member returns the node with that ID, up or not, or nil.
func (g *Gateway) member(nodeID string) *member { return g.view.Load().byID[nodeID] }

var errNoNodes = api.Errorf(api.CodeUnavailable, "none of the gateway's nodes answers")

// nodeFor returns the node that rendezvous hashing gives a key, of those that are up.
func (g *Gateway) nodeFor(key string) (*member, error) { return g.view.Load().nodeFor(key) }

func (v *view) nodeFor(key string) (best *member, _ error) {
	var highest uint64
	for _, m := range v.up {
		if rank := link.Rank(key, m.id); best == nil || rank > highest {
			best, highest = m, rank
		}
	}
	if best == nil {
		return nil, errNoNodes
	}
	return best, nil
}

// displaced reports whether the key may of late have belonged to another than this run of its arbiter.
func (v *view) displaced(key string, arbiter *member) bool {
	rank := link.Rank(key, arbiter.id)
	return slices.ContainsFunc(v.unsteady, func(id string) bool { return link.Rank(key, id) >= rank })
}

// Reaches reports whether the node with that ID is up.
func (g *Gateway) Reaches(nodeID string) bool {
	return g.closing.Err() == nil && slices.ContainsFunc(g.up(), func(m *member) bool { return m.id == nodeID })
}

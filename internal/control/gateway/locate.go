package gateway

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

const (
	nodeIDLength, sandboxIDLength = 6, 22
	snapshotIDPrefix              = "snap-"

	// followLimit bounds the wait for two nodes to agree which has a sandbox.
	followLimit = 5 * time.Second
	followPause = 20 * time.Millisecond
)

// homeOf returns the ID of the node that made a sandbox or a snapshot, or "" for what is no such ID.
func homeOf(id string) string {
	if id = strings.TrimPrefix(id, snapshotIDPrefix); len(id) != sandboxIDLength {
		return ""
	}
	return id[:nodeIDLength]
}

// onSandbox makes a call at the node that has a sandbox. Every call that names one goes through it.
// It repeats the call only where a node says that the sandbox has moved, and has therefore done nothing.
func onSandbox[T any](ctx context.Context, g *Gateway, id string, call func(*member) (T, error)) (result T, err error) {
	nodeID, _ := g.moves.lastSeen.Get(id)
	m := g.member(cmp.Or(nodeID, homeOf(id)))
	var since time.Time
	if m == nil || !m.isUp() {
		m, err = g.seek(ctx, id, nil)
	}
	for ; err == nil; m, err = g.seek(ctx, id, m) {
		if err := g.deliverFences(ctx, m); err != nil {
			return result, err
		}
		if result, err = call(m); api.CodeOf(err) != api.CodeSandboxMoved {
			return result, g.explain(ctx, m, id, err)
		}
		if since.IsZero() {
			since = time.Now()
		} else if !pause(ctx, followPause) || time.Since(since) > followLimit {
			return result, errMoving(id)
		}
	}
	return result, err
}

func errMoving(id string) error {
	return api.Errorf(api.CodeUnavailable, "sandbox %.64q is on its way to another node", id)
}

// onUpload is onSandbox for a call that cannot be repeated, as it reads its caller's data. So it makes sure of the node first.
func (g *Gateway) onUpload(ctx context.Context, id string, send func(*member) error) error {
	return errorOf(onSandbox(ctx, g, id, noValue(func(m *member) error {
		found, err := link.LocateRoute.Call(ctx, m.Peer, link.Locate{SandboxID: id, Use: true})
		if err != nil {
			return err
		} else if !found.Here && found.Node != "" && found.Node != m.id {
			return api.Errorf(api.CodeSandboxMoved, "sandbox %s has moved", id)
		}
		if err = send(m); api.CodeOf(err) == api.CodeSandboxMoved {
			return errMoving(id)
		}
		return err
	})))
}

// explain blames the platform for a call that has failed through the loss of a node or its host.
func (g *Gateway) explain(ctx context.Context, m *member, id string, err error) error {
	switch {
	case err == nil:
	case !link.Answered(err) && !m.isUp():
		return g.errUnreachable(id, m.downSince.Load())
	case api.CodeOf(err) == api.CodeSandboxNotFound:
		if found, failure := link.LocateRoute.Call(ctx, m.Peer, link.Locate{SandboxID: id}); failure == nil && found.Interrupted {
			return errInterrupted(id)
		}
	}
	return err
}

func errInterrupted(id string) error {
	return api.Errorf(api.CodeSandboxLost, "sandbox %.64q is lost: its node crashed or was rebooted", id)
}

// seek returns the node that has a sandbox, or else one that knows how to say that there is none. Former, unless nil, has sent the caller on.
func (g *Gateway) seek(ctx context.Context, id string, former *member) (*member, error) {
	if homeOf(id) == "" {
		return g.nodeFor(id)
	}
	m := g.followFrom(ctx, id, former)
	if m == nil {
		found, err := g.askAll(ctx, id)
		if err != nil {
			return nil, err
		}
		m = found.node
	}
	if m.id == homeOf(id) {
		g.moves.lastSeen.Remove(id)
	} else {
		g.moves.lastSeen.Add(id, m.id)
	}
	return m, nil
}

// followFrom returns nil unless the forwarding leads to a node that serves the sandbox.
func (g *Gateway) followFrom(ctx context.Context, id string, m *member) *member {
	for term := int64(0); m != nil && m.isUp(); {
		found, err := link.LocateRoute.Call(ctx, m.Peer, link.Locate{SandboxID: id})
		if err == nil && found.Here {
			return m
		} else if err != nil || found.Term <= term {
			break
		}
		m, term = g.member(found.Node), found.Term
	}
	return nil
}

// sighting is the latest that any node knows of a sandbox. Its Node is the home, if that is nothing.
type sighting struct {
	link.Location
	// node is where a call should go.
	node *member
	// stranger says that nobody has heard of the sandbox, nor of its home.
	stranger bool
}

// askAll also returns the sighting with the error of a sandbox that is out of reach.
func (g *Gateway) askAll(ctx context.Context, id string) (found sighting, _ error) {
	answers, err := gather(ctx, g, func(m *member) (*link.Location, error) {
		return link.LocateRoute.Call(ctx, m.Peer, link.Locate{SandboxID: id})
	})
	if err != nil && !errors.Is(err, errNoNodes) {
		return found, err
	}
	found.SandboxID, found.Node = id, homeOf(id)
	for _, a := range answers {
		if l := a.value; l.Term > found.Term || l.Term == found.Term && l.Here {
			found.Location, found.node = *l, a.from
		}
	}
	v, leaving := g.view.Load(), slices.IndexFunc(answers, func(a answer[*link.Location]) bool { return a.value.Leaving })
	switch m := v.byID[found.Node]; {
	case found.Here, found.Node == "":
		return found, nil
	case m != nil && !m.isUp():
		return found, g.errUnreachable(id, m.downSince.Load())
	case m != nil && leaving >= 0: // which sends every call on until it has heard, where the other might say that there is no such sandbox
		found.node = answers[leaving].from
		return found, nil
	case m != nil:
		// A node that was rebooted in the middle of an offer forwards to one that may never have had it.
		if found.node = m; slices.ContainsFunc(answers, func(a answer[*link.Location]) bool {
			return a.value.Interrupted && a.value.Term == found.Term && a.from != m
		}) {
			return found, errInterrupted(id)
		}
		return found, nil
	case !v.silentSince.IsZero():
		return found, g.errUnreachable(id, &v.silentSince)
	case found.Term > 0:
		return found, api.Errorf(api.CodeSandboxLost, "sandbox %.64q is lost: its node %s has left the cluster", id, found.Node)
	}
	found.stranger = true
	found.node, err = v.nodeFor(id)
	return found, err
}

// errUnreachable is for a sandbox whose node has been down since then, or was a moment ago if that is nil.
func (g *Gateway) errUnreachable(id string, since *time.Time) error {
	if since != nil && time.Since(*since) >= g.cfg.LostAfter {
		return api.Errorf(api.CodeSandboxLost, "sandbox %.64q is lost: its node has not answered for %v", id, time.Since(*since).Round(time.Second))
	}
	return api.Errorf(api.CodeUnavailable, "the node of sandbox %.64q does not answer", id)
}

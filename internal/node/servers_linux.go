package node

import (
	"context"
	"slices"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

// servers are the agent's processes, as one run of a verifier reaches them. The zero value is none.
type servers struct {
	how  api.Servers
	box  *native.Box
	host *generation
	n    *Node

	restore func() // undoes what was done to reach them
	relays  sync.WaitGroup
	mirrors []*native.Mirror
	cut     context.CancelFunc
}

// reachServers gives them the verifier's network, as that is theirs too.
func (g *grading) reachServers(ctx context.Context) (*servers, error) {
	n, v := g.n, &servers{n: g.n}
	if g.agent.runtime() == api.RuntimeGVisor && g.task.Spec.Separate == nil {
		v.how = api.ServersUnreachable
	}
	if !g.hasProcesses {
		return v, nil
	}
	network := networkOf(&api.Network{Allow: g.task.Spec.Verifier.Allow})
	if g.saved.Record().Memory {
		req := api.CreateRequest{Snapshot: g.saved.ID(), Network: network, TTLSeconds: min(g.task.Spec.Verifier.TimeoutSeconds+api.DefaultTTLSeconds, api.MaxTTLSeconds)}
		if twin, err := n.create(ctx, "", req, source{snapshot: g.saved}, record{Probe: true, Transient: true}); err == nil { // else the live ones serve
			v.how, v.host, v.restore = api.ServersCopied, twin.current.Load(), func() { n.discard(twin) }
			v.box = v.host.box.(*native.Box)
			return v, nil
		}
	}
	// Two verifiers would take each other's ports, and the first to end would take the other's allow-list.
	select {
	case g.agent.visitor <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	v.restore = func() { <-g.agent.visitor }
	host, err := n.reach(ctx, g.agent.id)
	if err != nil {
		v.restore()
		return nil, err
	}
	v.how, v.host, v.box = api.ServersLive, host, host.box.(*native.Box)
	if own := g.agent.view().Network; own == nil && network == nil || own != nil && slices.Equal(own.Allow, g.task.Spec.Verifier.Allow) {
		return v, nil
	}
	// The record keeps the agent's policy, so that a crash brings it back.
	use := func(ctx context.Context, policy func() *api.Network) error {
		return n.alter(ctx, g.agent, func(context.Context) error {
			if g.agent.current.Load() != host || host.released {
				return nil
			}
			if err := n.connect(host.holdings, policy()); err != nil {
				return err
			}
			return n.update(g.agent, func(r *record) { r.Box.Network = host.box.HasNetwork() })
		})
	}
	v.restore = func() {
		_ = use(context.Background(), func() *api.Network { return g.agent.view().Network }) // with a gateway there, only the record can fail
		<-g.agent.visitor
	}
	if err := use(ctx, func() *api.Network { return network }); err != nil {
		v.restore()
		return nil, err
	}
	return v, nil
}

// mirror lets a verifier reach the servers that listen on files.
func (v *servers) mirror(ctx context.Context, verifier *sandbox, sockets []string) (err error) {
	if v.box == nil {
		return nil
	}
	v.mirrors, err = verifier.current.Load().box.(*native.Box).MirrorSockets(v.box, sockets)
	ctx, v.cut = context.WithCancel(ctx)
	slots := make(chan struct{}, api.MaxOperations)
	for _, mirror := range v.mirrors {
		v.relays.Go(func() {
			for {
				slots <- struct{}{}
				client, err := mirror.AcceptUnix()
				if err != nil {
					<-slots
					return
				}
				v.relays.Go(func() {
					defer func() { <-slots }()
					defer client.Close()
					if server, err := mirror.Dial(client); err == nil {
						relay.Join(ctx, client, server)
					}
				})
			}
		})
	}
	return err
}

// unmirror comes before the verifier is destroyed, whose disk the mirrors hold.
func (v *servers) unmirror() {
	for _, mirror := range v.mirrors {
		mirror.Close()
	}
	runIfAny(v.cut)
	v.relays.Wait()
}

// close takes the run's error. If the servers went away meanwhile, it returns why, as no reward can then stand.
func (v *servers) close(err error) error {
	if v.host != nil && v.host.guest.Err() != nil {
		err = v.n.explain(v.host, v.host.guest.Err())
	}
	runIfAny(v.restore)
	return err
}

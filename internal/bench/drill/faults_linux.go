package drill

import (
	"context"
	"errors"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
)

type remedy func(context.Context) error

type fault struct {
	name  string
	cause func(context.Context) (remedy, error)
}

func (d *drill) faults() []fault {
	return []fault{
		{"kill a node", d.killNode},
		{"kill a gateway", d.killGateway},
		{"partition a node", d.partitionNode},
		{"stop the registry", func(context.Context) (remedy, error) { return d.cluster.StartRegistry, d.cluster.StopRegistry() }},
		{"stop the API server", d.stopAPIServer},
	}
}

// busiest waits for a node with sandboxes, so that a fault has something to hit.
func (d *drill) busiest(ctx context.Context) (found *tempcluster.Pod, _ error) {
	err := tempcluster.Await(ctx, "a node has sandboxes", func(ctx context.Context) error {
		most := 0
		for _, node := range d.cluster.Nodes {
			if info, err := node.Info(ctx); err != nil {
				return err
			} else if info.Sandboxes > most {
				found, most = node, info.Sandboxes
			}
		}
		if most == 0 {
			return errors.New("none has")
		}
		return nil
	})
	return found, err
}

func (d *drill) killNode(ctx context.Context) (remedy, error) {
	node, err := d.busiest(ctx)
	if err != nil {
		return nil, err
	}
	node.Kill()
	return func(ctx context.Context) error { return node.Start(ctx) }, nil
}

func (d *drill) partitionNode(ctx context.Context) (remedy, error) {
	node, err := d.busiest(ctx)
	if err != nil {
		return nil, err
	}
	return node.Rejoin, node.Partition(ctx)
}

func (d *drill) killGateway(ctx context.Context) (remedy, error) {
	leader, err := d.cluster.AwaitLeader(ctx, "")
	if err != nil {
		return nil, err
	}
	leader.Kill()
	d.killedLeader = leader.Run
	return func(ctx context.Context) error { return d.startGateway(ctx, leader.Pod) }, nil
}

// stopAPIServer also checks that a change of keys fails as an outage, and that each gateway takes one afterwards.
func (d *drill) stopAPIServer(context.Context) (remedy, error) {
	d.cluster.Kubernetes.Kill()
	return func(ctx context.Context) error {
		if _, err := d.cluster.Gateways[0].CreateKey(ctx, api.KeyRequest{}); api.CodeOf(err) != api.CodeUnavailable {
			d.report.fail("with the API server down, making a key should be unavailable, and gave %v", err)
		}
		err := d.cluster.Kubernetes.Start(ctx)
		for _, gateway := range d.cluster.Gateways {
			if err == nil {
				err = tempcluster.Await(ctx, gateway.Name+" can make a key again", func(ctx context.Context) error {
					_, err := gateway.CreateKey(ctx, api.KeyRequest{Name: "after the outage"})
					return err
				})
			}
		}
		return err
	}, nil
}

package tempcluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
)

// Leader is a gateway that holds the leader's Lease.
type Leader struct {
	*Pod
	// Run differs for each of the pod's processes.
	Run string
}

// Leader returns an error if no gateway holds the Lease.
func (c *Cluster) Leader(ctx context.Context) (Leader, error) {
	var lease struct {
		Spec struct{ HolderIdentity string }
	}
	if err := c.Kubernetes.Call(ctx, http.MethodGet, Path("coordination.k8s.io/v1", "leases/sandlot-leader"), nil, &lease); err != nil {
		return Leader{}, err
	}
	holder := lease.Spec.HolderIdentity
	for _, gateway := range c.Gateways {
		if strings.HasPrefix(holder, gateway.Name) {
			return Leader{gateway, holder}, nil
		}
	}
	return Leader{}, fmt.Errorf("the leader's Lease is held by %q", holder)
}

// AwaitLeader waits for one whose Run is not that.
func (c *Cluster) AwaitLeader(ctx context.Context, notRun string) (leader Leader, _ error) {
	err := Await(ctx, "a gateway leads", func(ctx context.Context) (err error) {
		if leader, err = c.Leader(ctx); err == nil && leader.Run == notRun {
			return fmt.Errorf("%s still holds the Lease", notRun)
		}
		return err
	})
	return leader, err
}

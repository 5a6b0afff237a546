package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/kube"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// podOptions are the flags of serve for a node of a Kubernetes cluster.
type podOptions struct {
	advertise, kubeconfig, cgroup string
	cluster                       *kube.Cluster // nil unless it is to be announced
}

func (o *podOptions) addFlags(flags *pflag.FlagSet) {
	flags.Var(nonEmpty{&o.advertise}, "advertise", "tell gateways, by a Kubernetes Lease, that the node is at `HOST[:PORT]`")
	flags.Var(nonEmpty{&o.kubeconfig}, "kubeconfig", "reach Kubernetes by `FILE` (default the pod's service account)")
	flags.StringVar(&o.cgroup, "cgroup", "", "move to the cgroup `PATH` first, so that sandboxes outlive the node's container")
}

// apply comes before the node opens.
func (o *podOptions) apply(cmd *cobra.Command, log *slog.Logger) (err error) {
	switch {
	case o.advertise == "" && o.kubeconfig != "":
		return usageError(cmd, "--kubeconfig needs --advertise, the address at which gateways reach this node")
	case o.advertise == "":
	case os.Getenv("SANDLOT_API_KEY") == "":
		return usageError(cmd, "--advertise needs SANDLOT_API_KEY, the key that the gateways have")
	default:
		if err := o.checkAddress(cmd); err != nil {
			return err
		}
		if o.cluster, err = kube.Open(o.kubeconfig, log); err != nil {
			return err
		}
	}
	if o.cgroup != "" {
		if err := cgroup.Move(o.cgroup); err != nil {
			return fmt.Errorf("move to the cgroup %s: %w", o.cgroup, err)
		}
	}
	return nil
}

func (o *podOptions) checkAddress(cmd *cobra.Command) error {
	if _, err := link.ParseAddress(o.address("1")); err != nil && o.advertise != "" {
		return usageError(cmd, "--advertise takes HOST or HOST:PORT")
	}
	return nil
}

func (o *podOptions) address(defaultPort string) string {
	if _, _, err := net.SplitHostPort(o.advertise); err == nil {
		return o.advertise
	}
	return net.JoinHostPort(o.advertise, defaultPort)
}

// announce does not wait for Kubernetes, so a node starts while that is down.
func (o *podOptions) announce(ctx context.Context, n *node.Node, labels map[string]string, listener net.Listener) (stop func(), _ error) {
	if o.cluster == nil {
		return func() {}, nil
	}
	info, err := n.Info(ctx)
	if err != nil {
		return nil, err
	}
	_, port, err := net.SplitHostPort(listener.Addr().String())
	if err != nil {
		return nil, err
	}
	o.cluster.Announce(info.ID, o.address(port), labels[kube.MachineLabel])
	return o.cluster.Close, nil
}

// gatewayPodOptions are the flags of gateway for a Kubernetes cluster.
type gatewayPodOptions struct{ kubeconfig string }

func (o *gatewayPodOptions) addFlags(flags *pflag.FlagSet) {
	flags.Var(nonEmpty{&o.kubeconfig}, "kubeconfig", "find nodes, projects and keys in Kubernetes, by `FILE` (default the pod's service account)")
}

func (o *gatewayPodOptions) check(cmd *cobra.Command, nodes []string) error {
	if len(nodes) == 0 && o.kubeconfig == "" && !kube.InPod() {
		return usageError(cmd, "say where the nodes are, with --nodes or --kubeconfig")
	}
	return o.checkGiven(cmd, nodes)
}

// checkGiven finds what no further flag could mend.
func (o *gatewayPodOptions) checkGiven(cmd *cobra.Command, nodes []string) error {
	if len(nodes) > 0 && o.kubeconfig != "" {
		return usageError(cmd, "give --nodes or --kubeconfig, not both")
	}
	for i, address := range nodes {
		if _, err := link.ParseAddress(address); err != nil {
			return usageError(cmd, "entry %d of --nodes: %v", i+1, err)
		}
	}
	return nil
}

// join gives a gateway its nodes, pools and turns at leading, and returns its projects and keys.
func (o *gatewayPodOptions) join(ctx context.Context, cluster *kube.Cluster, g *gateway.Gateway, key string) (*access.Directory, error) {
	nodes, err := cluster.FollowNodes(ctx, g.SetNodes)
	if err != nil {
		return nil, err
	}
	g.AddController(func(ctx context.Context) { nodes.Sweep(ctx, g.Reaches) })
	pools, err := nodes.Pools(ctx)
	if err != nil {
		return nil, err
	}
	g.Scale(gateway.ScaleConfig{Store: pools})
	store, err := cluster.Access(ctx)
	if err != nil {
		return nil, err
	}
	// It only tells a reader of the Lease which pod leads.
	host, _ := os.Hostname()
	cluster.Campaign(host+"_"+rand.Text()[:8], g.Lead)
	return access.OpenReplica(store, g, key), nil
}

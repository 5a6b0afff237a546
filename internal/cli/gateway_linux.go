package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/cli/local"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/kube"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// gatewayGCPercent is high because a gateway keeps little and allocates much.
const gatewayGCPercent = 400

// gatewayOptions are the flags of gateway.
type gatewayOptions struct {
	entrance                                   door
	logs                                       logOptions
	nodes                                      []string
	kube                                       gatewayPodOptions
	downAfter, lostAfter, moveAfter, queueWait seconds
	nodeMetrics                                bool
}

func (a *app) gatewayCommand() *cobra.Command {
	o := gatewayOptions{
		downAfter: seconds(gateway.DefaultDownAfter.Seconds()), lostAfter: seconds(gateway.DefaultLostAfter.Seconds()),
		queueWait: seconds(gateway.DefaultQueueWait.Seconds()), moveAfter: seconds(gateway.DefaultMoveAfter.Seconds()),
	}
	cmd := &cobra.Command{
		Use:   "gateway [flags]",
		Short: "Serve the API of a cluster of nodes",
		Long: `Serve the API of a cluster of nodes.

The gateway and its nodes need the same SANDLOT_API_KEY. It stores nothing and
needs no root, and any number may serve the same nodes.`,
		Example: "  sandlot gateway --listen 0.0.0.0:7070 --nodes http://a:7070,http://b:7070",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.kube.check(cmd, o.nodes); err != nil {
				return err
			}
			log, err := o.logs.logger(cmd, a.json)
			if err != nil {
				return err
			}
			return a.serveGateway(cmd.Context(), &o, log)
		},
	}
	flags := cmd.Flags()
	o.entrance.addFlags(flags)
	o.logs.addFlags(flags)
	o.kube.addFlags(flags)
	flags.StringSliceVar(&o.nodes, "nodes", nil, "front the nodes at these `URLS`")
	flags.Var(&o.downAfter, "down-after", "stop using a node that has been silent this long")
	flags.Var(&o.lostAfter, "lost-after", "report its sandboxes as lost after this much longer")
	flags.Var(&o.moveAfter, "move-after", "a running sandbox that has been idle this long may be moved")
	flags.Var(&o.queueWait, "queue-wait", "refuse a create that has queued this long")
	flags.BoolVar(&o.nodeMetrics, "node-metrics", true, "serve the nodes' metrics beside the gateway's own")
	return cmd
}

func (a *app) serveGateway(ctx context.Context, o *gatewayOptions, log *slog.Logger) error {
	if err := o.entrance.readKey(); err != nil {
		return err
	}
	key := strings.TrimSpace(os.Getenv("SANDLOT_API_KEY"))
	if key == "" {
		return api.Errorf(api.CodeInvalidRequest, "set SANDLOT_API_KEY to the key that the nodes have, or give --api-key-file")
	}
	opts, err := o.entrance.options()
	if err != nil {
		return err
	}
	listener, err := o.entrance.listen(log)
	if err != nil {
		return err
	}
	defer listener.Close()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gatewayGCPercent)
	}
	export := &o.entrance.telemetry
	if err := export.open("sandlot-gateway", log); err != nil {
		return err
	}
	defer export.close()
	identity := link.NewIdentity(key)
	g := gateway.New(gateway.Config{
		Identity: identity, Logger: log, ExportLog: export.exportLog, OwnMetricsOnly: !o.nodeMetrics,
		DownAfter: o.downAfter.duration(), LostAfter: o.lostAfter.duration(), QueueWait: o.queueWait.duration(), MoveAfter: o.moveAfter.duration(),
	})
	defer g.Close()
	export.start(g.ID())
	log = g.Logger()
	if opts.Logger = log; len(o.nodes) > 0 {
		if err := g.SetNodes(o.nodes); err != nil {
			return err
		}
		g.Scale(gateway.ScaleConfig{})
		g.Campaign()
		opts.Access = access.OpenReplica(g.AccessStore(), g, key)
	} else {
		cluster, err := kube.Open(o.kube.kubeconfig, log)
		if err != nil {
			return err
		}
		defer cluster.Close()
		if opts.Access, err = o.kube.join(ctx, cluster, g, key); err != nil {
			return err
		}
	}

	servers := local.NewServers(ctx, log)
	defer servers.Stop(stopGrace, "the gateway is stopping")
	frontEnds := o.entrance.frontEnds(g, opts, g, node.DefaultGuestPath(), os.TempDir())
	public, linked := identity.Split(listener)
	servers.Serve(linked, export.tracer.Continue(g.ServeReplicas(listener.Addr(), opts.Sources, frontEnds)))
	servers.Serve(o.entrance.secure(public), export.tracer.Serve(frontEnds))
	url := o.entrance.url(listener)
	if err := a.report(map[string]string{"url": url}, []string{"listening on " + url}); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	if err := notifyReady(); err != nil {
		log.Warn(err.Error())
	}
	<-ctx.Done()
	log.Info("stopping; sandboxes keep running")
	return nil
}

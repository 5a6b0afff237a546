package cli

import (
	"log/slog"
	"maps"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/node"
)

const defaultHealthInterval = 5 * time.Minute

// addNodeFlags adds the settings that a node's Config holds as they are given.
func addNodeFlags(flags *pflag.FlagSet, cfg *node.Config) {
	flags.StringVar(&cfg.DataDir, "data", "", "keep state in `DIR` (default $SANDLOT_DATA, or /var/lib/sandlot for root and ~/.local/state/sandlot for others)")
	flags.StringVar(&cfg.GuestPath, "guest", "", "`PATH` of sandlot-guest (default beside sandlot)")
	flags.StringVar(&cfg.CRIUPath, "criu", cfg.CRIUPath, "`PATH` of CRIU, for memory snapshots and hibernation (default criu on PATH)")
	flags.StringSliceVar(&cfg.Runtimes, "runtimes", cfg.Runtimes, "offer these `NAMES` of native, gvisor and docker; the first is the default (default native,gvisor)")
	flags.StringVar(&cfg.RunscPath, "runsc", cfg.RunscPath, "`PATH` of gVisor's program (default runsc on PATH)")
	flags.Var(nonEmpty{&cfg.KeyFile}, "encryption-key-file", "encrypt sandboxes at rest, under the key in `FILE`")
	flags.StringVar(&cfg.DefaultRegistry, "default-registry", cfg.DefaultRegistry, "registry `HOST` for image names without one")
	flags.BoolVar(&cfg.NoPull, "no-pull", cfg.NoPull, "never contact a registry")
	flags.BoolVar(&cfg.NoLazy, "no-lazy", cfg.NoLazy, "pull every layer whole")
	flags.BoolVar(&cfg.CopyUsr, "copy-usr", false, "build the image host on a copy of /usr, as a node in a container must")
	flags.StringVar(&cfg.LazyRepository, "lazy-repository", cfg.LazyRepository, "`REPOSITORY` that has the seekable form of ordinary layers, which image convert writes")
	flags.StringSliceVar(&cfg.Waivers, "waive", cfg.Waivers, "run without the protection `NAME`, even where the host has it (repeatable)")
	flags.StringArrayVar(&cfg.VolumeRoots, "volume-root", cfg.VolumeRoots, "let sandboxes mount what is beneath `DIR[:ro]` (repeatable; replaces $SANDLOT_VOLUME_ROOTS)")
	flags.StringSliceVar(&cfg.EgressOpen, "egress-open", cfg.EgressOpen, "let allow-lists name the internal `DESTINATION`: a name, *.suffix, address or CIDR, with or without :port (repeatable)")
	flags.StringSliceVar(&cfg.BaseImages, "base-image", cfg.BaseImages, "in builds, take a base image from elsewhere: `FROM=TO`, each a name or a prefix that ends in * (repeatable)")
	flags.StringVar(&cfg.EgressResolver, "egress-resolver", cfg.EgressResolver, "look sandboxes' names up at `ADDRESS` (default as the host does)")
	flags.BoolVar(&cfg.Monitor, "monitor", cfg.Monitor, "watch sandboxes' processes with eBPF")
}

// serveOptions are the flags of serve that a node's Config holds in another form.
type serveOptions struct {
	imageBudgetMB, memoryMB, trajectoryBudgetMB    uint32
	snapshotBudgetMB, logBudgetMB                  uint32
	queueWait, createDeadline, trajectoryRetention seconds
	healthInterval                                 seconds
	peers                                          []string
	labels                                         []string
	zone, rack, pool                               string
	logs                                           logOptions
}

func (o *serveOptions) addFlags(flags *pflag.FlagSet, cfg *node.Config) {
	flags.Uint32Var(&o.imageBudgetMB, "image-budget-mb", 0, "evict unused images above this many `MiB` (default half the disk)")
	flags.StringSliceVar(&o.peers, "peers", strings.FieldsFunc(os.Getenv("SANDLOT_PEERS"), isSeparator), "ask the nodes at these `URLS` for layers before a registry; the list may have this node")
	flags.Var(nonEmpty{&cfg.ImagePolicyFile}, "image-policy", "run only the images that the policy in `FILE` allows")
	flags.Var(nonEmpty{&cfg.TierRepository}, "tier-repository", "move cold imports and snapshots to the registry at `HOST/PATH`")
	flags.Uint32Var(&o.snapshotBudgetMB, "snapshot-budget-mb", 0, "move unused snapshots to the tier repository above this many `MiB` (default a quarter of the disk)")
	flags.Float64Var(&cfg.Headroom, "headroom", cfg.Headroom, "`SHARE` of memory to keep free when admitting sandboxes")
	flags.Uint32Var(&o.memoryMB, "memory-mb", 0, "admit as if the host had this many `MiB` (default what it has)")
	flags.Float64Var(&cfg.Overcommit, "overcommit", 0, "cap the sum of memory limits at this many `TIMES` the capacity (default: go by measured use alone)")
	flags.IntVar(&cfg.MaxSandboxes, "max-sandboxes", 0, "sandboxes at once; further creates queue (default what the host's limits allow)")
	flags.IntVar(&cfg.MaxCommands, "max-commands", 0, "commands at once; further ones queue (default no bound)")
	o.queueWait, o.createDeadline = seconds(node.DefaultQueueWait.Seconds()), seconds(node.DefaultCreateDeadline.Seconds())
	flags.Var(&o.queueWait, "queue-wait", "refuse a call that has queued this long")
	flags.Var(&o.createDeadline, "create-deadline", "fail a create that takes longer, unless it sets its own deadline")
	o.healthInterval = seconds(defaultHealthInterval.Seconds())
	flags.Var(&o.healthInterval, "health-interval", "run a test sandbox this often, for the alert on health; 0 is never")
	flags.Var(&o.trajectoryRetention, "trajectory-retention", "keep a trajectory this long after its sandbox (default 24h)")
	flags.Uint32Var(&o.trajectoryBudgetMB, "trajectory-budget-mb", 0, "drop the oldest trajectories above this many `MiB` (default 8192)")
	flags.Uint32Var(&o.logBudgetMB, "log-budget-mb", 0, "drop the oldest lines that logs can search above this many `MiB` (default 256)")
	flags.StringSliceVar(&o.labels, "node-label", nil, "a `KEY=VALUE` that creates in a cluster may ask for (repeatable)")
	flags.StringVar(&o.zone, "zone", "", "the node's label zone: its `NAME`")
	flags.StringVar(&o.rack, "rack", "", "the node's label rack: its `NAME`")
	flags.StringVar(&o.pool, "node-pool", "", "the node's label pool: the `NAME` of the nodes that it scales with")
	o.logs.addFlags(flags)
}

// applyLimits is the part of apply that also holds for a command with no server.
func (o *serveOptions) applyLimits(cmd *cobra.Command, cfg *node.Config) error {
	switch {
	case cfg.PoolSize < 0:
		return usageError(cmd, "--pool cannot be negative")
	case cfg.MaxSandboxes < 0 || cfg.MaxCommands < 0:
		return usageError(cmd, "--max-sandboxes and --max-commands cannot be negative")
	case math.IsNaN(cfg.Headroom) || cfg.Headroom < 0 || cfg.Headroom >= 1:
		return usageError(cmd, "--headroom must be at least 0 and under 1, such as 0.2")
	case math.IsNaN(cfg.Overcommit) || math.IsInf(cfg.Overcommit, 0) || cfg.Overcommit < 0:
		return usageError(cmd, "--overcommit must be a factor such as 4, or 0")
	}
	cfg.ImageBudgetBytes = int64(o.imageBudgetMB) << 20
	cfg.SnapshotBudgetBytes = int64(o.snapshotBudgetMB) << 20
	cfg.LogBudgetBytes = int64(o.logBudgetMB) << 20
	cfg.MemoryBytes = int64(o.memoryMB) << 20
	cfg.TrajectoryBudgetBytes = int64(o.trajectoryBudgetMB) << 20
	cfg.QueueWait, cfg.CreateDeadline = o.queueWait.duration(), o.createDeadline.duration()
	cfg.TrajectoryRetention = o.trajectoryRetention.duration()
	return nil
}

func (o *serveOptions) apply(cmd *cobra.Command, cfg *node.Config, jsonByDefault bool) (err error) {
	if err := o.applyLimits(cmd, cfg); err != nil {
		return err
	}
	cfg.HealthInterval = o.healthInterval.duration()
	if cfg.Logger, err = o.logs.logger(cmd, jsonByDefault); err != nil {
		return err
	}
	cfg.Labels = map[string]string{link.ZoneLabel: o.zone, link.RackLabel: o.rack, link.PoolLabel: o.pool}
	maps.DeleteFunc(cfg.Labels, func(_, value string) bool { return value == "" })
	for _, label := range o.labels {
		key, value, found := strings.Cut(label, "=")
		if !found || key == "" {
			return usageError(cmd, "--node-label takes KEY=VALUE, not %q", label)
		}
		cfg.Labels[key] = value
	}
	cfg.Peers, err = peersAt(o.peers)
	return err
}

// logOptions are a server's flags for its log.
type logOptions struct {
	format string
	level  slog.Level
}

func (o *logOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.format, "log-format", "", "`FORMAT` of the log on stderr: text or json (default text, or json with --json)")
	flags.Var(logLevel{&o.level}, "log-level", "least `LEVEL` to log: debug, info, warn or error")
}

func (o *logOptions) logger(cmd *cobra.Command, jsonByDefault bool) (*slog.Logger, error) {
	if o.format != "" && o.format != "text" && o.format != "json" {
		return nil, usageError(cmd, "--log-format must be text or json, not %q", o.format)
	}
	return newLogger(o.level, o.format == "json" || o.format == "" && jsonByDefault), nil
}

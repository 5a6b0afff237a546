package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

func (a *app) benchCommand() *cobra.Command {
	opts := bench.DefaultOptions()
	var scenarios string
	names, titles := bench.Scenarios()
	for i, name := range names {
		scenarios += fmt.Sprintf("\n  %-13s%s", name, titles[i])
	}
	cmd := &cobra.Command{
		Use:   "bench [flags]",
		Short: "Measure speed and memory, beside Docker and runc",
		Long: `Measure speed and memory, beside Docker and runc.

It starts a node on a temporary directory and measures it through the HTTP API,
with every protection and default limit on. With --image, Docker and runc run the
same root where they are installed; Docker gets an engine of its own. A full run
takes several minutes and wants a quiet machine.

Scenarios:` + scenarios,
		Example: `  sudo sandlot bench --image debian.tar
  sudo sandlot bench --only start,exec --samples 200
  sudo sandlot bench --only soak --soak-duration 5m --seed 7`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if userns.Unprivileged() {
				return api.Errorf(api.CodeHostUnsupported, "bench measures a node with every protection, so run it with sudo")
			}
			if opts.Binary, err = os.Executable(); err != nil {
				return err
			}
			report, err := bench.Run(cmd.Context(), opts, a.narration())
			if err != nil || !a.json {
				return err
			}
			return a.report(report)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Image, "image", "", "measure on the root filesystem tar `FILE` (default the host image, without peers)")
	flags.StringSliceVar(&opts.Only, "only", nil, "run only these `SCENARIOS`")
	flags.BoolVar(&opts.NoPeers, "no-peers", false, "leave out Docker and runc")
	flags.IntVar(&opts.PoolSize, "pool", node.DefaultPoolSize, "blank sandboxes that the node keeps ready")
	flags.IntSliceVar(&opts.Concurrency, "concurrency", opts.Concurrency, "lifecycles at once: Sandlot gets the first, a peer its best")
	flags.Var((*span)(&opts.Duration), "duration", "length of the rate scenario")
	flags.Var((*span)(&opts.PeerDuration), "peer-duration", "length of a peer's runs, before and after Sandlot's")
	flags.IntVar(&opts.Samples, "samples", opts.Samples, "samples of each latency")
	flags.IntVar(&opts.PeerSamples, "peer-samples", opts.PeerSamples, "samples of each of Docker's latencies")
	flags.IntVar(&opts.Idle, "idle", opts.Idle, "sandboxes in the memory and e2b scenarios")
	flags.IntVar(&opts.Lifecycles, "lifecycles", opts.Lifecycles, "lifecycles in the churn scenario")
	flags.IntVar(&opts.ChurnImages, "churn-images", opts.ChurnImages, "images in the image-churn scenario, of which the store holds a tenth")
	flags.IntVar(&opts.ChurnImageMB, "churn-image-mb", opts.ChurnImageMB, "MB that each of them has of its own")
	flags.IntVar(&opts.Live, "live", opts.Live, "sandboxes in the scale scenario")
	flags.IntVar(&opts.RestartLive, "restart-live", opts.RestartLive, "sandboxes in the restart scenario")
	flags.IntVar(&opts.Environments, "environments", opts.Environments, "environments at once in the env scenario")
	flags.IntVar(&opts.Forks, "forks", opts.Forks, "children of one fork in the snapshot scenario")
	flags.IntVar(&opts.Episodes, "episodes", opts.Episodes, "ordinary runs in the findings scenario")
	flags.StringVar(&opts.EpisodeSet, "episode-set", opts.EpisodeSet, "their `SET`: held-out or tuning")
	flags.StringVar(&opts.HumanEval, "humaneval", "", "the `FILE` HumanEval.jsonl or HumanEval.jsonl.gz, for the humaneval scenario")
	flags.StringVar(&opts.E2BPackage, "e2b-package", "", "the `DIR` of the npm package e2b, for the e2b scenario")
	flags.IntVar(&opts.Tasks, "tasks", 0, "most tasks in the humaneval and repair scenarios (default all)")
	flags.IntVar(&opts.Rollouts, "rollouts", opts.Rollouts, "rollouts of each of them")
	flags.Var((*span)(&opts.SoakDuration), "soak-duration", "length of the soak")
	flags.IntVar(&opts.SoakKills, "soak-kills", opts.SoakKills, "times that the soak kills the node")
	flags.Uint64Var(&opts.Seed, "seed", opts.Seed, "decides the episodes, the soak's work and the instants of its kills")
	return cmd
}

// narration is where a long command writes as it goes. Under --json only its report is printed.
func (a *app) narration() io.Writer {
	if a.json {
		return io.Discard
	}
	return a.stdout
}

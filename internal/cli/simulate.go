package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/internal/control/scaling"
	"github.com/sandlot-rl/sandlot/internal/control/simulate"
)

// simulatedDay is what simulate reports. The changes are from Baseline to Scaled, as fractions, and null where the baseline's figure is 0.
type simulatedDay struct {
	Simulation        bool            `json:"simulation"`
	Config            simulate.Config `json:"config"`
	Fixed             simulate.Result `json:"fixed"`
	Scaled            simulate.Result `json:"scaled"`
	Baseline          simulate.Result `json:"baseline"`
	UtilisationChange *float64        `json:"utilisation_change"`
	MeanWaitChange    *float64        `json:"mean_wait_change"`
}

func (a *app) simulateCommand() *cobra.Command {
	config := simulate.Default
	var scaled, baseline simulate.Policy
	var differences []string
	cmd := &cobra.Command{
		Use:   "simulate",
		Short: "Simulate a day of a cluster",
		Long: "Runs a day of made-up load through the real queue, placement, defragmentation and scaling code, over simulated nodes.\n" +
			"It does so with all nodes up, with scaling, and with a baseline. The default day takes a few minutes of CPU.",
		Example: "  sandlot simulate --seed 2 --json",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switches := map[string]*bool{
				"first-fit": &baseline.FirstFit, "fifo": &baseline.FIFO, "reactive": &baseline.Reactive,
				"no-forecast": &baseline.NoForecast, "no-moves": &baseline.NoMoves,
			}
			for _, name := range differences {
				if switches[name] == nil {
					return usageError(cmd, "--baseline takes first-fit, fifo, reactive, no-forecast and no-moves, not %q", name)
				}
				*switches[name] = true
			}
			baseline.Target = cmp.Or(baseline.Target, scaled.Target)
			for _, policy := range []simulate.Policy{scaled, baseline} {
				if err := config.Check(policy); err != nil {
					return usageError(cmd, "%v", err)
				}
			}
			day := simulatedDay{Simulation: true, Config: config}
			var errs [3]error
			var runs sync.WaitGroup
			runs.Go(func() { day.Fixed, errs[0] = simulate.Run(cmd.Context(), config, simulate.Policy{Fixed: true}) })
			runs.Go(func() { day.Scaled, errs[1] = simulate.Run(cmd.Context(), config, scaled) })
			runs.Go(func() { day.Baseline, errs[2] = simulate.Run(cmd.Context(), config, baseline) })
			runs.Wait()
			if err := cmp.Or(errs[:]...); err != nil {
				return err
			}
			day.UtilisationChange = relativeChange(day.Baseline.Utilisation, day.Scaled.Utilisation)
			day.MeanWaitChange = relativeChange(day.Baseline.MeanWaitSeconds, day.Scaled.MeanWaitSeconds)
			return a.report(day, day.rows()...)
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&config.Seed, "seed", config.Seed, "draws the load; the same seed gives the same report")
	flags.IntVar(&config.Sandboxes, "sandboxes", config.Sandboxes, "sandboxes in the day")
	flags.IntVar(&config.Peak, "peak", config.Peak, "sandboxes live at the busiest, as nearly as the day's jobs allow")
	flags.IntVar(&config.Nodes, "nodes", config.Nodes, "the most nodes, of 3,200 sandboxes each")
	flags.IntVar(&config.Gateways, "gateways", config.Gateways, "gateway replicas")
	flags.IntVar(&config.BootSeconds, "boot-seconds", config.BootSeconds, "time for a new node to come")
	flags.IntVar(&config.StatusSeconds, "status-seconds", config.StatusSeconds, "time between a node's statuses")
	flags.Float64Var(&config.IdleShare, "idle-share", config.IdleShare, "share of sandboxes idle enough to move")
	flags.Float64Var(&scaled.Target, "target", scaling.DefaultTarget, "load that scaling sizes the pool for")
	flags.Float64Var(&baseline.Target, "baseline-target", 0, "the same for the baseline (default --target)")
	flags.StringSliceVar(&differences, "baseline", []string{"first-fit", "fifo", "reactive", "no-moves"}, "how the baseline differs")
	cmd.AddCommand(a.simulateCostCommand())
	return cmd
}

func relativeChange(from, to float64) *float64 {
	if from == 0 {
		return nil
	}
	return new(to/from - 1)
}

func (d *simulatedDay) rows() [][]string {
	row := func(name, format string, value func(simulate.Result) any) []string {
		return []string{name, fmt.Sprintf(format, value(d.Fixed)), fmt.Sprintf(format, value(d.Scaled)), fmt.Sprintf(format, value(d.Baseline))}
	}
	changed := func(row []string, change *float64) []string {
		if change == nil {
			return row
		}
		return append(row, fmt.Sprintf("%+.0f%% against the baseline", 100**change))
	}
	type result = simulate.Result
	return [][]string{
		{fmt.Sprint("SIMULATION, seed ", d.Config.Seed), "FIXED", "SCALED", "BASELINE"},
		row("sandboxes", "%d", func(r result) any { return r.Sandboxes }),
		row("unserved", "%d", func(r result) any { return r.Unserved }),
		row("peak live", "%d", func(r result) any { return r.PeakLive }),
		row("peak nodes", "%d", func(r result) any { return r.PeakNodes }),
		row("node hours", "%.0f", func(r result) any { return r.NodeHours }),
		row("overloaded node hours", "%.1f", func(r result) any { return r.OverloadedHours }),
		row("timeouts", "%d", func(r result) any { return r.Timeouts }),
		row("refusals by nodes", "%d", func(r result) any { return r.NodeRefusals }),
		row("moves", "%d", func(r result) any { return r.Moves }),
		row("image hits", "%.0f%%", func(r result) any { return 100 * r.ImageHits }),
		row("p50 wait", "%.1f s", func(r result) any { return r.P50WaitSeconds }),
		row("p99 wait", "%.1f s", func(r result) any { return r.P99WaitSeconds }),
		row("longest wait", "%.1f s", func(r result) any { return r.MaxWaitSeconds }),
		changed(row("mean wait", "%.2f s", func(r result) any { return r.MeanWaitSeconds }), d.MeanWaitChange),
		changed(row("utilisation", "%.1f%%", func(r result) any { return 100 * r.Utilisation }), d.UtilisationChange),
	}
}

func (a *app) simulateCostCommand() *cobra.Command {
	var sizes []int
	var requests int
	cmd := &cobra.Command{
		Use:     "cost",
		Short:   "Time placement and the queue over simulated nodes",
		Example: "  sandlot simulate cost --nodes 100,100000",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var costs []simulate.Cost
			rows := [][]string{{"SIMULATED NODES", "ANY NODE", "TEN MATCH", "TEN HAVE ROOM", "QUEUED", "STATUS"}}
			for _, nodes := range sizes {
				cost, err := simulate.MeasureCost(cmd.Context(), nodes, requests)
				if err != nil {
					return err
				}
				row := []string{strconv.Itoa(nodes)}
				for _, nanoseconds := range []int64{cost.AnyNode, cost.TenMatch, cost.TenRoom, cost.Queued, cost.Status} {
					row = append(row, fmt.Sprintf("%.1f µs", float64(nanoseconds)/1000))
				}
				costs, rows = append(costs, cost), append(rows, row)
			}
			return a.report(map[string]any{"simulation": true, "requests": requests, "costs": costs}, rows...)
		},
	}
	cmd.Flags().IntSliceVar(&sizes, "nodes", []int{100, 1000, 10_000, 100_000}, "cluster sizes")
	cmd.Flags().IntVar(&requests, "requests", 1_000_000, "requests in the queue at once")
	return cmd
}

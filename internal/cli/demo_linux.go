package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/demo"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

func (a *app) demoCommand() *cobra.Command {
	var programs int
	cmd := &cobra.Command{
		Use:   "demo [flags]",
		Short: "Run a few hundred programs in sandboxes, contain some that misbehave, and grade two agents",
		Long: `Run a few hundred programs in sandboxes, contain some that misbehave, and grade two agents.

It takes a few seconds, needs no registry, and removes all that it makes.
Without root it waives what the host cannot give, and says so first.
It exits with 1 if any result is wrong.`,
		Example: "  sandlot demo",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if programs < 1 {
				return usageError(cmd, "--programs must be at least 1")
			}
			screen := &demo.Screen{Out: a.narration(), Color: isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == ""}
			report, err := runDemo(cmd.Context(), programs, screen)
			if err != nil {
				return err
			}
			if a.json {
				err = a.report(report)
			} else {
				err = screen.Conclude(report, os.Args[0], os.Getenv("SUDO_USER") != "")
			}
			if err == nil && !report.OK {
				return exitStatus(statusFailed)
			}
			return err
		},
	}
	cmd.Flags().IntVar(&programs, "programs", demo.DefaultPrograms, "how many programs to run")
	return cmd
}

func runDemo(ctx context.Context, programs int, screen *demo.Screen) (_ *demo.Report, err error) {
	cfg := tempnode.Config{PoolSize: node.DefaultPoolSize}
	var waivers []demo.Waiver
	if userns.Unprivileged() {
		cfg.Waivers = native.Lacking()
		for _, name := range cfg.Waivers {
			waivers = append(waivers, demo.Waiver{Name: name, Cost: native.WaiverCosts[name]})
		}
	}
	if cfg.Binary, err = os.Executable(); err != nil {
		return nil, err
	}
	if cfg.DataDir, err = tempnode.MakeDir("sandlot-demo-"); err != nil {
		return nil, err
	}
	defer removeDataDir(cfg.DataDir, &err)
	server, err := tempnode.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	report, err := demo.Run(ctx, server.Client, programs, waivers, screen)
	return report, errors.Join(err, server.Stop())
}

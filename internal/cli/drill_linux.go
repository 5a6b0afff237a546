package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/internal/bench/drill"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/bench/tether"
)

// isolatedVariable tells the drill's second process that it is that.
const isolatedVariable = "SANDLOT_DRILL_ISOLATED"

func (a *app) drillCommand() *cobra.Command {
	var cfg tempcluster.Config
	var keep bool
	opts := drill.DefaultOptions()
	cmd := &cobra.Command{
		Use:   "drill [flags]",
		Short: "Break each part of a temporary cluster under load, and check that it copes",
		Long: `Break each part of a temporary cluster under load, and check that it copes.

It starts etcd, a Kubernetes API server, a registry, two gateways and three nodes
in network namespaces of its own, and touches no other cluster. Under load it kills
a node, kills a gateway, partitions a node, stops the registry and stops the API
server. It fails if a create fails or is slow, a command runs twice, or anything is
left after healing.`,
		Example: "  make kube-tools && sudo sandlot drill --tools .cache/kube/bin",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if isSane := opts.Rate >= 1 && opts.Rate <= 1000 && opts.Hold >= time.Second && opts.Limit >= 0; !isSane {
				return usageError(cmd, "--rate must be from 1 to 1000, --hold at least 1s, and --limit not negative")
			}
			if cfg.Binary, err = os.Executable(); err != nil {
				return err
			}
			if err := cfg.Check(); err != nil {
				return err
			}
			if os.Getenv(isolatedVariable) == "" {
				return runIsolated(cmd.Context(), cfg.Binary)
			}
			return a.drill(cmd.Context(), cfg, opts, keep)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Tools, "tools", "", "`DIR` of etcd, kube-apiserver and helm (default on PATH)")
	flags.Float64Var(&opts.Rate, "rate", opts.Rate, "sandboxes that begin each second")
	flags.Var((*span)(&opts.Hold), "hold", "least length of each fault")
	flags.Var((*span)(&opts.Limit), "limit", "longest that a create may take during a fault; 0 is no limit")
	flags.BoolVar(&keep, "keep", false, "keep the cluster's directory, with the log of each process")
	return cmd
}

// runIsolated runs this command again, with private mounts and a network that leads nowhere.
func runIsolated(ctx context.Context, binary string) error {
	again := exec.CommandContext(ctx, binary, os.Args[1:]...)
	again.Cancel = func() error { return again.Process.Signal(syscall.SIGTERM) }
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	// In its own group it gets a Ctrl-C once, from here.
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Setpgid: true}
	exited, err := tether.Start(again, syscall.SIGTERM)
	if err != nil {
		return fmt.Errorf("enter new namespaces: %w", err)
	}
	if err = <-exited; again.ProcessState.ExitCode() > 0 {
		return exitStatus(again.ProcessState.ExitCode()) // it has said why
	}
	return err
}

func (a *app) drill(ctx context.Context, cfg tempcluster.Config, opts drill.Options, keep bool) (err error) {
	if cfg.Dir, err = tempnode.MakeDir("sandlot-drill-"); err != nil {
		return err
	}
	if keep {
		warn("the logs are in %s", cfg.Dir)
	} else {
		defer tempnode.RemoveDir(cfg.Dir, &err)
	}
	if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil {
		return err
	}
	cluster, err := tempcluster.Start(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	report, err := drill.Run(ctx, cluster, opts, a.narration())
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("%d sandboxes and %d commands; %d more commands were interrupted, and %d ran twice", report.Sandboxes, report.Commands, report.Interrupted, report.RunTwice)
	if len(report.Failures) > 0 {
		return errors.Join(a.report(report, []string{summary}), fmt.Errorf("the drill has failed: %s", strings.Join(report.Failures, "; ")))
	}
	return a.report(report, []string{summary}, []string{"nothing is left; the drill has passed"})
}

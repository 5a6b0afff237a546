package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
)

type health string

const (
	healthOK      health = "ok"
	healthWarning health = "warning"
	healthWaived  health = "waived"
	healthSkipped health = "skipped"
	healthFailed  health = "failed"
)

// finding is one line of the doctor's report.
type finding struct {
	Name   string     `json:"name"`
	Status health     `json:"status"`
	Found  string     `json:"found"`
	Remedy string     `json:"remedy,omitempty"`
	Error  *api.Error `json:"error,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	cfg, envErr := nodeConfig()
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Say what this host lacks, and how to get it",
		Long: `Say what this host lacks, and how to get it.

The last checks run a real sandbox under each runtime, in a temporary directory
on the data directory's filesystem. It exits with 1 if sandboxes cannot run.`,
		Example: "  sandlot doctor\n  sudo sandlot doctor --data /var/lib/sandlot",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			binary, errBinary := os.Executable()
			data, errData := dataDir(cfg.DataDir)
			if err := errors.Join(envErr, errBinary, errData); err != nil {
				return err
			}
			findings := []finding{examineGuest(binary), examineDataDir(data)}
			var waiverLine string
			if node.NeedsHost(cfg.Runtimes) {
				checks := native.CheckHost(node.NativeWaivers(cfg.Waivers))
				waiverLine = native.WaiverLine(checks, cfg.Waivers)
				findings = slices.Concat(examineKernel(checks), findings, examineLimits(),
					[]finding{examineCRIU(cfg.CRIUPath), examineSwap(), examineMonitoring(), examineEgress()})
			}
			findings = append(findings, examineRuntimes(cmd.Context(), cfg, binary, data, !anyFailed(findings))...)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return a.reportFindings(findings, waiverLine)
		},
	}
	cmd.Flags().StringVar(&cfg.DataDir, "data", "", "check for a node in `DIR` (default $SANDLOT_DATA, or /var/lib/sandlot for root and ~/.local/state/sandlot for others)")
	cmd.Flags().StringVar(&cfg.CRIUPath, "criu", cfg.CRIUPath, "check the CRIU at `PATH` (default criu on PATH)")
	cmd.Flags().StringSliceVar(&cfg.Runtimes, "runtimes", cfg.Runtimes, "check the runtimes in `LIST`, as serve would offer them")
	cmd.Flags().StringVar(&cfg.RunscPath, "runsc", cfg.RunscPath, "check the gVisor at `PATH` (default runsc on PATH)")
	cmd.Flags().StringSliceVar(&cfg.Waivers, "waive", cfg.Waivers, "go without the protection `NAME`, as serve would (repeatable)")
	return cmd
}

func anyFailed(findings []finding) bool {
	return slices.ContainsFunc(findings, func(f finding) bool { return f.Status == healthFailed })
}

func (a *app) reportFindings(findings []finding, waiverLine string) error {
	ready := !anyFailed(findings)
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Name, f.Found})
		if f.Remedy != "" {
			rows = append(rows, []string{"", "", "-> " + f.Remedy})
		}
	}
	conclusion := "Sandboxes can run here."
	if !ready {
		conclusion = "Sandboxes cannot run until the failed checks pass."
	}
	rows = append(rows, nil, []string{conclusion})
	if waiverLine != "" {
		rows = append(rows, []string{"To go without all that can be waived: " + waiverLine})
	}
	err := a.report(map[string]any{"ready": ready, "checks": findings}, rows...)
	if err == nil && !ready {
		return exitStatus(statusFailed)
	}
	return err
}

func examineKernel(checks []native.Check) (findings []finding) {
	for _, check := range checks {
		f := finding{Name: check.Name, Status: healthOK, Found: check.Found}
		switch {
		case check.Waived:
			f.Status = healthWaived
		case check.OK:
		case check.Optional:
			f.Status, f.Remedy = healthWarning, "to grade tasks, "+check.Remedy
		default:
			f.Status, f.Remedy = healthFailed, check.Remedy
		}
		findings = append(findings, f)
	}
	return findings
}

// examineRuntimes fails only for the default runtime, without which most requests would.
func examineRuntimes(ctx context.Context, cfg node.Config, binary, data string, inOrder bool) (findings []finding) {
	if len(cfg.Runtimes) == 0 {
		cfg.Runtimes = node.DefaultRuntimes()
	}
	for i, runtime := range cfg.Runtimes {
		f := finding{Status: healthSkipped, Found: "not tried until the rest is in order"}
		if inOrder {
			f = examineSandbox(ctx, tempnode.Config{Binary: binary, Waivers: cfg.Waivers, Flags: []string{"--runtimes", runtime, "--runsc", cfg.RunscPath}}, data)
		}
		if f.Name = "a real sandbox"; i > 0 {
			f.Name = "one under " + runtime
			if f.Status == healthFailed {
				f.Status = healthWarning
			}
		}
		findings = append(findings, f)
	}
	return findings
}

func examineSandbox(ctx context.Context, cfg tempnode.Config, data string) finding {
	f := finding{Status: healthOK}
	took, err := trySandbox(ctx, cfg, nearestExisting(data))
	f.Found = fmt.Sprintf("created on the host image, ran a command and destroyed in %d ms", took.Milliseconds())
	if err != nil {
		f.Status, f.Error = healthFailed, service.AsError(err)
		f.Found = fmt.Sprintf("%s: %s", f.Error.Code, f.Error.Detail)
	}
	return f
}

func trySandbox(ctx context.Context, cfg tempnode.Config, parent string) (took time.Duration, err error) {
	if cfg.DataDir, err = os.MkdirTemp(parent, "sandlot-doctor-"); err != nil {
		return 0, err
	}
	defer removeDataDir(cfg.DataDir, &err)
	server, err := tempnode.Start(ctx, cfg)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	// An interrupt waits, so that no create is under way when the server stops.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	start := time.Now()
	sandbox, err := server.Create(ctx, api.CreateRequest{})
	if err != nil {
		return 0, err
	}
	result, err := server.Exec(ctx, sandbox.ID, api.ExecRequest{Command: "echo hello >/tmp/greeting && cat /tmp/greeting"})
	if err != nil {
		return 0, err
	}
	if !result.OK() || result.Stdout != "hello\n" {
		return 0, fmt.Errorf("the command %s with status %d and printed %q", result.Outcome, result.ExitCode, result.Stdout+result.Stderr)
	}
	err = server.Destroy(ctx, sandbox.ID)
	return time.Since(start), err
}

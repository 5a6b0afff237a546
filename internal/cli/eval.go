package cli

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/eval"
	"github.com/sandlot-rl/sandlot/internal/task/taskdir"
)

type evalOptions struct {
	eval.Config
	model                                   eval.ModelSettings
	agent, out, report                      string
	timeout, commandTimeout, requestTimeout seconds
}

func (a *app) evalCommand() *cobra.Command {
	o := evalOptions{commandTimeout: 600, requestTimeout: 600}
	cmd := &cobra.Command{
		Use:   "eval [flags] PATH...",
		Short: "Run an agent through tasks, and report its rewards",
		Long: `Run an agent through tasks, many at once, and report its rewards.
A PATH is a task's directory, or a directory of them. The agent is one of:

  oracle        the task's own solution
  nop           nothing
  script:FILE   FILE, run in the sandbox with the instruction as its input
  openai:MODEL  a model with a shell, at --base-url, whose key is OPENAI_API_KEY

With --out, the same command goes on where an interrupted one stopped. The status is 1 if
any rollout is left out of the scores, for a failure that was not the workload's.`,
		Example: `  sandlot eval examples/tasks --agent oracle --rollouts 8 --out oracle.jsonl
  sandlot eval tasks --agent openai:qwen --base-url http://127.0.0.1:8000/v1 --out qwen.jsonl --report qwen.html`,
		Args: cobra.MatchAll(takes(1, -1), o.settle),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.evaluate(cmd.Context(), &o) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.agent, "agent", "", "the `AGENT`: oracle, nop, script:FILE or openai:MODEL")
	flags.IntVar(&o.Rollouts, "rollouts", 1, "play each task `N` times")
	flags.IntVar(&o.Concurrency, "concurrency", 0, "`ROLLOUTS` at once (default a little over twice the node's CPUs, and at least 16 for a model)")
	flags.Var(nonEmpty{&o.out}, "out", "add a JSON line for each rollout to `FILE`, or to stdout for -")
	flags.Var(nonEmpty{&o.report}, "report", "write an HTML report to `FILE`")
	flags.Var(nonEmpty{&o.ArtifactsDir}, "artifacts", "save each rollout's artifacts beneath `DIR`")
	flags.BoolVar(&o.NoTrajectory, "no-trajectory", false, noTrajectoryUsage)
	flags.Var(&o.timeout, "agent-timeout", "stop the agent after this long, and grade it (default the task's, or else 1h)")
	addPublicFlag(flags, &o.Public)
	addAllowEnvFlag(flags, &o.Variables)
	flags.StringVar(&o.Runtime, "runtime", "", taskRuntimeUsage)

	addEndpointFlags(flags, &o.model.Model)
	flags.StringVar(&o.model.SystemPrompt, "system", "", "the model's system `PROMPT`")
	flags.IntVar(&o.model.MaxSteps, "max-steps", 100, "stop the model after `N` replies")
	flags.IntVar(&o.model.MaxTokens, "max-tokens", 0, "stop the model once it has written `N` tokens in a rollout (default no limit)")
	flags.Var(&o.commandTimeout, "command-timeout", "kill a command of the model's after this long")
	flags.Var(&o.requestTimeout, "request-timeout", "ask again if the endpoint takes longer")
	return cmd
}

// settle finds what is wrong with the arguments before anything is started.
func (o *evalOptions) settle(cmd *cobra.Command, paths []string) (err error) {
	switch {
	case o.Rollouts < 1 || o.Rollouts > api.MaxBatch:
		return usageError(cmd, "--rollouts must be from 1 to %d", api.MaxBatch)
	case o.Concurrency < 0 || o.model.MaxTokens < 0 || o.model.MaxSteps < 1:
		return usageError(cmd, "--concurrency and --max-tokens cannot be negative, and --max-steps must be at least 1")
	case o.timeout > api.MaxTTLSeconds:
		return usageError(cmd, "--agent-timeout may be %d hours at most", api.MaxTTLSeconds/3600)
	}
	o.Timeout, o.model.CommandTimeout, o.model.Model.Timeout = o.timeout.duration(), o.commandTimeout.duration(), o.requestTimeout.duration()
	switch kind, name, _ := strings.Cut(o.agent, ":"); {
	case o.agent == "oracle":
		o.Agent = eval.Oracle()
	case o.agent == "nop":
		o.Agent = eval.Nop()
	case kind == "script" && name != "":
		o.Agent, err = eval.Script(name)
	case kind == "openai" && name != "":
		if url := o.model.Model.BaseURL; !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://") {
			return usageError(cmd, "a model needs --base-url or OPENAI_BASE_URL, such as http://HOST:PORT/v1")
		}
		o.model.Model.Name = name
		o.Agent = eval.Model(o.model)
	default:
		return usageError(cmd, "--agent must be oracle, nop, script:FILE or openai:MODEL, not %q", o.agent)
	}
	if err == nil {
		o.Dirs, err = taskdir.Find(paths...)
	}
	return err
}

func (a *app) evaluate(ctx context.Context, o *evalOptions) error {
	closeJournal, err := a.openJournal(o)
	if err != nil {
		return err
	}
	summary, err := a.runEval(ctx, o)
	if err := cmp.Or(err, closeJournal()); err != nil {
		return err
	}
	if o.report != "" {
		err = os.WriteFile(o.report, summary.Report(), 0o666)
	}
	if err := cmp.Or(a.reportSummary(summary), err); err != nil || summary.Counted == summary.Rollouts {
		return err
	}
	return exitStatus(statusFailed)
}

// openJournal moves the summary to stderr if the lines take stdout.
func (a *app) openJournal(o *evalOptions) (closeJournal func() error, err error) {
	info, errStat := os.Stat(o.out)
	stdout, _ := os.Stdout.Stat() // nil is the same as no file
	switch {
	case o.out == "":
		o.Journal = eval.StreamJournal(io.Discard)
	case o.out == standardStream || errStat == nil && os.SameFile(info, stdout):
		o.Journal, o.out, a.stdout = eval.StreamJournal(a.stdout), "", os.Stderr
	case errStat == nil && !info.Mode().IsRegular():
		file, err := os.OpenFile(o.out, os.O_WRONLY, 0)
		if err != nil {
			return nil, api.Errorf(api.CodeInvalidPath, "--out: %w", err)
		}
		o.Journal, o.out = eval.StreamJournal(file), ""
		return file.Close, nil
	default:
		if o.Journal, err = eval.OpenJournal(o.out, o.Agent); err != nil {
			return nil, err
		}
	}
	return o.Journal.Close, nil
}

// checkPlaces tries what would otherwise fail only after the work.
func (o *evalOptions) checkPlaces() error {
	if o.ArtifactsDir != "" {
		if err := os.MkdirAll(o.ArtifactsDir, fs.ModePerm); err != nil {
			return api.Errorf(api.CodeInvalidPath, "--artifacts: %w", err)
		}
	}
	if o.report == "" {
		return nil
	}
	report, errReport := os.Stat(o.report)
	if out, err := os.Stat(o.out); err == nil && errReport == nil && os.SameFile(out, report) {
		return api.Errorf(api.CodeInvalidPath, "--report and --out name the same file")
	}
	_ = os.MkdirAll(filepath.Dir(o.report), fs.ModePerm) // the open says what is wrong
	file, err := os.OpenFile(o.report, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return api.Errorf(api.CodeInvalidPath, "--report: %w", err)
	}
	if file.Close(); errReport != nil {
		return os.Remove(o.report)
	}
	return nil
}

func (a *app) runEval(ctx context.Context, o *evalOptions) (*eval.Summary, error) {
	if err := o.checkPlaces(); err != nil {
		return nil, err
	}
	c, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	progress := newCountBar("rollouts", len(o.Dirs)*o.Rollouts)
	o.Progress, o.Warn = progress.add, progress.warn
	summary, err := eval.Run(ctx, c, o.Config)
	if progress.clear(); err != nil && o.out != "" && progress.done > 0 && !a.json {
		warn("the results so far are in %s, and the same command goes on from there", o.out)
	}
	return summary, err
}

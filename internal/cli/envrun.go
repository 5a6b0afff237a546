package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/env/openai"
)

func (a *app) envRunCommand() *cobra.Command {
	model := new(openai.Model)
	cmd := &cobra.Command{
		Use:   "run [flags] CONFIG",
		Short: "Play a model through an environment's tasks",
		Long: `Play a model at an OpenAI-compatible endpoint through an environment's tasks, many at once.
Each trajectory is printed as a JSON line when it ends. One that failed has an error and no
reward, and makes the status 1. The endpoint's key is OPENAI_API_KEY.`,
		Example: "  sandlot env run config.yaml --base-url http://127.0.0.1:8000/v1 --model qwen --param temperature=0 > runs.jsonl",
		Args: cobra.MatchAll(takes(1, 1), func(cmd *cobra.Command, _ []string) error {
			if model.Name == "" || model.BaseURL == "" {
				return usageError(cmd, "--model is required, and so is --base-url unless OPENAI_BASE_URL is set")
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&model.Name, "model", "", "the model's `NAME` at the endpoint")
	addEndpointFlags(flags, model)
	system := flags.String("system", "", "the system `PROMPT` (default the config's)")
	limit := flags.Uint("limit", 0, "play only the first `N` tasks")
	maxSteps := flags.Uint16("max-steps", 0, "end a trajectory after `N` steps (default the environment's limit, or 100)")
	concurrency := flags.Uint16("concurrency", 16, "`TRAJECTORIES` at once")
	return a.withEnv(cmd, func(ctx context.Context, e env.Environment, config env.Config, _ []string) error {
		indexes, err := firstTasks(e, *limit)
		if err != nil {
			return err
		}
		return a.playAll(ctx, indexes, &env.Runner{
			Env: e, Model: model, SystemPrompt: cmp.Or(*system, config.SystemText()), MaxSteps: int(*maxSteps), Concurrency: int(*concurrency),
		})
	})
}

func (a *app) playAll(ctx context.Context, indexes []int, runner *env.Runner) error {
	// With nothing but failures, the endpoint or the config is at fault, and every other task would fail too.
	const hopeless = 16
	var sum float64
	var scored, succeeded, failed int
	for t := range runner.RunAll(ctx, indexes) {
		if err := errors.Join(ctx.Err(), a.printLine(t)); err != nil {
			return err
		}
		if t.Success {
			succeeded++
		}
		if t.Error == nil {
			sum, scored = sum+*t.Reward, scored+1
			continue
		}
		if failed++; failed == hopeless && scored == 0 {
			return api.Errorf(api.CodeUnavailable, "stopped, as the first %d trajectories all failed: %w", hopeless, t.Error)
		} else if failed <= 3 && !a.json {
			warn("task %d: %v", t.TaskIndex, t.Error)
		}
	}
	if scored > 0 && !a.json {
		warn("mean reward %.4g; %d of %d succeeded; %d more failed and are not scored", sum/float64(scored), succeeded, scored, failed)
	}
	if failed > 0 {
		return exitStatus(statusFailed)
	}
	return ctx.Err()
}

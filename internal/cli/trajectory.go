package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/cli/replay"
	"github.com/sandlot-rl/sandlot/internal/jsonl"
)

func (a *app) eventsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:     "events [flags] ID",
		Short:   "Print a sandbox's trajectory as JSON Lines, also after it is gone",
		Example: "  sandlot events $id > trajectory.jsonl",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return eachEvent(ctx, c, args[0], follow, func(event api.Event) error { return writeJSON(a.stdout, event) })
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the sandbox is destroyed")
	return cmd
}

func eachEvent(ctx context.Context, c *client.Client, id string, follow bool, visit func(api.Event) error) error {
	var req api.EventsRequest
	if follow {
		req.WaitSeconds = api.MaxWaitSeconds / 2
	}
	for {
		page, err := c.Events(ctx, id, req)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			if err := visit(event); err != nil || event.Type == api.EventDestroyed {
				return err
			}
			req.Cursor = strconv.FormatInt(event.Seq, 10)
		}
		if !follow && page.Next == "" {
			return nil
		}
	}
}

func (a *app) replayCommand() *cobra.Command {
	maxPause, patience := seconds(2), seconds(30)
	var keep bool
	cmd := &cobra.Command{
		Use:   "replay [flags] ID|FILE",
		Short: "Run a trajectory again in a fresh sandbox, and show the first difference",
		Long: `Run a trajectory again in a fresh sandbox, and compare each command's outcome, exit
code and output with the recorded ones. FILE, or stdin for -, is what events printed.

The status is 1 at the first difference, or at an event that cannot be replayed.`,
		Example: `  sandlot replay $id
  sandlot replay --keep trajectory.jsonl`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			events, err := loadTrajectory(ctx, c, args[0])
			if err != nil {
				return err
			}
			plan, err := replay.NewPlan(events)
			if err != nil {
				return err
			}
			plan.Create.Job = os.Getenv(jobVariable)
			sandbox, err := createSandbox(ctx, c, plan.Create)
			if err != nil {
				return err
			}
			report, err := plan.Run(ctx, c, sandbox.ID, replay.Options{MaxPause: maxPause.duration(), Patience: patience.duration()})
			if err != nil || !keep {
				discard(ctx, c, sandbox.ID)
			}
			if err != nil {
				return err
			}
			var rows [][]string
			for _, line := range report.Lines() {
				rows = append(rows, []string{line})
			}
			if err := a.report(report, rows...); err != nil || report.Matched {
				return err
			}
			return exitStatus(statusFailed)
		}),
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "keep the new sandbox, as it is at the first difference")
	cmd.Flags().Var(&maxPause, "max-pause", "shorten the recorded pauses between events to this")
	cmd.Flags().Var(&patience, "patience", "cancel a command that runs this much over twice its recorded time")
	return cmd
}

// loadTrajectory takes source for a file if there is one, or if it cannot be an ID.
func loadTrajectory(ctx context.Context, c *client.Client, source string) (events []api.Event, err error) {
	if info, err := os.Stat(source); (err != nil || info.IsDir()) && !strings.ContainsAny(source, "/.-") {
		err := eachEvent(ctx, c, source, false, func(event api.Event) error {
			events = append(events, event)
			return nil
		})
		return events, err
	}
	input, err := openInput(ctx, source)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	for line, err := range jsonl.Lines(input) {
		if err != nil {
			return nil, err
		}
		var event api.Event
		if err := line.Decode(&event, false); err != nil {
			return nil, cmp.Or(checkTime(line), err)
		}
		if event.Type == "" {
			return nil, line.Errorf("it is no event, as it has no type")
		}
		events = append(events, event)
	}
	return events, nil
}

// checkTime names the field, which the error of a time.Time does not.
func checkTime(line jsonl.Line) error {
	var event struct{ Time json.RawMessage }
	if line.Decode(&event, false) == nil && event.Time != nil && json.Unmarshal(event.Time, new(time.Time)) != nil {
		return line.Errorf(`field "time" must be like "2026-01-02T15:04:05Z", not %.64s`, event.Time)
	}
	return nil
}

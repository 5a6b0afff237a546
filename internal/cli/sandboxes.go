package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const destroysAtOnce = 16

func (a *app) createCommand() *cobra.Command {
	var req api.CreateRequest
	var count int
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "create [flags]",
		Short: "Create a sandbox and print its ID",
		Example: `  id=$(sandlot create --image debian:12 --ttl 30m --label task=build)
  sandlot create --count 64 --job rollouts --idle-timeout 10m`,
		Args: takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			if cmd.Flags().Changed("count") {
				return a.createBatch(ctx, c, req.Image, func(ctx context.Context) (*api.Batch, error) {
					return c.CreateBatch(ctx, api.BatchRequest{Count: count, Sandbox: withoutUnset(req)})
				})
			}
			sandbox, err := createSandbox(ctx, c, req)
			if err != nil {
				return err
			}
			if err = a.report(sandbox, []string{sandbox.ID}); err != nil {
				discard(ctx, c, sandbox.ID) // nobody has learnt its ID
			}
			return err
		}),
	}
	addCreateFlags(cmd.Flags(), &req)
	cmd.Flags().IntVar(&count, "count", 1, "create this many, all or none, and print one ID a line")
	return cmd
}

func (a *app) createBatch(ctx context.Context, c *client.Client, image string, create func(context.Context) (*api.Batch, error)) error {
	patient, done := creating(ctx, image)
	batch, err := create(patient)
	done()
	if err != nil {
		return err
	}
	if err = a.report(batch, sandboxRows(batch.Sandboxes, true)...); err != nil {
		var calls errgroup.Group
		calls.SetLimit(destroysAtOnce)
		for _, sandbox := range batch.Sandboxes {
			calls.Go(func() error { discard(ctx, c, sandbox.ID); return nil })
		}
		_ = calls.Wait()
	}
	return err
}

func (a *app) listCommand() *cobra.Command {
	var req api.ListRequest
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls [flags]",
		Short:   "List sandboxes, oldest first",
		Example: "  sandlot ls --label task=build",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			all := api.SandboxList{Sandboxes: []api.Sandbox{}}
			for {
				page, err := c.List(ctx, req)
				if err != nil {
					return err
				}
				all.Sandboxes = append(all.Sandboxes, page.Sandboxes...)
				if req.Cursor = page.Next; req.Cursor == "" {
					return a.report(all, sandboxRows(all.Sandboxes, quiet)...)
				}
			}
		}),
	}
	cmd.Flags().VarP(pairs{into: &req.Labels}, "label", "l", "list only sandboxes with this label (repeatable)")
	cmd.Flags().Var(nonEmpty{&req.Job}, "job", "list only sandboxes of the job `NAME`")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only IDs")
	return cmd
}

func sandboxRows(sandboxes []api.Sandbox, onlyIDs bool) (rows [][]string) {
	if !onlyIDs {
		rows = append(rows, []string{"ID", "STATE", "IMAGE", "CPUS", "MEMORY", "CREATED", "EXPIRES IN", "JOB", "LABELS"})
	}
	for _, s := range sandboxes {
		if onlyIDs {
			rows = append(rows, []string{s.ID})
			continue
		}
		left := timeLeft(s.ExpiresAt)
		if s.Parked {
			left = "parked"
		}
		var labels []string
		for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
			labels = append(labels, key+"="+s.Labels[key])
		}
		rows = append(rows, []string{
			s.ID, string(s.State), s.Image, strconv.FormatFloat(s.CPUs, 'f', -1, 64), byteSize(s.MemoryMB << 20),
			humanize.Time(s.CreatedAt), left, s.Job, strings.Join(labels, ","),
		})
	}
	return rows
}

func (a *app) removeCommand() *cobra.Command {
	var which api.Selector
	cmd := &cobra.Command{
		Use:   "rm ID... | rm [--job NAME] [--label KEY=VALUE]...",
		Short: "Destroy sandboxes",
		Long: `Destroy sandboxes. One that is gone already is no error.

With --job or --label, destroy those that match all of them, and print how many.`,
		Example: `  sandlot rm $id
  sandlot rm --label task=build`,
		Args: cobra.MatchAll(func(cmd *cobra.Command, ids []string) error {
			if selects := which.Job != "" || len(which.Labels) > 0; selects == (len(ids) > 0) {
				return usageError(cmd, "give either IDs, or --job or --label")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if len(ids) > 0 {
				return a.removeEach(ctx, ids, c.Destroy)
			}
			return a.reportDeletion(c.DestroyMatching(ctx, which))
		}),
	}
	cmd.Flags().Var(nonEmpty{&which.Job}, "job", "destroy the sandboxes of the job `NAME`, and leave the job open")
	cmd.Flags().VarP(pairs{into: &which.Labels}, "label", "l", "destroy the sandboxes with this label (repeatable)")
	return cmd
}

func (a *app) reportDeletion(deletion *api.Deletion, err error) error {
	if err != nil {
		return err
	}
	return a.report(deletion, []string{"destroyed " + english.Plural(deletion.Count, "sandbox", "sandboxes")})
}

// removeEach goes on past failures, and reports the names that were removed.
func (a *app) removeEach(ctx context.Context, names []string, remove func(context.Context, string) error) error {
	failures := make([]error, len(names))
	var calls errgroup.Group
	calls.SetLimit(destroysAtOnce)
	for i, name := range names {
		calls.Go(func() error {
			if err := remove(ctx, name); err != nil {
				failures[i] = fmt.Errorf("remove %s: %w", name, err)
			}
			return nil
		})
	}
	_ = calls.Wait()
	removed := []string{}
	for i, name := range names {
		if failures[i] == nil {
			removed = append(removed, name)
		}
	}
	return errors.Join(append(failures, a.report(map[string][]string{"removed": removed}))...)
}

func (a *app) ttlCommand() *cobra.Command {
	var ttl seconds
	return &cobra.Command{
		Use:     "ttl ID DURATION",
		Short:   "Set how long a sandbox has left, and print when it ends",
		Example: "  sandlot ttl $id 2h",
		Args:    cobra.MatchAll(takes(2, 2), durationArgument(1, &ttl)),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			sandbox, err := c.SetTTL(ctx, args[0], api.TTLRequest{TTLSeconds: float64(ttl)})
			if err != nil {
				return err
			}
			return a.report(sandbox, []string{sandbox.ExpiresAt.Local().Format(time.RFC3339)})
		}),
	}
}

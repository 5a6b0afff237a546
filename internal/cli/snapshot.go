package cli

import (
	"context"
	"os"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) snapshotCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "snapshot",
		Short: "Save sandboxes, and manage what was saved",
		Long:  "Save sandboxes, and manage what was saved. A SNAPSHOT is an ID or a name.",
		Example: `  sandlot snapshot create $id --name ready
  sandlot fork --snapshot ready --count 8`,
	}, a.snapshotCreateCommand(), a.snapshotListCommand(), a.snapshotSetCommand(), a.snapshotRemoveCommand(), a.snapshotScheduleCommand(),
		a.diffCommand("SNAPSHOT", "a snapshot apart from its image", "  sandlot snapshot diff step-2 --from step-1", (*client.Client).DiffSnapshot),
		a.snapshotTagCommand(),
		a.pushCommand("SNAPSHOT", "  sandlot snapshot push ready example.com/team/task:v2", func(ref string) api.PushRequest { return api.PushRequest{Snapshot: ref} }))
}

func (a *app) snapshotCreateCommand() *cobra.Command {
	var req api.SnapshotRequest
	cmd := &cobra.Command{
		Use:     "create [flags] ID",
		Short:   "Save a sandbox, which runs on, and print the snapshot's ID",
		Example: "  snap=$(sandlot snapshot create $id --memory --ttl 2h)",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			snap, err := c.CreateSnapshot(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.report(snap, []string{snap.ID})
		}),
	}
	cmd.Flags().Var(nonEmpty{&req.Name}, "name", "call it `NAME`, and keep it until it is removed")
	cmd.Flags().BoolVar(&req.Memory, "memory", false, "save the processes too")
	cmd.Flags().Var((*seconds)(&req.TTLSeconds), "ttl", "remove it after this long (default, with no name: with its job, or after 24h)")
	cmd.Flags().VarP(pairs{into: &req.Labels}, "label", "l", "tag the snapshot (repeatable)")
	return cmd
}

func (a *app) snapshotListCommand() *cobra.Command {
	var req api.SnapshotListRequest
	var quiet bool
	cmd := &cobra.Command{
		Use:     "ls [flags] [SNAPSHOT]",
		Short:   "List snapshots, oldest first, or show one",
		Example: "  sandlot snapshot ls --sandbox $id",
		Args:    takes(0, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 1 {
				snap, err := c.GetSnapshot(ctx, args[0])
				if err != nil {
					return err
				}
				return a.report(snap, snapshotRows(quiet, *snap)...)
			}
			all := api.SnapshotList{Snapshots: []api.Snapshot{}}
			for {
				page, err := c.ListSnapshots(ctx, req)
				if err != nil {
					return err
				}
				all.Snapshots = append(all.Snapshots, page.Snapshots...)
				if req.Cursor = page.Next; req.Cursor == "" {
					return a.report(all, snapshotRows(quiet, all.Snapshots...)...)
				}
			}
		}),
	}
	cmd.Flags().Var(nonEmpty{&req.SandboxID}, "sandbox", "list only snapshots of the sandbox `ID`")
	cmd.Flags().Var(nonEmpty{&req.Job}, "job", "list only snapshots of the job `NAME`")
	cmd.Flags().VarP(pairs{into: &req.Labels}, "label", "l", "list only snapshots with this label (repeatable)")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only IDs")
	return cmd
}

func snapshotRows(onlyIDs bool, snapshots ...api.Snapshot) (rows [][]string) {
	if !onlyIDs {
		rows = append(rows, []string{"ID", "NAME", "HAS", "SANDBOX", "IMAGE", "LAYERS", "SIZE", "TIER", "CREATED", "EXPIRES IN"})
	}
	for _, s := range snapshots {
		has, left := "files", "never"
		if s.Memory {
			has = "files, memory"
		}
		if !s.ExpiresAt.IsZero() {
			left = timeLeft(s.ExpiresAt)
		} else if s.Name == "" {
			left = "with its job"
		}
		row := []string{s.ID, s.Name, has, s.SandboxID, s.Image, strconv.Itoa(s.Layers), byteSize(s.SizeBytes), string(s.Tier), humanize.Time(s.CreatedAt), left}
		if onlyIDs {
			row = row[:1]
		}
		rows = append(rows, row)
	}
	return rows
}

func timeLeft(until time.Time) string { return max(time.Until(until), 0).Round(time.Second).String() }

func (a *app) snapshotSetCommand() *cobra.Command {
	var req api.SnapshotUpdate
	var ttl seconds
	cmd := &cobra.Command{
		Use:     "set [flags] SNAPSHOT",
		Short:   "Name a snapshot, or set how long it has left",
		Example: "  sandlot snapshot set $snap --name best --ttl 72h",
		Args: cobra.MatchAll(takes(1, 1), func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("ttl") {
				req.TTLSeconds = (*float64)(&ttl)
			} else if req.Name == "" {
				return usageError(cmd, "give --name or --ttl")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			snap, err := c.UpdateSnapshot(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.report(snap, snapshotRows(false, *snap)...)
		}),
	}
	cmd.Flags().Var(nonEmpty{&req.Name}, "name", "call it `NAME`")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "remove the snapshot that has that name")
	cmd.Flags().Var(&ttl, "ttl", "remove it this long from now; 0 is the default of a new snapshot")
	return cmd
}

func (a *app) snapshotRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm SNAPSHOT...",
		Short:   "Remove snapshots, which harms nothing that was made from them",
		Example: "  sandlot snapshot rm ready",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, refs []string) error {
			return a.removeEach(ctx, refs, c.DeleteSnapshot)
		}),
	}
}

func (a *app) snapshotScheduleCommand() *cobra.Command {
	var req api.SnapshotSchedule
	cmd := &cobra.Command{
		Use:     "schedule [flags] ID INTERVAL",
		Short:   "Save a sandbox again and again; an interval of 0 stops that",
		Example: "  sandlot snapshot schedule $id 5m --keep 6",
		Args:    cobra.MatchAll(takes(2, 2), durationArgument(1, (*seconds)(&req.IntervalSeconds))),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.ScheduleSnapshots(ctx, args[0], req))
		}),
	}
	cmd.Flags().IntVar(&req.Keep, "keep", 0, "how many of the newest stay (default 3)")
	cmd.Flags().BoolVar(&req.Memory, "memory", false, "save the processes too")
	return cmd
}

func (a *app) snapshotTagCommand() *cobra.Command {
	var changesOnly bool
	cmd := &cobra.Command{
		Use:     "tag [flags] SNAPSHOT NAME",
		Short:   "Make an image of a snapshot's files",
		Example: "  sandlot snapshot tag ready task:17",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			image, err := c.TagSnapshot(ctx, args[0], api.TagRequest{Image: args[1], ChangesOnly: changesOnly})
			if err != nil {
				return err
			}
			return a.report(image, imageRows(*image)...)
		}),
	}
	cmd.Flags().BoolVar(&changesOnly, "changes-only", false, "make a layer: only what differs from the snapshot's image and layers")
	return cmd
}

func (a *app) pushCommand(subject, example string, request func(string) api.PushRequest) *cobra.Command {
	return &cobra.Command{
		Use:     "push " + subject + " REFERENCE",
		Short:   "Send it to a registry as an OCI image, and print its digest",
		Example: example,
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			req := request(args[0])
			req.Reference = args[1]
			progress := pullBar{label: printable(args[1]), hidden: !isTerminal(os.Stderr)}
			pushed, err := c.PushImage(ctx, req, progress.show)
			if progress.clear(); err != nil {
				return err
			}
			return a.report(pushed, []string{pushed.Digest})
		}),
	}
}

func (a *app) diffCommand(subject, what, example string, diff func(*client.Client, context.Context, string, api.DiffRequest) (*api.Diff, error)) *cobra.Command {
	var req api.DiffRequest
	cmd := &cobra.Command{
		Use:     "diff [flags] " + subject,
		Short:   "List the paths that set " + what,
		Example: example,
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			changes, err := diff(c, ctx, args[0], req)
			if err != nil {
				return err
			}
			if changes.Truncated && !a.json {
				defer warn("there are more changes: raise --limit, or narrow them with --path")
			}
			var rows [][]string
			for _, change := range changes.Changes {
				rows = append(rows, []string{string(change.Kind), change.Path})
			}
			return a.report(changes, rows...)
		}),
	}
	cmd.Flags().Var(nonEmpty{&req.From}, "from", "compare with `SNAPSHOT` instead")
	cmd.Flags().StringVar(&req.Path, "path", "", "list only changes at and beneath `PATH`")
	cmd.Flags().IntVar(&req.Limit, "limit", api.DefaultDiffSize, "the most changes to list")
	return cmd
}

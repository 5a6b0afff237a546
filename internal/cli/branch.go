package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const filesOnlyUsage = "leave out the processes of a snapshot that has them"

func (a *app) forkCommand() *cobra.Command {
	var req api.ForkRequest
	var snapshot string
	cmd := &cobra.Command{
		Use:   "fork [flags] ID | fork [flags] --snapshot SNAPSHOT",
		Short: "Make copies of a sandbox or a snapshot, all or none, and print one ID a line",
		Example: `  sandlot fork $id --count 8 --memory
  sandlot fork --snapshot ready --job rollouts`,
		Args: cobra.MatchAll(takes(0, 1), func(cmd *cobra.Command, ids []string) error {
			if (snapshot != "") == (len(ids) > 0) {
				return usageError(cmd, "give either an ID or --snapshot")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			return a.createBatch(ctx, c, "", func(ctx context.Context) (*api.Batch, error) {
				if snapshot != "" {
					return c.ForkSnapshot(ctx, snapshot, req)
				}
				return c.Fork(ctx, ids[0], req)
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(nonEmpty{&snapshot}, "snapshot", "copy `SNAPSHOT` instead of a sandbox")
	flags.IntVar(&req.Count, "count", 1, "how many copies")
	flags.BoolVar(&req.Memory, "memory", false, "have the processes continue in each")
	flags.BoolVar(&req.FilesOnly, "files-only", false, filesOnlyUsage)
	flags.Var(nonEmpty{&req.Job}, "job", "join the job `NAME` (default the source's)")
	flags.Var((*seconds)(&req.TTLSeconds), "ttl", "destroy each after this long (default what the source was created with)")
	flags.VarP(pairs{into: &req.Labels}, "label", "l", "tag each (repeatable)")
	flags.VarP(pairs{into: &req.Env, inherits: true}, "env", "e", "set a variable for new commands (repeatable)")
	addSecretFlag(flags, &req.Secrets)
	return cmd
}

func (a *app) resetCommand() *cobra.Command {
	var req api.ResetRequest
	cmd := &cobra.Command{
		Use:   "reset [flags] ID [SNAPSHOT]",
		Short: "Take a sandbox back to a snapshot, or to its start",
		Example: `  sandlot reset $id
  sandlot reset $id step-3`,
		Args: cobra.MatchAll(takes(1, 2), func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 {
				if req.Snapshot = args[1]; req.Snapshot == "" {
					return usageError(cmd, "the snapshot's name is empty")
				}
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.Reset(ctx, args[0], req))
		}),
	}
	cmd.Flags().BoolVar(&req.FilesOnly, "files-only", false, filesOnlyUsage)
	return cmd
}

// reportQuietly prints the sandbox only under --json.
func (a *app) reportQuietly(value any, err error) error {
	if err != nil {
		return err
	}
	return a.report(value)
}

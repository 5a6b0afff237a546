package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) filesCommand() *cobra.Command {
	var user string
	cmd := group(&cobra.Command{
		Use:   "files",
		Short: "List, move, remove and watch a sandbox's files",
		Long:  "List, move, remove and watch a sandbox's files, as its root and with no program of its image.",
		Example: `  sandlot files ls $id /work
  sandlot files watch -r $id /work`,
	}, a.filesListCommand(&user), a.filesStatCommand(&user), a.filesMakeDirCommand(&user), a.filesMoveCommand(&user), a.filesRemoveCommand(&user), a.filesWatchCommand(&user))
	cmd.PersistentFlags().StringVarP(&user, "user", "u", "", "the `USER` who owns what is made, and whose home ~ is (default the sandbox's)")
	return cmd
}

func (a *app) filesListCommand(user *string) *cobra.Command {
	req := api.DirRequest{Path: "."}
	cmd := &cobra.Command{
		Use:     "ls [flags] ID [PATH]",
		Short:   "List a directory, or the working directory",
		Example: "  sandlot files ls --depth 2 $id /work",
		Args:    takes(1, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if req.User = *user; len(args) > 1 {
				req.Path = args[1]
			}
			listing, err := c.ListDir(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.report(listing, fileRows(listing.Entries...)...)
		}),
	}
	cmd.Flags().IntVar(&req.Depth, "depth", 1, "list `N` levels")
	return cmd
}

func fileRows(files ...api.FileInfo) [][]string {
	rows := [][]string{{"TYPE", "MODE", "OWNER", "SIZE", "MODIFIED", "PATH"}}
	for _, f := range files {
		if f.Type == api.FileSymlink {
			f.Path += " -> " + f.Target
		}
		rows = append(rows, []string{
			string(f.Type), fmt.Sprintf("%04o", f.Mode), f.Owner + ":" + f.Group, strconv.FormatInt(f.Size, 10), f.ModifiedAt.Local().Format(time.DateTime), f.Path,
		})
	}
	return rows
}

func (a *app) filesStatCommand(user *string) *cobra.Command {
	return &cobra.Command{
		Use:     "stat [flags] ID PATH",
		Short:   "Describe a file, directory or link",
		Example: "  sandlot files stat $id /etc/passwd",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			info, err := c.Stat(ctx, args[0], api.PathRequest{Path: args[1], User: *user})
			if err != nil {
				return err
			}
			rows := fileRows(*info)
			for _, name := range slices.Sorted(maps.Keys(info.Attributes)) {
				rows = append(rows, []string{"user." + name + "=" + info.Attributes[name]})
			}
			return a.report(info, rows...)
		}),
	}
}

func (a *app) filesMakeDirCommand(user *string) *cobra.Command {
	return &cobra.Command{
		Use:     "mkdir [flags] ID PATH",
		Short:   "Make a new directory, and its parents",
		Example: "  sandlot files mkdir $id /work/out",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.MakeDir(ctx, args[0], api.PathRequest{Path: args[1], User: *user}))
		}),
	}
}

func (a *app) filesMoveCommand(user *string) *cobra.Command {
	return &cobra.Command{
		Use:     "mv [flags] ID PATH NEW_PATH",
		Short:   "Rename a file or directory",
		Example: "  sandlot files mv $id /work/out /work/old/out",
		Args:    takes(3, 3),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.Move(ctx, args[0], api.MoveRequest{From: args[1], To: args[2], User: *user}))
		}),
	}
}

func (a *app) filesRemoveCommand(user *string) *cobra.Command {
	return &cobra.Command{
		Use:     "rm [flags] ID PATH",
		Short:   "Remove a file or a whole directory, if it exists",
		Example: "  sandlot files rm $id /work/old",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(map[string]string{"removed": args[1]}, c.Remove(ctx, args[0], api.PathRequest{Path: args[1], User: *user}))
		}),
	}
}

func (a *app) filesWatchCommand(user *string) *cobra.Command {
	var req api.WatchRequest
	cmd := &cobra.Command{
		Use:     "watch [flags] ID PATH",
		Short:   "Print the changes in a directory until interrupted",
		Example: "  sandlot files watch -r $id /work",
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			req.Path, req.User, req.Describe = args[1], *user, a.json
			return c.WatchDir(ctx, args[0], req, func(event api.FileEvent) error {
				if event.Type == api.WatchStarted {
					return a.report(event, []string{string(event.Type)})
				}
				return a.report(event, []string{string(event.Type), event.Name})
			})
		}),
	}
	cmd.Flags().BoolVarP(&req.Recursive, "recursive", "r", false, "take in the directories beneath, new ones too")
	return cmd
}

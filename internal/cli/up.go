package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/cli/dockernode"
	"github.com/sandlot-rl/sandlot/internal/version"
)

func (a *app) upCommand() *cobra.Command {
	var settings dockernode.Settings
	cmd := &cobra.Command{
		Use:   "up [flags] [-- FLAGS OF SERVE]",
		Short: "Run a node in Docker, as on macOS, and print how to reach it",
		Long: `Run a node in Docker, as on macOS, and print how to reach it.

The container is as good as privileged, and its port is on loopback alone. If it
is there already, it is left as it is. Its sandboxes end when it stops.`,
		Example: `  eval "$(sandlot up)" && sandlot run -- uname -a
  sandlot up --port 8080 -- --pool 4`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return usageError(cmd, "unexpected argument %q: flags of serve go after --", args[0])
			}
			settings.Flags = args
			exact := len(args) > 0 || slices.ContainsFunc([]string{"port", "base", "packages"}, cmd.Flags().Changed)
			n, err := dockernode.Up(cmd.Context(), settings, exact, func(news string) {
				if !a.json {
					warn("%s", news)
				}
			})
			if err != nil {
				return err
			}
			warnOfAnotherVersion(cmd.Context(), n)
			return a.report(n, []string{"export SANDLOT_URL=" + n.URL + " SANDLOT_API_KEY=" + n.Key})
		},
	}
	cmd.Flags().Uint16Var(&settings.Port, "port", 7070, "listen on this `PORT` of 127.0.0.1; 0 picks a free one")
	cmd.Flags().Var(nonEmpty{&settings.Base}, "base", "build the node's image, which is also its image host, on `IMAGE` (default debian:13-slim)")
	cmd.Flags().StringSliceVar(&settings.Packages, "packages", nil, "install these Debian `PACKAGES` in it (default ca-certificates,criu,runsc,xz-utils)")
	return cmd
}

func warnOfAnotherVersion(ctx context.Context, n *dockernode.Node) {
	c, err := client.New(n.URL, n.Key, client.WithRetryFor(0))
	if err != nil {
		return
	}
	defer c.Close()
	// One that takes only signed requests does not say.
	if info, err := c.Info(ctx); err == nil && info.Version != version.String() {
		warn("the node is version %s, and this program %s; to replace it, and end its sandboxes, run sandlot down first", info.Version, version.String())
	}
}

func (a *app) downCommand() *cobra.Command {
	var purge bool
	cmd := &cobra.Command{
		Use:     "down [flags]",
		Short:   "Remove the node that up has started, and its sandboxes",
		Example: "  sandlot down\n  sandlot down --purge",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			removed, err := dockernode.Down(cmd.Context(), purge)
			if err != nil || !a.json {
				return err
			}
			return a.report(map[string]bool{"removed": removed})
		},
	}
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete its images, snapshots and keys, which otherwise stay for the next up")
	return cmd
}

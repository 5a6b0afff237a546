//go:build !linux

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

var errNeedsLinux = api.Errorf(api.CodeHostUnsupported,
	`sandboxes need Linux: start a node in Docker with eval "$(sandlot up)", or run sandlot serve on a Linux machine and set SANDLOT_URL and SANDLOT_API_KEY here`)

func (a *app) connectLocally(context.Context) (*client.Client, error) { return nil, errNeedsLinux }

func (a *app) attachLocally(context.Context) (*client.Client, error) { return nil, errNeedsLinux }

func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{a.serveCommand(), a.gatewayCommand(), a.doctorCommand(), linuxOnlyCommand("config", "Check the config file, and list its settings"),
		linuxOnlyCommand("unshare", "Run a command with the IDs of a rootless node, as to remove its files")}
}

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "serve",
		Short:              "Run a node and serve its API (Linux only)",
		Example:            "  sudo sandlot serve --listen 127.0.0.1:7070",
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errNeedsLinux },
	}
}

func (a *app) gatewayCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "gateway",
		Short:              "Serve the API of a cluster of nodes (Linux only)",
		Example:            "  sandlot gateway --nodes http://a:7070,http://b:7070",
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errNeedsLinux },
	}
}

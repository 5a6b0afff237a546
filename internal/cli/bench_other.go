//go:build !linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
)

func (a *app) benchCommand() *cobra.Command {
	return linuxOnlyCommand("bench", "Measure speed and memory, beside Docker and runc")
}

func (a *app) demoCommand() *cobra.Command {
	return linuxOnlyCommand("demo", "Run a few hundred programs in sandboxes, contain some that misbehave, and grade two agents")
}

func (a *app) drillCommand() *cobra.Command {
	return linuxOnlyCommand("drill", "Break each part of a temporary cluster under load, and check that it copes")
}

func (a *app) doctorCommand() *cobra.Command {
	return linuxOnlyCommand("doctor", "Say what this host lacks, and how to get it")
}

// linuxOnlyCommand stands in for a command that runs sandboxes on this very machine.
func linuxOnlyCommand(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Short:              short + " (Linux only)",
		Example:            "  sudo sandlot " + name,
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return api.Errorf(api.CodeHostUnsupported, "sandboxes need Linux: run sandlot %s on a Linux machine", name)
		},
	}
}

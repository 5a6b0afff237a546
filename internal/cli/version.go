package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version; info has the server's",
		Example: "  sandlot version",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return a.report(
				map[string]string{"version": version.String(), "release": version.Release, "platform": platform, "go": runtime.Version()},
				[]string{fmt.Sprintf("sandlot %s %s %s", version.String(), platform, runtime.Version())})
		},
	}
}

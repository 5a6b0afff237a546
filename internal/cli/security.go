package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func addNetworkFlags(flags *pflag.FlagSet, network *api.Network) {
	flags.StringSliceVar(&network.Allow, "allow", nil, "let it reach `DESTINATION`: a name, *.suffix, address, CIDR or *, each with or without :port (repeatable)")
	flags.StringSliceVar(&network.Except, "except", nil, "leave the IPv4 address or `CIDR` out of --allow * (repeatable)")
	flags.Float64Var(&network.MBps, "network-mbps", 0, "limit on MiB sent a second, and on MiB received; needs --allow")
}

func addSecurityFlags(flags *pflag.FlagSet, req *api.CreateRequest) {
	req.Network = new(api.Network)
	addNetworkFlags(flags, req.Network)
	flags.Var(nonEmpty{(*string)(&req.Profile)}, "profile", "`PROFILE`: default, or strict, with no-new-privileges, a tighter filter and read-only system directories")
	flags.Var((*jsonFile)(&req.Seccomp), "seccomp", "narrow the filter by a profile in Docker's format")
	flags.StringSliceVar(&req.DenyPrograms, "deny-program", nil, "kill programs called `NAME` as they start (repeatable)")
	flags.StringArrayVar(&req.Watch, "watch", nil, "report any open at or beneath `PATH` (repeatable)")
}

// jsonFile is a flag that holds the file which it names.
type jsonFile json.RawMessage

func (j *jsonFile) Type() string { return "FILE" }

func (j *jsonFile) String() string { return "" }

func (j *jsonFile) Set(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), api.MaxSeccompBytes+1))
	if err == nil && len(text) > api.MaxSeccompBytes {
		return fmt.Errorf("it is over %d KiB", api.MaxSeccompBytes>>10)
	}
	if err == nil {
		err = json.Unmarshal(text, (*json.RawMessage)(j))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not JSON: %w", 1+strings.Count(string(text[:syntax.Offset]), "\n"), err)
	}
	return err
}

func (a *app) networkCommand() *cobra.Command {
	var req api.Network
	var none bool
	cmd := &cobra.Command{
		Use:   "network [flags] ID",
		Short: "Replace what a sandbox may reach, and cut its other connections",
		Example: `  sandlot network $id --allow pypi.example:443 --allow '*.cdn.example'
  sandlot network $id --none`,
		Args: cobra.MatchAll(takes(1, 1), func(cmd *cobra.Command, _ []string) error {
			if none == (len(req.Allow) > 0) {
				return usageError(cmd, "give either --allow or --none")
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			return a.reportQuietly(c.SetNetwork(ctx, args[0], req))
		}),
	}
	addNetworkFlags(cmd.Flags(), &req)
	cmd.Flags().BoolVar(&none, "none", false, "let it reach nothing")
	return cmd
}

func (a *app) auditCommand() *cobra.Command {
	var req api.FindingsRequest
	var admin bool
	cmd := &cobra.Command{
		Use:     "audit [flags] [ID]",
		Short:   "List the signs of cheating, oldest first, also of sandboxes that are gone",
		Example: "  sandlot audit --job run-7\n  sandlot audit --admin",
		Args:    takes(0, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, ids []string) error {
			if admin {
				return a.printAuditLog(ctx, c)
			}
			if len(ids) == 1 {
				req.SandboxID = cmp.Or(ids[0], "-") // an unset shell variable selects nothing
			}
			all := api.FindingList{Findings: []api.Finding{}}
			for {
				page, err := c.Findings(ctx, req)
				if err != nil {
					return err
				}
				all.Findings = append(all.Findings, page.Findings...)
				if req.Cursor = page.Next; req.Cursor == "" {
					return a.report(all, findingLines(all.Findings)...)
				}
			}
		}),
	}
	cmd.Flags().Var(nonEmpty{&req.Job}, "job", "list only those of the job `NAME`")
	cmd.Flags().Var(nonEmpty{&req.Project}, "project", "list only those of the project `NAME`")
	cmd.Flags().BoolVar(&admin, "admin", false, "list the administrative actions instead")
	return cmd
}

func findingLines(findings []api.Finding) (rows [][]string) {
	line := func(format string, args ...any) { rows = append(rows, []string{fmt.Sprintf(format, args...)}) }
	for _, f := range findings {
		line("%s  %s  %s  (%s)", f.SandboxID, f.Rule, humanize.Time(f.Time), f.Response)
		line("  command:  %s", f.Command)
		line("  evidence: %s", f.Evidence)
		for _, feature := range f.Features {
			line("  feature:  %s is %g, against %g", feature.Name, feature.Value, feature.Typical)
		}
	}
	return rows
}

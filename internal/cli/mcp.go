package cli

import (
	"errors"
	"log/slog"
	"os"
	"path"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
)

const (
	minMCPOutputBytes = 256
	maxMCPOutputBytes = 256 << 10
)

func (a *app) mcpCommand() *cobra.Command {
	opts := mcp.DefaultOptions()
	var entrance mcpDoor
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Offer sandboxes to an MCP client",
		Long: `Offer sandboxes to an MCP client, on stdin and stdout or, with --listen, over HTTP.

The flags say what each sandbox is like, and the model cannot change that. A session
sees only its own sandboxes and snapshots, and they end with it.

Over HTTP a client sends a bearer key: ` + mcpKeyVariable + ` if that is set, or else
a key of the server at SANDLOT_URL, which its sandboxes are then made with.`,
		Example: `  sandlot mcp --image python:3.12 --allow example.com
  ` + mcpKeyVariable + `=choose-a-long-secret sandlot mcp --listen 127.0.0.1:7071`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := settleMCPOptions(cmd, &opts); err != nil {
				return err
			}
			if entrance.address != "" {
				return a.serveMCP(cmd.Context(), entrance, opts)
			}
			c, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			return mcp.ServeStream(cmd.Context(), c, opts, os.Stdin, a.stdout)
		},
	}
	flags := cmd.Flags()
	addMCPFlags(flags, &opts)
	flags.Var(nonEmpty{&entrance.address}, "listen", "serve HTTP on `ADDRESS`; port 0 picks a free one")
	flags.Var(nonEmpty{&entrance.certFile}, "tls-cert", "serve HTTPS with the certificate chain in the PEM `FILE`")
	flags.Var(nonEmpty{&entrance.keyFile}, "tls-key", "its private key's PEM `FILE`")
	return cmd
}

func addMCPFlags(flags *pflag.FlagSet, opts *mcp.Options) {
	ofCreate := pflag.NewFlagSet("create", pflag.ContinueOnError)
	addCreateFlags(ofCreate, &opts.Sandbox)
	ofCreate.VisitAll(func(flag *pflag.Flag) {
		// The session decides on these.
		if !slices.Contains([]string{"job", "ttl", "snapshot-every", "snapshot-keep", "snapshot-memory"}, flag.Name) {
			flags.AddFlag(flag)
		}
	})
	flags.StringArrayVar(&opts.Images, "allow-image", nil, "let the model choose an image that matches `PATTERN`, such as python:*, or * for any (repeatable)")
	flags.IntVar(&opts.MaxSandboxes, "max-sandboxes", opts.MaxSandboxes, "the most sandboxes of one session")
	flags.IntVar(&opts.MaxSnapshots, "max-snapshots", opts.MaxSnapshots, "the most snapshots of one session")
	flags.IntVar(&opts.OutputBytes, "max-output-bytes", opts.OutputBytes, "the most of a command's stdout, and of its stderr, that the model gets; a read gets twice that")
	flags.IntVar(&opts.MaxSessions, "max-sessions", opts.MaxSessions, "the most HTTP sessions of one key")
	flags.Var(period{&opts.Timeout}, "timeout", "kill a command after this long, unless the model asks otherwise")
	flags.Var(period{&opts.MaxTimeout}, "max-timeout", "the longest that it may ask for")
	flags.Var(period{&opts.Lease}, "lease", "how long sandboxes outlive this process if it is killed")
	flags.Var(period{&opts.SessionTimeout}, "session-timeout", "end an HTTP session that has had no request open for this long")
}

// period is a flag like seconds, for a time.Duration of moderate length.
type period struct{ into *time.Duration }

func (p period) Type() string { return "duration" }

func (p period) String() string { return p.into.String() }

func (p period) Set(text string) error {
	var value seconds
	if err := value.Set(text); err != nil {
		return err
	} else if value < 1 || value.duration() > 72*time.Hour {
		return errors.New("want from 1s to 72h")
	}
	*p.into = value.duration()
	return nil
}

func settleMCPOptions(cmd *cobra.Command, opts *mcp.Options) error {
	flags := cmd.Flags()
	opts.Sandbox, opts.Logger = withoutUnset(opts.Sandbox), slog.New(slog.NewTextHandler(os.Stderr, nil))
	// The default of either timeout gives way to a choice of the other.
	if !flags.Changed("timeout") {
		opts.Timeout = min(opts.Timeout, opts.MaxTimeout)
	} else if !flags.Changed("max-timeout") {
		opts.MaxTimeout = max(opts.Timeout, opts.MaxTimeout)
	}
	switch {
	case opts.Timeout > opts.MaxTimeout:
		return usageError(cmd, "--timeout is over --max-timeout")
	case opts.MaxSandboxes < 1 || opts.MaxSandboxes > api.MaxPageSize:
		return usageError(cmd, "--max-sandboxes must be from 1 to %d", api.MaxPageSize)
	case opts.MaxSnapshots < 0 || opts.MaxSnapshots > api.MaxPageSize:
		return usageError(cmd, "--max-snapshots must be from 0 to %d", api.MaxPageSize)
	case opts.MaxSessions < 1:
		return usageError(cmd, "--max-sessions must be at least 1")
	case opts.OutputBytes < minMCPOutputBytes || opts.OutputBytes > maxMCPOutputBytes:
		return usageError(cmd, "--max-output-bytes must be from %d to %d", minMCPOutputBytes, maxMCPOutputBytes)
	case opts.Sandbox.Image != "" && opts.Sandbox.Snapshot != "":
		return usageError(cmd, "give --image or --snapshot, not both")
	}
	for _, pattern := range opts.Images {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return usageError(cmd, "--allow-image %q is no pattern", pattern)
		}
	}
	for _, name := range []string{"tls-cert", "tls-key", "session-timeout", "max-sessions"} {
		if flags.Changed(name) && !flags.Changed("listen") {
			return usageError(cmd, "--%s needs --listen", name)
		}
	}
	return nil
}

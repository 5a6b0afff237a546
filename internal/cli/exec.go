package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const statusHelp = `Stdin, stdout, stderr and the exit status are the command's. A signal gives 128
plus its number, and a timeout 124. Sandlot's own failures give 125, a program
that cannot be run 126, and one that is not found 127.`

const platformBlame = "the platform is to blame: pressure on the node, or a wait for the image's files, ended this command"

// execOptions are what run and exec have in common.
type execOptions struct {
	req     api.ExecRequest
	noStdin bool
}

func (a *app) addExecFlags(cmd *cobra.Command, opts *execOptions) {
	a.passesStatus[cmd] = true
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program's name is the program's
	flags.StringVarP(&opts.req.Command, "command", "c", "", "run `TEXT` in a shell, in place of a program")
	flags.VarP((*seconds)(&opts.req.TimeoutSeconds), "timeout", "t", "kill the command and all it started after this long")
	flags.Int64Var(&opts.req.MaxOutputBytes, "max-output-bytes", 0, "keep only the head and tail of longer output (default no cap, or 1 MiB with --json)")
	flags.BoolVarP(&opts.noStdin, "no-stdin", "n", false, "leave stdin unread; the command's input is empty")
}

func (opts *execOptions) setProgram(cmd *cobra.Command, argv []string) error {
	if (len(argv) == 0) == (opts.req.Command == "") {
		return usageError(cmd, "give either a program after -- or shell text with -c")
	}
	opts.req.Argv = argv
	return nil
}

// setProgramAfterID takes ID [flags] PROGRAM, as parsing stopped at the ID and flags may follow it too.
func (opts *execOptions) setProgramAfterID(cmd *cobra.Command, args []string) error {
	argv := args[1:]
	if cmd.ArgsLenAtDash() < 0 {
		if err := cmd.Flags().Parse(argv); err != nil {
			return usageError(cmd, "%v", err)
		}
		if argv = cmd.Flags().Args(); cmd.Flags().Changed("help") {
			return pflag.ErrHelp // cobra prints the help
		}
	}
	return opts.setProgram(cmd, argv)
}

func (a *app) execCommand() *cobra.Command {
	var opts execOptions
	cmd := &cobra.Command{
		Use:   "exec [flags] ID -- PROGRAM [ARG...]",
		Short: "Run a command in a sandbox",
		Long:  "Run a command in a sandbox. Ctrl-C kills it and all that it started.\n\n" + statusHelp,
		Example: `  sandlot exec $id -- ls -l /tmp
  sandlot exec $id --timeout 5m -c 'make && make test'
  sandlot exec $id --shell main -c 'cd /tmp && export MODE=fast'`,
		Args: takes(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := opts.setProgramAfterID(cmd, args); err != nil {
				return err
			}
			c, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			result, err := a.execute(cmd.Context(), c, args[0], opts)
			if err != nil {
				return err
			}
			return a.reportResult(result, opts)
		},
	}
	a.addExecFlags(cmd, &opts)
	cmd.Flags().StringVar(&opts.req.Shell, "shell", "", "run -c in the persistent shell `NAME`, where directory and variables carry over; piped stdin is read to its end first")
	addProcessFlags(cmd.Flags(), &opts.req.Env, &opts.req.User, &opts.req.Cwd)
	return cmd
}

// execute passes output on as it comes or, under --json, gathers it in the result.
func (a *app) execute(ctx context.Context, c *client.Client, id string, opts execOptions) (*api.ExecResult, error) {
	var stdin io.Reader
	if !opts.noStdin {
		stdin = commandInput()
	}
	// A persistent shell takes its input whole, before the command starts.
	if opts.req.Shell != "" && stdin != nil {
		if !isTerminal(os.Stdin) {
			var err error
			if opts.req.Stdin, err = readWholeInput(ctx); err != nil {
				return nil, err
			}
		}
		stdin = nil
	}
	if !a.json {
		return c.Run(ctx, id, opts.req, stdin, a.stdout, interruptible{ctx, os.Stderr})
	}
	if opts.req.MaxOutputBytes == 0 {
		opts.req.MaxOutputBytes = api.DefaultMaxOutputBytes
	}
	var stdout, stderr strings.Builder
	result, err := c.Run(ctx, id, opts.req, stdin, &stdout, &stderr)
	if err != nil {
		return nil, err
	}
	result.Stdout, result.Stderr = stdout.String(), stderr.String()
	return result, nil
}

func readWholeInput(ctx context.Context) (string, error) {
	input, err := openInput(ctx, "-")
	if err != nil {
		return "", err
	}
	defer input.Close()
	whole, err := io.ReadAll(io.LimitReader(input, api.MaxStdinBytes+1))
	if err != nil {
		return "", api.Errorf(api.CodeInvalidRequest, "read stdin: %w", err)
	}
	if len(whole) > api.MaxStdinBytes {
		return "", api.Errorf(api.CodeTooLarge, "a persistent shell takes at most %d MiB of stdin; copy more in as a file", api.MaxStdinBytes>>20)
	}
	return string(whole), nil
}

// reportResult says what the exit status alone cannot, and returns that status.
func (a *app) reportResult(result *api.ExecResult, opts execOptions) error {
	if !a.json {
		explain(result, opts)
	} else if err := a.report(result); err != nil {
		return err
	}
	return conclusion(result)
}

// conclusion returns the exit status for a result, and says if the command was not at fault.
func conclusion(result *api.ExecResult) error {
	if result.Fault != nil {
		warn("the platform is to blame: %s", result.Fault.Detail)
		return exitStatus(statusSandlotFailed)
	} else if result.Blame == api.BlamePlatform {
		warn(platformBlame)
	}
	if result.Outcome == api.OutcomeTimedOut {
		return exitStatus(statusTimedOut)
	}
	return exitStatus(result.ExitCode)
}

func explain(result *api.ExecResult, opts execOptions) {
	if result.Truncated {
		warn("the middle of the output was cut; in all, stdout had %d bytes and stderr %d", result.StdoutBytes, result.StderrBytes)
	}
	if use := result.Memory; use != nil && result.Blame != api.BlamePlatform {
		warn("out of memory: the limit of %s killed a process (peak %s)", byteSize(use.LimitBytes), byteSize(use.PeakBytes))
	}
	if result.DeniedProgram != "" {
		warn("%q was killed as it started: the sandbox denies that program", result.DeniedProgram)
	}
	if result.Shell != nil && result.Shell.Restarted {
		warn("the shell %s had ended, so this command got a fresh one", opts.req.Shell)
	}
	if result.Shell != nil && result.Shell.Ended {
		warn("the shell %s ended; the next command gets a fresh one", opts.req.Shell)
	}
	switch result.Outcome {
	case api.OutcomeTimedOut:
		warn("timed out after %v", cmp.Or(seconds(opts.req.TimeoutSeconds).duration(), seconds(result.DurationMS/1000).duration()))
	case api.OutcomeCancelled:
		warn("the command was cancelled")
	}
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

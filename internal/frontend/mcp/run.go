package mcp

import (
	"cmp"
	"context"
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/narrate"
)

const shellName = "mcp"

type runInput struct {
	SandboxID      string  `json:"sandbox_id"`
	Command        string  `json:"command" jsonschema:"Text for bash, or for sh where there is no bash. It may have many lines."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"When to kill the command and all that it started."`
}

type runOutput struct {
	Outcome  api.Outcome `json:"outcome" jsonschema:"exited, signaled, timed_out, out_of_memory or cancelled."`
	ExitCode int         `json:"exit_code"`
	Stdout   string      `json:"stdout"`
	Stderr   string      `json:"stderr"`
	Blame    api.Blame   `json:"blame,omitempty" jsonschema:"Whose fault a failure is: workload, client or platform."`
	Notes    []string    `json:"notes,omitempty"`

	story string
}

func (s *session) run(ctx context.Context, in runInput) (out runOutput, err error) {
	timeout, most := cmp.Or(in.TimeoutSeconds, s.opts.Timeout.Seconds()), s.opts.MaxTimeout.Seconds()
	if timeout < 0 || timeout > most {
		return out, invalid("timeout_seconds must be between 0 and %g; run anything longer in the background", most)
	} else if in.Command == "" {
		return out, invalid("command is empty")
	}
	if err := s.checkSandbox(ctx, in.SandboxID); err != nil {
		return out, err
	}
	ran, err := s.svc.Exec(ctx, in.SandboxID, api.ExecRequest{
		Command: in.Command, Shell: shellName, TimeoutSeconds: timeout, MaxOutputBytes: int64(s.opts.OutputBytes),
	})
	if err != nil {
		return out, err
	}
	out = runOutput{
		Outcome: ran.Outcome, ExitCode: ran.ExitCode, Blame: ran.Blame, Notes: narrate.Notes(ran), story: narrate.Command(ran),
		Stdout: narrate.Output(ran.Stdout, ran.StdoutBytes), Stderr: narrate.Output(ran.Stderr, ran.StderrBytes),
	}
	if ran.Outcome == api.OutcomeTimedOut {
		hint := fmt.Sprintf("it had %g seconds: give it more with timeout_seconds, up to %g, or run it in the background", timeout, most)
		out.Notes, out.story = append(out.Notes, hint), narrate.WithNote(out.story, hint)
	}
	return out, nil
}

// show takes a status other than 0 for an answer, as that of grep or of a test often is.
func (o runOutput) show() *sdk.CallToolResult {
	result := text(o.story)
	result.IsError = o.Outcome != api.OutcomeExited || o.Blame == api.BlamePlatform
	return result
}

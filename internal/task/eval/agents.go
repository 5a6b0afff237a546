package eval

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/task"
)

const scriptPath = task.LogsDir + "/agent/script"

// Agent is what acts in each rollout.
type Agent struct {
	name string
	// digest tells apart agents whose results must not be mixed.
	digest      string
	leastAtOnce int
	// act keeps to the episode's limit itself, as only it knows which time is the agent's own.
	act func(context.Context, *episode) error
}

// episode is an agent's turn in one sandbox.
type episode struct {
	*AgentRun
	client    *client.Client
	task      *api.Task
	sandboxID string
	limit     time.Duration
	variables map[string]string
}

func digestOf(settings ...any) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", settings))
	return hex.EncodeToString(sum[:8])
}

// Nop does nothing.
func Nop() Agent {
	return Agent{name: "nop", digest: digestOf("nop"), act: func(_ context.Context, e *episode) error {
		e.End = endDone
		return nil
	}}
}

// Oracle runs the task's own solution.
func Oracle() Agent {
	return Agent{name: "oracle", digest: digestOf("oracle"), act: func(ctx context.Context, e *episode) error {
		timed := ctx
		if own := duration.FromSeconds(e.task.AgentTimeoutSeconds); own == 0 || e.limit < own { // the node keeps to the task's own
			var cancel context.CancelFunc
			timed, cancel = context.WithTimeout(ctx, e.limit)
			defer cancel()
		}
		ran, err := e.client.Solve(timed, e.sandboxID, api.SolveRequest{Variables: e.variables})
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			e.End = endTimeLimit
			return nil
		}
		return e.endWith(ran, err)
	}}
}

// Script runs a local file in the sandbox, with the instruction as its input.
func Script(path string) (Agent, error) {
	file, err := os.Open(path)
	if err != nil {
		return Agent{}, api.Errorf(api.CodeInvalidPath, "the agent's script: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, api.MaxTaskTextBytes+1))
	if err != nil {
		return Agent{}, api.Errorf(api.CodeInvalidPath, "the agent's script: %w", err)
	} else if len(text) > api.MaxTaskTextBytes {
		return Agent{}, api.Errorf(api.CodeTooLarge, "the agent's script may have %d bytes", api.MaxTaskTextBytes)
	}
	text = task.AsScript(text)
	return Agent{name: "script:" + path, digest: digestOf("script", string(text)), act: func(ctx context.Context, e *episode) error {
		if err := e.client.WriteFile(ctx, e.sandboxID, scriptPath, bytes.NewReader(text), api.FileOptions{Mode: new(uint32(0o755))}); err != nil {
			return err
		}
		return e.endWith(e.client.Exec(ctx, e.sandboxID, api.ExecRequest{
			Command: "exec " + scriptPath, Stdin: e.task.Instruction, Env: map[string]string{"SANDLOT_TASK": e.task.Name},
			TimeoutSeconds: e.limit.Seconds(), MaxOutputBytes: maxCommandOutputBytes,
		}))
	}}, nil
}

// endWith is for an agent that is one command.
func (e *episode) endWith(ran *api.ExecResult, err error) error {
	if err != nil {
		return err
	}
	if e.End, e.ExitCode = endDone, &ran.ExitCode; ran.Outcome == api.OutcomeTimedOut {
		e.End = endTimeLimit
	}
	return ran.Disturbance()
}

package env

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

const (
	maxToolOutputBytes = 16 << 10 // of each of stdout and stderr; the middle is cut
	maxToolInputBytes  = 4 << 20
	maxCallsInStep     = 32
)

func textParameter(name, description string, required bool) Parameter {
	return Parameter{Name: name, Type: "string", Description: description, Required: required}
}

// workbenchTools takes where relative paths start, and the parameters of submit.
func workbenchTools(dir string, submitted ...Parameter) []Tool {
	return []Tool{
		{
			Name: "bash", Description: "Run a command. The shell keeps its directory and variables between calls.",
			Parameters: []Parameter{textParameter("command", "Shell text.", true)},
		},
		{
			Name: "write_file", Description: "Write a text file, making its folders.",
			Parameters: []Parameter{textParameter("path", "Absolute, or from "+dir+".", true), textParameter("content", "All of the file.", true)},
		},
		{Name: "submit", Description: "End the episode.", IsTerminal: true, Parameters: submitted},
	}
}

// turn is what came of one action.
type turn struct {
	messages  []Object
	results   []ToolResult
	view      string
	submitted bool
	answer    string
	timeLeft  time.Duration // for all of its commands
	prepare   func(context.Context) error
}

// after returns the state that the turn leads to.
func (t *turn) after(state State) State {
	seen := &state.Observation
	seen.Messages, seen.ToolResults, seen.State = slices.Concat(seen.Messages, t.messages), t.results, &Content{Text: t.view}
	state.Metadata.Step++
	return state
}

// takeTurn calls prepare before each command, to have the sandbox started.
func (w *workbench) takeTurn(ctx context.Context, action Action, limit time.Duration, prepare func(context.Context) error) (*turn, error) {
	t := &turn{messages: []Object{action.message()}, timeLeft: limit, prepare: prepare}
	if len(action.ToolCalls) == 0 {
		if w.extractor != nil {
			t.answer, t.submitted = w.extractor.Extract(action.Text)
		}
		if !t.submitted {
			t.view = "Call a tool. Call submit when you are done."
			t.messages = append(t.messages, Object{"role": "user", "content": t.view})
		}
	}
	for i, call := range action.ToolCalls {
		result := ToolResult{Status: ToolError, Error: "not run: the episode has ended, or this turn has used up its time or its calls"}
		if !t.submitted && i < maxCallsInStep {
			var err error
			if result, err = w.callTool(ctx, t, call); err != nil {
				return nil, err
			}
		}
		result.CallID, result.ToolName = call.ID, call.Name
		t.view = result.text()
		t.results, t.messages = append(t.results, result), append(t.messages, result.message())
	}
	return t, nil
}

// callTool returns an error only for a fault that is not the agent's.
func (w *workbench) callTool(ctx context.Context, t *turn, call ToolCall) (ToolResult, error) {
	i := slices.IndexFunc(w.tools, func(tool Tool) bool { return tool.Name == call.Name })
	if i < 0 {
		return ToolResult{Status: ToolInvalid, Error: fmt.Sprintf("there is no tool %.64q", call.Name)}, nil
	}
	args, err := textArguments(w.tools[i], call.Arguments)
	if err != nil {
		return ToolResult{Status: ToolInvalidArguments, Error: err.Error()}, nil //nolint:nilerr // it is the agent's to mend
	}
	req := api.ExecRequest{Command: args["command"], Shell: "main"}
	switch call.Name {
	case "submit":
		t.submitted, t.answer = true, args["answer"]
		return ToolResult{Status: ToolSuccess, Output: "submitted"}, nil
	case "write_file":
		req = api.ExecRequest{Argv: []string{"/bin/sh", "-c", `mkdir -p -- "$(dirname -- "$0")" && cat >"$0"`, args["path"]}, Stdin: args["content"]}
	}
	if t.timeLeft <= 0 {
		return ToolResult{Status: ToolError, Error: "not run: this turn has used up its time"}, nil
	}
	if err := t.prepare(ctx); err != nil {
		return ToolResult{}, err
	}
	req.TimeoutSeconds = t.timeLeft.Seconds()
	result, err := w.exec(ctx, req)
	if agentCaused(err) {
		return ToolResult{Status: ToolError, Error: strings.ReplaceAll(err.Error(), w.sandbox, "sandbox")}, nil
	} else if err != nil {
		return ToolResult{}, err
	}
	t.timeLeft -= seconds(result.DurationMS / 1000)
	return toolResultOf(result), nil
}

// agentCaused is true of a wrecked sandbox, of a command that cannot be sent, and of a tool whose program the agent has broken.
func agentCaused(err error) bool {
	e, ok := errors.AsType[*api.Error](err)
	return ok && (e.Blame == api.BlameWorkload ||
		slices.Contains([]api.Code{api.CodeInvalidRequest, api.CodeTooLarge, api.CodeCommandNotFound, api.CodeNotExecutable}, e.Code))
}

// textArguments checks a call to a tool whose parameters are all text. A number will do for one.
func textArguments(tool Tool, given Object) (map[string]string, error) {
	args := map[string]string{}
	for _, p := range tool.Parameters {
		switch value := given[p.Name].(type) {
		case nil:
			if p.Required {
				return nil, fmt.Errorf("%s is required", p.Name)
			}
		case string:
			args[p.Name] = string([]rune(value)) // valid UTF-8, as it would be after travelling
		case Object, []any:
			return nil, fmt.Errorf("%s must be text", p.Name)
		default:
			args[p.Name] = pyjson.Describe(value)
		}
		if len(args[p.Name]) > maxToolInputBytes {
			return nil, fmt.Errorf("%s is over %d MiB", p.Name, maxToolInputBytes>>20)
		}
	}
	return args, nil
}

func toolResultOf(r *api.ExecResult) ToolResult {
	output := string([]rune(r.Stdout)) + string([]rune(r.Stderr))
	if r.Truncated {
		output += "\n[the middle of the output was cut]"
	}
	result := ToolResult{Status: ToolError, Output: output}
	switch {
	case r.OK():
		result.Status = ToolSuccess
	case r.Outcome == api.OutcomeExited:
		result.Error = fmt.Sprintf("exit status %d", r.ExitCode)
	default:
		result.Error = strings.ReplaceAll(string(r.Outcome), "_", " ")
	}
	return result
}

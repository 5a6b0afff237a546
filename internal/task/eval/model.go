package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/env/openai"
	"github.com/sandlot-rl/sandlot/internal/duration"
	"github.com/sandlot-rl/sandlot/internal/narrate"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	maxCommandOutputBytes = 16 << 10 // of each of stdout and stderr; the middle is cut
	// A model's rollouts wait for it most of the time.
	modelRolloutsAtOnce = 16
	bytesPerToken       = 4

	usualSystemPrompt = "You are working on a Linux machine, by yourself. Use the bash tool to carry out the task. " +
		"When it is done, reply without calling a tool."
)

var bashTool = env.Tool{
	Name: "bash", Description: "Run a command. The shell keeps its directory, variables and background jobs between calls.",
	Parameters: []env.Parameter{{Name: "command", Type: "string", Description: "Shell text.", Required: true}},
}

// ModelSettings describe an agent that is a model with a shell.
type ModelSettings struct {
	Model        openai.Model
	SystemPrompt string
	MaxSteps     int
	// MaxTokens is for all that the model writes in one rollout. Zero is no limit.
	MaxTokens      int
	CommandTimeout time.Duration
}

// Model runs the commands that a model asks for, until it asks for none or meets a limit.
func Model(s ModelSettings) Agent {
	s.SystemPrompt = cmp.Or(s.SystemPrompt, usualSystemPrompt)
	return Agent{
		name: "openai:" + s.Model.Name, leastAtOnce: modelRolloutsAtOnce,
		digest: digestOf("openai", s.Model.Name, fmt.Sprint(s.Model.Params), s.SystemPrompt, s.MaxSteps, s.MaxTokens),
		act: func(ctx context.Context, e *episode) (err error) {
			c := &conversation{ModelSettings: s, episode: e, timeLeft: e.limit}
			c.messages = []env.Object{{"role": "system", "content": s.SystemPrompt}, {"role": "user", "content": e.task.Instruction}}
			for err == nil && e.End == "" {
				e.End, err = c.step(ctx)
			}
			e.Messages = withoutSecrets(c.messages, e.variables)
			return err
		},
	}
}

type conversation struct {
	ModelSettings
	*episode
	messages []env.Object
	// timeLeft loses nothing to an outage of the endpoint or the node.
	timeLeft time.Duration
	uncapped bool
}

// step returns why the episode ends, or "".
func (c *conversation) step(ctx context.Context) (End, error) {
	switch {
	case c.timeLeft <= 0:
		return endTimeLimit, nil
	case c.MaxTokens > 0 && c.OutputTokens >= c.MaxTokens:
		return endTokenLimit, nil
	case c.Steps == c.MaxSteps:
		return endStepLimit, nil
	}
	reply, err := c.ask(ctx)
	if failure, ok := errors.AsType[*env.Error](err); ok && failure.Type == env.TypeContextLengthError {
		if c.Steps == 0 {
			return "", api.Errorf(api.CodeTooLarge, "the instruction does not fit the model's context: %s", failure.Message)
		}
		return endContextLimit, nil // the model filled it, and must not escape its score by that
	} else if ok {
		cause := api.Errorf(api.CodeAgentFailed, "%s", failure.Message)
		cause.Retryable = failure.Blame == api.BlamePlatform
		return "", cause
	} else if err != nil {
		return "", err
	}
	c.hear(reply)
	for _, call := range reply.ToolCalls {
		if c.timeLeft <= 0 {
			break
		}
		answer, err := c.call(ctx, call)
		if err != nil {
			return "", err
		}
		c.messages = append(c.messages, env.Object{"role": "tool", "tool_call_id": call.ID, "content": answer})
	}
	if len(reply.ToolCalls) > 0 {
		return "", nil
	} else if c.MaxTokens > 0 && c.OutputTokens >= c.MaxTokens {
		return endTokenLimit, nil
	}
	return endDone, nil
}

// ask caps the reply at the tokens that are left, unless the endpoint refuses that, as it does a cap beyond its context.
func (c *conversation) ask(ctx context.Context) (openai.Completion, error) {
	left, tools := c.MaxTokens-c.OutputTokens, []env.Tool{bashTool}
	own, err := strconv.Atoi(fmt.Sprint(c.Model.Params["max_tokens"]))
	if c.MaxTokens > 0 && !c.uncapped && (err != nil || own > left) {
		capped := c.Model
		capped.Params = env.Object{}
		maps.Copy(capped.Params, c.Model.Params)
		capped.Params["max_tokens"] = left
		reply, err := capped.Complete(ctx, c.messages, tools)
		if failure, ok := errors.AsType[*env.Error](err); !ok || failure.Blame != api.BlameClient {
			return reply, err
		}
		c.uncapped = true
	}
	return c.Model.Complete(ctx, c.messages, tools)
}

func (c *conversation) hear(reply openai.Completion) {
	message := env.Object{"role": "assistant", "content": reply.Text}
	if len(reply.ToolCalls) > 0 {
		message["tool_calls"] = reply.ToolCalls
	}
	if reply.OutputTokens <= 0 {
		reply.OutputTokens = 1 + len(fmt.Sprint(reply.Text, reply.ToolCalls))/bytesPerToken
	}
	c.messages, c.timeLeft = append(c.messages, message), c.timeLeft-reply.Took
	c.Steps, c.InputTokens, c.OutputTokens = c.Steps+1, c.InputTokens+reply.InputTokens, c.OutputTokens+reply.OutputTokens
}

// call answers the model's own mistakes. An error is one that it cannot mend.
func (c *conversation) call(ctx context.Context, call env.ToolCall) (string, error) {
	command, _ := call.Arguments["command"].(string)
	if call.Name != bashTool.Name {
		return fmt.Sprintf("[there is no tool %.64q, only bash]", call.Name), nil
	} else if command == "" {
		return `[the arguments must be a JSON object such as {"command": "ls"}]`, nil
	}
	limit := min(c.timeLeft, cmp.Or(c.CommandTimeout, c.timeLeft))
	ran, err := c.client.Exec(ctx, c.sandboxID, api.ExecRequest{
		Command: strings.ToValidUTF8(command, "\uFFFD"), Shell: "agent", TimeoutSeconds: limit.Seconds(), MaxOutputBytes: maxCommandOutputBytes,
	})
	if err != nil {
		cause := service.AsError(err)
		if cause.Code == api.CodeInvalidRequest || cause.Code == api.CodeTooLarge || cause.Blame == api.BlameWorkload && cause.Code != api.CodeSandboxLost {
			return "[not run: " + cause.Detail + "]", nil
		}
		return "", err
	}
	if ran.Outcome == api.OutcomeTimedOut {
		c.timeLeft -= limit
	} else {
		c.timeLeft -= duration.FromSeconds(ran.DurationMS / 1000)
	}
	return narrate.Command(ran), ran.Disturbance()
}

// withoutSecrets hides the user's variables in a conversation, as the node does in a trajectory. It changes the messages.
func withoutSecrets(messages []env.Object, variables map[string]string) []env.Object {
	var pairs []string
	for name, value := range variables {
		if len(value) >= api.MinSecretBytes {
			pairs = append(pairs, value, "[secret "+name+"]")
		}
	}
	hider := strings.NewReplacer(pairs...)
	var hide func(any) any
	hide = func(value any) any {
		switch v := value.(type) {
		case string:
			return hider.Replace(v)
		case env.Object:
			for key := range v {
				v[key] = hide(v[key])
			}
		case []any:
			for i := range v {
				v[i] = hide(v[i])
			}
		case []env.ToolCall:
			for _, call := range v {
				hide(call.Arguments)
			}
		}
		return value
	}
	for _, message := range messages {
		message["content"] = hide(message["content"])
		hide(message["tool_calls"])
	}
	return messages
}

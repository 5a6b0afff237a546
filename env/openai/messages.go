package openai

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
)

// envMessage is a message as environments write it.
type envMessage struct {
	Role       string         `json:"role" py:"required"`
	Content    any            `json:"content"`
	ToolCalls  []env.ToolCall `json:"tool_calls"`
	ToolCallID string         `json:"tool_call_id"`
	Images     []env.Image    `json:"images"`
}

func requestFor(messages []env.Object, tools []env.Tool) (env.Object, error) {
	var parsed []envMessage
	text, err := env.Marshal(messages)
	if err == nil {
		err = env.Unmarshal(text, &parsed)
	}
	if err != nil {
		return nil, failure(api.BlameClient, "messages%v", err)
	}
	var sent, functions []env.Object
	for _, m := range parsed {
		sent = append(sent, m.forEndpoint())
	}
	request := env.Object{"messages": sent}
	for _, tool := range tools {
		functions = append(functions, env.Object{
			"type": "function", "function": env.Object{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema()},
		})
		request["tools"] = functions
	}
	return request, nil
}

// asJSON writes what has been read as JSON.
func asJSON(value any) string {
	text, _ := env.Marshal(value)
	return string(text)
}

func (m envMessage) forEndpoint() env.Object {
	sent := env.Object{"role": m.Role, "content": m.Content}
	if object, ok := m.Content.(env.Object); ok {
		sent["content"] = asJSON(object)
	}
	if m.ToolCallID != "" {
		sent["tool_call_id"] = m.ToolCallID
	}
	var calls []env.Object
	for _, call := range m.ToolCalls {
		calls = append(calls, env.Object{"id": call.ID, "type": "function", "function": env.Object{"name": call.Name, "arguments": asJSON(call.Arguments)}})
		sent["tool_calls"] = calls
	}
	parts := []env.Object{{"type": "text", "text": sent["content"]}}
	for _, image := range m.Images {
		parts = append(parts, env.Object{"type": "image_url", "image_url": env.Object{"url": "data:" + image.MediaType + ";base64," + image.Data}})
		sent["content"] = parts
	}
	return sent
}

type completion struct {
	Choices []struct {
		Message struct {
			Content   string `json:"content"`
			ToolCalls []struct {
				ID       string `json:"id"`
				Function struct {
					Name      string `json:"name"`
					Arguments any    `json:"arguments"`
				} `json:"function"`
			} `json:"tool_calls"`
		} `json:"message" py:"required"`
	} `json:"choices"`
	Usage *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
	} `json:"usage"`
}

// maxArgumentDepth leaves room for the messages that arguments travel in.
const maxArgumentDepth = 100

func tooDeep(value any, levels int) bool {
	parts, _ := value.([]any)
	if object, ok := value.(env.Object); ok {
		parts = slices.Collect(maps.Values(object))
	}
	return levels < 0 || slices.ContainsFunc(parts, func(part any) bool { return tooDeep(part, levels-1) })
}

func completionOf(body []byte, took time.Duration) (Completion, error) {
	var c completion
	if err := env.Unmarshal(body, &c); err != nil || len(c.Choices) == 0 {
		return Completion{}, failure(api.BlamePlatform, "the endpoint's reply is no chat completion: %.500s", body)
	}
	message := c.Choices[0].Message
	action := env.Action{Text: message.Content}
	for _, call := range message.ToolCalls {
		arguments, _ := call.Function.Arguments.(env.Object)
		// Arguments that do not parse are the model's mistake, for the environment to answer.
		if text, _ := call.Function.Arguments.(string); text != "" && (env.Unmarshal([]byte(text), &arguments) != nil || tooDeep(arguments, maxArgumentDepth)) {
			arguments = env.Object{"unparsed_arguments": text}
		}
		action.ToolCalls = append(action.ToolCalls, env.ToolCall{ID: cmp.Or(call.ID, "call_"+rand.Text()), Name: call.Function.Name, Arguments: arguments})
	}
	if c.Usage == nil {
		return Completion{Action: action, Took: took}, nil
	}
	return Completion{action, c.Usage.PromptTokens, c.Usage.CompletionTokens, took}, nil
}

package openai

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
)

// endpoint gives each reply in turn, as "STATUS BODY", and then the last again.
func endpoint(t *testing.T, replies ...string) (*Model, *[]string) {
	requests := new([]string)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		reply := replies[min(len(*requests), len(replies)-1)]
		*requests = append(*requests, r.URL.Path+" "+r.Header.Get("Authorization")+" "+string(body))
		var status int
		_, _ = fmt.Sscan(reply, &status)
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(status)
		fmt.Fprint(w, reply[4:])
	}))
	t.Cleanup(server.Close)
	return &Model{BaseURL: server.URL + "/v1/", APIKey: "k", Name: "m", Params: env.Object{"temperature": 0}}, requests
}

func TestAConversationWithTools(t *testing.T) {
	model, requests := endpoint(t, "429 busy", "503 down", `200 {"choices":[{"message":{"content":null,"tool_calls":[
		{"id":"a","function":{"name":"inc","arguments":"{\"n\": 2}"}}, {"id":"b","function":{"name":"inc","arguments":"{oops"}}]}}]}`)
	action, err := model.Respond(t.Context(), []env.Object{
		{"role": "user", "content": "Look.", "images": []env.Image{{Data: "AA==", MediaType: "image/png"}}},
		{"role": "assistant", "tool_calls": []env.ToolCall{{ID: "c", Name: "inc", Arguments: env.Object{"n": 1}}}},
		{"role": "tool", "tool_call_id": "c", "name": "inc", "content": "1"},
	}, []env.Tool{{Name: "inc", Description: "Add.", Parameters: []env.Parameter{{Name: "n", Type: "integer", Required: true}}}})
	if got := fmt.Sprint(action, err); got != "{ [{a inc map[n:2]} {b inc map[unparsed_arguments:{oops]}]} <nil>" {
		t.Error(got)
	}
	const want = `/v1/chat/completions Bearer k {"messages":[` +
		`{"content":[{"text":"Look.","type":"text"},{"image_url":{"url":"data:image/png;base64,AA=="},"type":"image_url"}],"role":"user"},` +
		`{"content":null,"role":"assistant","tool_calls":[{"function":{"arguments":"{\"n\":1}","name":"inc"},"id":"c","type":"function"}]},` +
		`{"content":"1","role":"tool","tool_call_id":"c"}],"model":"m","temperature":0,"tools":[{"function":{"description":"Add.","name":"inc",` +
		`"parameters":{"properties":{"n":{"description":"","type":"integer"}},"required":["n"],"type":"object"}},"type":"function"}]}`
	if len(*requests) != 3 || (*requests)[2] != want {
		t.Errorf("%d requests, the first %s", len(*requests), (*requests)[0])
	}
}

func TestFailures(t *testing.T) {
	for _, c := range []struct {
		reply    string
		blame    api.Blame
		requests int
	}{{"404 no such model", api.BlameClient, 1}, {"500 broken", api.BlamePlatform, attempts}, {"200 <html>", api.BlamePlatform, 1}} {
		model, requests := endpoint(t, c.reply)
		_, err := model.Respond(t.Context(), nil, nil)
		if failure, ok := errors.AsType[*env.Error](err); !ok || failure.Blame != c.blame || len(*requests) != c.requests || !strings.Contains(err.Error(), c.reply[4:]) {
			t.Errorf("%s: %v after %d requests", c.reply, err, len(*requests))
		}
	}
}

func TestWhatAModelCausesIsNoFailureOfTheEndpoint(t *testing.T) {
	model, _ := endpoint(t, `400 {"error":{"message":"This model's maximum context length is 4096 tokens."}}`)
	if _, err := model.Respond(t.Context(), nil, nil); err == nil || !strings.HasPrefix(err.Error(), env.TypeContextLengthError) {
		t.Error(err)
	}
	deep := strings.Repeat("[", 510) + strings.Repeat("]", 510)
	action, err := completionOf([]byte(`{"choices":[{"message":{"tool_calls":[{"function":{"arguments":"{\"a\":`+deep+`}"}}]}}]}`), 0)
	if err != nil || action.ToolCalls[0].Arguments["unparsed_arguments"] == nil {
		t.Error(err)
	}
}

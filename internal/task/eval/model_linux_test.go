package eval

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/env/openai"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

// reply is one of a scripted endpoint's.
type reply struct {
	status int
	body   string
}

func calls(tool, arguments string) reply {
	return reply{200, fmt.Sprintf(`{"choices": [{"message": {"content": null, "tool_calls": [{"id": "c", "function": {"name": %q, "arguments": %q}}]}}],
		"usage": {"prompt_tokens": 100, "completion_tokens": 10}}`, tool, arguments)}
}

func runs(command string) reply { return calls("bash", fmt.Sprintf(`{"command": %q}`, command)) }

// endpoint repeats its last reply, and keeps the requests.
type endpoint struct {
	mu       sync.Mutex
	replies  []reply
	requests []string
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	e.mu.Lock()
	defer e.mu.Unlock()
	next := e.replies[min(len(e.requests), len(e.replies)-1)]
	e.requests = append(e.requests, string(body))
	w.Header().Set("Retry-After", "0")
	w.WriteHeader(next.status)
	_, _ = io.WriteString(w, next.body)
}

func TestAModelWithAShell(t *testing.T) {
	node := httptest.NewServer(rest.New(nodetest.Open(t), rest.Options{Key: "key"}))
	defer node.Close()
	c, err := client.New(node.URL, "key")
	check(t, err)
	defer c.Close()
	dir := tasktest.Simple(tasktest.Files{"task.toml": tasktest.OnHost + "env = {TOKEN = '${TOKEN}'}"}).Write(t, t.TempDir())
	evaluate := func(t *testing.T, e *endpoint, s ModelSettings, cfg Config) (string, error) {
		server := httptest.NewServer(e)
		defer server.Close()
		var lines strings.Builder
		s.Model, s.MaxSteps = openai.Model{BaseURL: server.URL, Name: "m"}, cmp.Or(s.MaxSteps, 20)
		cfg.Dirs, cfg.Agent, cfg.Rollouts, cfg.Variables = []string{dir}, Model(s), cmp.Or(cfg.Rollouts, 1), map[string]string{"TOKEN": "hush-hush"}
		cfg.Journal, cfg.Progress, cfg.Warn = StreamJournal(&lines), func(int) {}, t.Errorf
		_, err := Run(t.Context(), c, cfg)
		return lines.String(), err
	}
	solve, busy := runs("echo 42 >/app/answer"), reply{503, "busy"}
	done, tooLong := reply{200, `{"choices": [{"message": {"content": "Done."}}], "usage": null}`}, reply{400, "over the maximum context length"}
	for name, want := range map[string]struct {
		replies  []reply
		settings ModelSettings
		timeout  time.Duration
		result   string
		// heard is in the endpoint's last request.
		heard []string
	}{
		"solves it": {
			replies: []reply{runs("n=42; echo $TOKEN; exit_with() { return $1; }; exit_with 3"), busy, runs("echo $n >answer"), done},
			result:  "1 done 3", heard: []string{"Write the answer", `hush-hush\n[exit status 3]`},
		},
		"mends its mistakes": {
			replies: []reply{calls("python", "{}"), calls("bash", "{oops"), calls("bash", `{"command": "a\u0000", "x": NaN}`), runs("exit"), solve, done},
			result:  "1 done 6", heard: []string{"there is no tool", "must be a JSON object", "not run", "the shell has ended"},
		},
		"runs out of steps":  {replies: []reply{solve}, settings: ModelSettings{MaxSteps: 2}, result: "1 step_limit 2"},
		"runs out of tokens": {replies: []reply{solve}, settings: ModelSettings{MaxTokens: 25}, result: "1 token_limit 3", heard: []string{`"max_tokens":5,`}},
		"has a cap refused":  {replies: []reply{tooLong, solve, done}, settings: ModelSettings{MaxTokens: 1e6}, result: "1 done 2"},
		"runs out of time":   {replies: []reply{runs("sleep 900")}, timeout: time.Second, result: "0 time_limit 1"},
		"fills its context":  {replies: []reply{runs("true"), tooLong}, result: "0 context_limit 1"},
		"meets an outage":    {replies: []reply{runs("true"), busy}, result: "agent_failed  1"},
	} {
		t.Run(name, func(t *testing.T) {
			e := &endpoint{replies: want.replies}
			line, err := evaluate(t, e, want.settings, Config{Timeout: want.timeout})
			var r Result
			check(t, cmp.Or(err, json.Unmarshal([]byte(line), &r)))
			got := FormatReward(r.Reward)
			if r.Cause != nil {
				got = string(r.Cause.Code)
			}
			if got = fmt.Sprintf("%s %s %d", got, r.AgentRun.End, r.AgentRun.Steps); got != want.result || strings.Contains(line, "hush-hush") {
				t.Errorf("got %q, want %q: %s", got, want.result, line)
			}
			for _, text := range want.heard {
				if last := e.requests[len(e.requests)-1]; !strings.Contains(last, text) {
					t.Errorf("%q is not in %s", text, last)
				}
			}
		})
	}
	t.Run("a wrong key stops the run", func(t *testing.T) {
		lines, err := evaluate(t, &endpoint{replies: []reply{{401, "wrong key"}}}, ModelSettings{}, Config{Rollouts: 1000, Concurrency: 1})
		if !strings.Contains(fmt.Sprint(err), "wrong key") || strings.Count(lines, "\n") != hopeless {
			t.Errorf("%v, after %d lines", err, strings.Count(lines, "\n"))
		}
	})
}

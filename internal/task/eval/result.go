package eval

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/env"
)

// Result is one line of a journal.
type Result struct {
	client.Played
	Rollout        int       `json:"rollout"` // from 0
	Path           string    `json:"path"`
	Agent          string    `json:"agent"`
	AgentDigest    string    `json:"agent_digest"`
	AgentRun       *AgentRun `json:"agent_run,omitempty"`
	Artifacts      string    `json:"artifacts,omitempty"`
	ArtifactsError string    `json:"artifacts_error,omitempty"`
}

// End says why an agent stopped.
type End string

const (
	endDone         End = "done"
	endTimeLimit    End = "time_limit"
	endStepLimit    End = "step_limit"
	endTokenLimit   End = "token_limit"
	endContextLimit End = "context_limit"
)

// AgentRun is what an agent did in its last rollout.
type AgentRun struct {
	End          End      `json:"end,omitempty"` // absent if it failed
	ExitCode     *int     `json:"exit_code,omitempty"`
	Steps        int      `json:"steps,omitempty"`
	InputTokens  int      `json:"input_tokens,omitempty"`
	OutputTokens int      `json:"output_tokens,omitempty"`
	Messages     messages `json:"messages,omitempty"`
}

// messages may hold numbers such as NaN, which Python reads in a tool's arguments and JSON does not have.
type messages []env.Object

func (m messages) MarshalJSON() ([]byte, error) {
	text, err := env.Marshal([]env.Object(m))
	if err != nil || !json.Valid(text) {
		return json.Marshal([]env.Object{{"role": "unreadable", "content": string(text)}})
	}
	return text, nil
}

// Outcome is the little of a Result that stays in memory.
type Outcome struct {
	Rollout  int
	Reward   *float64
	Cause    *api.Error
	Findings []api.Finding
	Restored []string
	Tries    int
	End      End
	ExitCode *int
	// Output is the end of the verifier's.
	Output string
}

func (r *Result) outcome() *Outcome {
	const mostItems, mostOutputBytes = 10, 1000
	o := &Outcome{
		Rollout: r.Rollout, Reward: r.Reward, Cause: r.Cause, Tries: r.Tries,
		Findings: slices.Clone(r.Findings[:min(len(r.Findings), mostItems)]), Restored: slices.Clone(r.Restored[:min(len(r.Restored), mostItems)]),
	}
	if r.AgentRun != nil {
		o.End, o.ExitCode = r.AgentRun.End, r.AgentRun.ExitCode
	}
	if r.Verifier != nil {
		o.Output = strings.Clone(strings.ToValidUTF8(r.Verifier.Output[max(0, len(r.Verifier.Output)-mostOutputBytes):], ""))
	}
	return o
}

// Counts reports whether the rollout says anything of the agent.
func (o *Outcome) Counts() bool { return o.Reward != nil || o.Cause.Blame == api.BlameWorkload }

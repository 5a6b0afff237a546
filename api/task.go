package api

import "time"

// The bounds on tasks and their results. A later release may widen them.
const (
	MaxTaskBytes   = 4 << 30 // unpacked
	MaxTaskEntries = 200_000
	// MaxTaskTextBytes is for task.toml, for instruction.md, and for a reward file.
	MaxTaskTextBytes = 1 << 20
	// MaxResultPaths is for the changes of one result, and for what it restored.
	MaxResultPaths = 10_000
	// MaxVerifierOutputBytes is how much of a verifier's output is kept: its head and its tail.
	MaxVerifierOutputBytes = 32 << 10
	MaxCheckRepeats        = 100
	// TaskRetentionSeconds is how long a node keeps a task after its last upload or rollout.
	TaskRetentionSeconds = 30 * 24 * 3600
)

// NoPublic, as the only entry of TaskOptions.Public, leaves a task that asks for the public network with none.
const NoPublic = "none"

// TaskOptions goes with an upload.
type TaskOptions struct {
	// Name is for a task whose task.toml gives none.
	Name string
	// Public is the allow-list for the task's builds, and for each phase whose network_mode is public. The default is "*".
	Public []string
}

// Task is a task directory that a node has taken and set up.
type Task struct {
	ID          string         `json:"id" doc:"The same for the same files and options."`
	Name        string         `json:"name"`
	Instruction string         `json:"instruction" doc:"The agent's prompt."`
	Metadata    map[string]any `json:"metadata,omitempty"`
	Image       string         `json:"image" doc:"What its rollouts start from."`
	HasSolution bool           `json:"has_solution"`

	AgentTimeoutSeconds    float64 `json:"agent_timeout_seconds,omitempty" doc:"For whoever runs the agent to enforce. Absent for no limit."`
	VerifierTimeoutSeconds float64 `json:"verifier_timeout_seconds"`
	VerifierMode           string  `json:"verifier_mode" enum:"shared,separate"`
	FullReward             float64 `json:"full_reward" doc:"The least that counts as a pass: 1, or the top of its reward_range."`

	Variables []TaskVariable `json:"variables,omitempty" doc:"The host variables that it asks for. The node gives it none of its own."`
	Artifacts []Artifact     `json:"artifacts,omitempty"`
	Warnings  []string       `json:"warnings,omitempty" doc:"What in the task has no effect here, or was taken out of its image."`
	CreatedAt time.Time      `json:"created_at"`
}

// MissingVariable returns the name of a required variable that is not among those given, or "".
func (t *Task) MissingVariable(given map[string]string) string {
	for _, v := range t.Variables {
		if _, found := given[v.Name]; v.Required && !found {
			return v.Name
		}
	}
	return ""
}

// TaskVariable is a name that task.toml has in ${NAME} or ${NAME:-default}.
type TaskVariable struct {
	Name     string `json:"name"`
	Required bool   `json:"required" doc:"It has no default in environment.env or verifier.env."`
}

// Artifact is a path that a task names as the agent's output.
type Artifact struct {
	Source      string   `json:"source" doc:"In the sandbox."`
	Destination string   `json:"destination" doc:"A relative path to save it under."`
	Exclude     []string `json:"exclude,omitempty" doc:"Patterns for names within it."`
}

// TaskList is every task, in order of name, without instructions or metadata.
type TaskList struct {
	Tasks []Task `json:"tasks"`
}

// RolloutRequest makes sandboxes that are ready for an agent, all or none.
type RolloutRequest struct {
	Count      int               `json:"count"`
	Job        string            `json:"job,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Runtime    string            `json:"runtime,omitempty" doc:"native or gvisor. Default: the first of the node's runtimes."`
	TTLSeconds float64           `json:"ttl_seconds,omitempty" doc:"Default: an hour more than the task's timeouts."`
	Variables  map[string]string `json:"variables,omitempty" doc:"Values for the task's host variables, which the node never stores."`
}

// SolveRequest runs a task's own solution in one of its rollouts.
type SolveRequest struct {
	Variables map[string]string `json:"variables,omitempty"`
}

// GradeRequest scores a rollout as it is now.
type GradeRequest struct {
	Variables    map[string]string `json:"variables,omitempty"`
	Final        bool              `json:"final,omitempty" doc:"The episode is over, so the verifier may reach the agent's own servers in place of copies."`
	NoTrajectory bool              `json:"no_trajectory,omitempty" doc:"Leave the trajectory out of the result."`
}

// GradeResult has exactly one of Reward and Cause.
type GradeResult struct {
	SandboxID string `json:"sandbox_id"`
	TaskID    string `json:"task_id"`
	Task      string `json:"task" doc:"Its name."`

	Reward  *float64           `json:"reward" doc:"Finite, or null."`
	Rewards map[string]float64 `json:"rewards,omitempty" doc:"All that the verifier reported, by name."`
	Cause   *Error             `json:"cause,omitempty" doc:"Why there is no reward. Count the workload's as a failure, and replace the platform's."`

	Findings         []Finding `json:"findings"`
	Changes          []Change  `json:"changes" doc:"What differs from the image."`
	ChangesTruncated bool      `json:"changes_truncated,omitempty"`
	Restored         []string  `json:"restored" doc:"The protected paths among them, which the verifier did not see as the agent left them."`

	Verifier *VerifierRun `json:"verifier,omitempty" doc:"It may quote the tests: keep it from the agent."`
	Timings  GradeTimings `json:"timings"`
	Usage    *Usage       `json:"usage,omitempty" doc:"The agent's sandbox's."`

	Trajectory     []Event `json:"trajectory,omitempty" doc:"Its first page."`
	TrajectoryNext string  `json:"trajectory_next,omitempty" doc:"The cursor of the rest, for the events route."`
}

// Servers says how a verifier reached what the agent left running.
type Servers string

// The ways.
const (
	// ServersCopied are those of a memory fork, so the episode's own saw nothing.
	ServersCopied Servers = "copied"
	ServersLive   Servers = "live"
	// ServersUnreachable is for any rollout under gVisor: a task that tests a server fails there.
	ServersUnreachable Servers = "unreachable"
)

// VerifierRun is the last run of tests/test.sh.
type VerifierRun struct {
	Outcome   Outcome `json:"outcome"`
	ExitCode  int     `json:"exit_code" doc:"No part of the reward."`
	Output    string  `json:"output" doc:"Its stdout and stderr."`
	Truncated bool    `json:"truncated,omitempty"`
	Attempts  int     `json:"attempts" doc:"Over 1 after faults of the platform."`
	Servers   Servers `json:"servers,omitempty" enum:"copied,live,unreachable" doc:"Absent if the agent had no processes, or the verifier is separate."`
	Guarded   bool    `json:"guarded" doc:"What its steps left running was kept from the reward files."`
}

// GradeTimings are in milliseconds.
type GradeTimings struct {
	AgentMS    float64 `json:"agent_ms" doc:"From the sandbox's start until the grading's."`
	SnapshotMS float64 `json:"snapshot_ms"`
	VerifierMS float64 `json:"verifier_ms"`
	GradeMS    float64 `json:"grade_ms" doc:"All of the grading."`
}

// TaskCheckRequest tries a task before it is trained on.
type TaskCheckRequest struct {
	Repeats   int               `json:"repeats,omitempty" doc:"How often each rollout is graded. Default: 3."`
	Runtime   string            `json:"runtime,omitempty"`
	Variables map[string]string `json:"variables,omitempty"`
}

// TaskCheck is the result of a TaskCheckRequest.
type TaskCheck struct {
	TaskID string  `json:"task_id"`
	Task   string  `json:"task"`
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Check is one thing that must be true of a task.
type Check struct {
	Name   string `json:"name" doc:"oracle_passes, nop_fails, grading_agrees, no_tests_in_image, no_solution_in_image or no_later_history."`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

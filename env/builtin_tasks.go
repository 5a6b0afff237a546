package env

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
	"github.com/sandlot-rl/sandlot/internal/task/taskdir"
)

// longestTaskCall is a proxy's patience. Builds and verifiers have their own limits, which are not known until a task is set up.
const longestTaskCall = 24 * time.Hour

type tasksParams struct {
	Path                string   `json:"path"`
	MaxSteps            int      `json:"max_steps" default:"50"`
	TimeoutSeconds      float64  `json:"timeout_seconds" default:"120"`
	AgentTimeoutSeconds float64  `json:"agent_timeout_seconds"`
	FailureReward       float64  `json:"failure_reward"`
	Public              []string `json:"public"`
	AllowEnv            []string `json:"allow_env"`
	Runtime             string   `json:"runtime" enum:"native,gvisor"`
}

// rollouts is what a scope, and a channel to one, have beside Sandboxes.
type rollouts interface {
	Task(ctx context.Context, index int) (*api.Task, error)
	Rollout(ctx context.Context, index int) (id string, err error)
	Grade(ctx context.Context, id string) (*api.GradeResult, error)
}

func planTasks(c Config) (*plan, error) {
	var params tasksParams
	b, err := newBase(c, &params, "You have a Linux machine. Work with the tools, and call submit when you are done.")
	if err := cmp.Or(err, params.check(c)); err != nil {
		return nil, err
	}
	sandbox, err := sandboxFor(c, "", 0, 0, params.TimeoutSeconds)
	if err != nil {
		return nil, err
	}
	sandbox.Runtime = params.Runtime
	b.length = c.Size // a server's owner has counted them
	b.extractor, b.tools = nil, workbenchTools("the task's working directory")
	b.spec.MaxSteps, b.spec.IsMultiTurn, b.spec.PureStep = params.MaxSteps, true, false
	b.spec.Metadata[longestStepKey] = longestTaskCall.Seconds() + params.TimeoutSeconds
	return &plan{
		sandbox:   sandbox,
		findTasks: func() (scope.TaskSet, error) { return params.find(c, &b) },
		open: func(_ context.Context, with backing) (Environment, error) {
			node, ok := with.Sandboxes.(rollouts)
			if !ok {
				return nil, clientError(TypeNodeRequired, "%s needs a node to grade its tasks, so WithSandboxes will not do", c.Name)
			}
			return newWorkbenches(with, recordedGrade, func() Environment {
				return &taskEpisode{workbench: workbench{base: &b, sandboxes: with}, params: params, node: node}
			}), nil
		},
	}, nil
}

func (p tasksParams) check(c Config) error {
	const largestReward = 1e9
	switch {
	case p.Path == "":
		return pyjson.Mismatch("params."+pathKey, "is required: it names a directory of tasks")
	case len(c.Difficulties) > 0:
		return pyjson.Mismatch("difficulties", "does not apply to tasks: give a directory of links to those that you want")
	case c.tagInstruction("usual") == "":
		return pyjson.Mismatch("answer_extractor", "does not apply to tasks, whose tests judge the sandbox")
	case c.Segmenter != nil:
		return errNotSingleTurn
	}
	return pyjson.Under("params", cmp.Or(
		checkRange("max_steps", p.MaxSteps, 1, maxEpisodeSteps), checkRange("agent_timeout_seconds", p.AgentTimeoutSeconds, 0, api.MaxTTLSeconds),
		checkRange("failure_reward", p.FailureReward, -largestReward, largestReward),
	))
}

// find reads this machine's files and variables, and sets b's length.
func (p tasksParams) find(c Config, b *base) (set scope.TaskSet, err error) {
	if set.Dirs, err = taskdir.Find(p.Path); err != nil {
		return set, clientError(TypeValueError, "params.path: %v", err)
	}
	set.Dirs, set.Options.Public, set.Variables = chooseTasks(c, b, set.Dirs), p.Public, map[string]string{}
	if p.Public != nil && len(p.Public) == 0 {
		set.Options.Public = []string{api.NoPublic}
	}
	for _, name := range p.AllowEnv {
		var isSet bool
		if set.Variables[name], isSet = os.LookupEnv(name); !isSet {
			return set, clientError(TypeValueError, "params.allow_env names %.64q, which is not set", name)
		}
	}
	return set, nil
}

// taskEpisode is one episode at a time. Its sandbox and its clock start at its first step.
type taskEpisode struct {
	workbench
	params tasksParams
	node   rollouts

	index    int
	task     *api.Task
	deadline time.Time
	idle     *time.Timer
}

func (e *taskEpisode) Reset(ctx context.Context, req ResetRequest) (state State, info Object, err error) {
	if e.index, err = req.TaskIndex(e.length); err != nil {
		return state, nil, err
	}
	if e.task, err = e.node.Task(ctx, e.index); err != nil {
		return state, nil, err
	}
	state, info, err = e.firstState(req, e.index, e.task.Instruction, Object{"task": e.task.Name})
	info["task"], info["task_id"], info["warnings"] = e.task.Name, e.task.ID, e.task.Warnings
	return state, info, err
}

func (e *taskEpisode) Release(ctx context.Context, state State) error {
	if e.idle != nil {
		e.idle.Stop()
	}
	return e.workbench.Release(ctx, state)
}

func (e *taskEpisode) prepare(ctx context.Context) error {
	if e.sandbox != "" {
		return nil
	}
	id, err := e.node.Rollout(ctx, e.index)
	if err != nil {
		return err
	}
	e.sandbox, e.deadline = id, time.Now().Add(seconds(cmp.Or(e.params.AgentTimeoutSeconds, e.task.AgentTimeoutSeconds, api.MaxTTLSeconds)))
	// A rollout has no idle timeout of its own.
	e.idle = time.AfterFunc(idleLimit, func() { _ = e.sandboxes.Destroy(context.WithoutCancel(ctx), id) }) // else its TTL ends it
	return nil
}

func (e *taskEpisode) Step(ctx context.Context, state State, action Action) (result StepResult, err error) {
	if err := e.prepare(ctx); err != nil {
		return result, err
	}
	e.idle.Stop()
	defer e.idle.Reset(idleLimit)
	turn, err := e.takeTurn(ctx, action, min(seconds(e.params.TimeoutSeconds), time.Until(e.deadline)), e.prepare)
	if err != nil {
		return result, err
	}
	result.NextState = turn.after(state)
	var ending string
	switch {
	case !time.Now().Before(e.deadline):
		ending, result.Truncated = "agent_timeout", true
	case turn.submitted:
		ending, result.Terminated = "submit", true
	case result.NextState.Metadata.Step >= e.params.MaxSteps:
		ending, result.Truncated = "max_steps", true
	default:
		return result, nil
	}
	return e.end(ctx, result, ending)
}

// end grades the episode. All that the grading tells goes in the info, and none in the observation.
func (e *taskEpisode) end(ctx context.Context, result StepResult, ending string) (StepResult, error) {
	graded, err := e.node.Grade(ctx, e.sandbox)
	if err == nil && graded.Cause != nil && graded.Cause.Blame != api.BlameWorkload {
		err = graded.Cause
	}
	if err != nil {
		return StepResult{}, lostIfGone(err)
	}
	text, err := json.Marshal(graded)
	if err := cmp.Or(err, pyjson.Unmarshal(text, &result.Info)); err != nil {
		return StepResult{}, err
	}
	result.Info["reward"], result.Info["rewards"], result.Info["ended_by"] = graded.Reward, graded.Rewards, ending
	result.Info["passed"] = graded.Reward != nil && *graded.Reward >= e.task.FullReward

	next := &result.NextState
	hidden := next.Hidden.Fields()
	hidden["reward"], next.Metadata.IsTerminal = *cmp.Or(graded.Reward, &e.params.FailureReward), true
	if next.Hidden, err = NewHidden(hidden); err == nil {
		result.Rewards, err = recordedGrade(*next)
	}
	return result, err
}

func (*taskEpisode) ComputeRewards(_ context.Context, _ State, _ Action, next State) (Rewards, error) {
	return recordedGrade(next)
}

func recordedGrade(next State) (Rewards, error) {
	var hidden struct {
		Reward *float64 `json:"reward"`
	}
	if err := next.Hidden.Decode(&hidden); err != nil || hidden.Reward == nil {
		return Rewards{}, err
	}
	return Rewards{[]Signal{{Name: outcomeName, Type: RewardOutcome, Reward: hidden.Reward}}}, nil
}

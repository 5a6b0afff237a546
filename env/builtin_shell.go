package env

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/grader"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

const (
	workDir = "/work"
	// agentUser cannot change the programs that a check runs.
	agentUser = "1000:1000"
	// setupLimit bounds a task's setup, in seconds.
	setupLimit = 600
)

type shellParams struct {
	Path           string  `json:"path"`
	Image          string  `json:"image"`
	MemoryMB       int64   `json:"memory_mb"`
	CPUs           float64 `json:"cpus"`
	TimeoutSeconds float64 `json:"timeout_seconds" default:"20"`
	MaxSteps       int     `json:"max_steps" default:"20"`
}

func planShell(c Config) (*plan, error) {
	var params shellParams
	b, err := newBase(c, &params, "You have a Linux machine with no network. Work in "+workDir+" with the tools, and call submit when you are done.")
	if err := cmp.Or(err, pyjson.Under("params", checkRange("max_steps", params.MaxSteps, 1, maxEpisodeSteps))); err != nil {
		return nil, err
	}
	sandbox, err := sandboxFor(c, params.Image, params.MemoryMB, params.CPUs, params.TimeoutSeconds)
	if err == nil && params.Path == "" {
		err = b.generates(c)
	}
	if err == nil && c.Segmenter != nil {
		err = errNotSingleTurn
	}
	if err != nil {
		return nil, err
	}
	// The setup, the commands, and two tries of the check.
	b.spec.Metadata[longestStepKey] = setupLimit + (2+grader.Patience)*math.Ceil(params.TimeoutSeconds) + nodeSeconds
	sandbox.User, sandbox.Cwd, sandbox.Env = agentUser, workDir, map[string]string{"HOME": workDir}
	sandbox.IdleTimeoutSeconds = idleLimit.Seconds()
	b.tools = workbenchTools(workDir, textParameter("answer", "The answer, if the task asks for one.", false))
	b.spec.MaxSteps, b.spec.IsMultiTurn, b.spec.PureStep = params.MaxSteps, true, false
	return &plan{sandbox: sandbox, open: func(_ context.Context, with backing) (Environment, error) {
		task := func(index int) shellTask { return generateShellTask(b.random(index), index) }
		if params.Path != "" {
			tasks, err := readTasks(c, &b, params.Path, parseShellTask)
			if err != nil {
				return nil, err
			}
			task = func(index int) shellTask { return tasks[index] }
		}
		return newWorkbenches(with, recordedRewards, func() Environment {
			return &shellEpisode{workbench: workbench{base: &b, sandboxes: with}, params: params, taskAt: task}
		}), nil
	}}, nil
}

// shellEpisode is one episode at a time. Its sandbox starts at the first command, so a reset costs nothing.
type shellEpisode struct {
	workbench
	params shellParams
	taskAt func(int) shellTask
	task   shellTask
}

// shellHidden has the verdict once the episode has ended.
type shellHidden struct {
	Passed    *bool `json:"passed"`
	Submitted any   `json:"submitted"`
}

func (s *shellEpisode) Reset(_ context.Context, req ResetRequest) (State, Object, error) {
	index, err := req.TaskIndex(s.length)
	if err != nil {
		return State{}, nil, err
	}
	s.task = s.taskAt(index)
	hidden := Object{}
	if s.task.answer != "" {
		hidden["expected_answer"] = s.task.answer
	}
	return s.firstState(req, index, s.task.prompt, hidden)
}

// asRoot runs a task's own script, with none of the agent's start-up files.
func (s *shellEpisode) asRoot(ctx context.Context, script string, timeoutSeconds float64) (*api.ExecResult, error) {
	return s.exec(ctx, api.ExecRequest{Command: script, User: "0:0", Env: map[string]string{"HOME": "/root"}, TimeoutSeconds: timeoutSeconds})
}

func (s *shellEpisode) prepare(ctx context.Context) (err error) {
	if s.sandbox != "" {
		return nil
	}
	if s.sandbox, err = s.sandboxes.Create(ctx); err != nil || s.task.setup == "" {
		return err
	}
	result, err := s.asRoot(ctx, "set -e\n(\n"+s.task.setup+"\n)\nchown -hR "+agentUser+" "+workDir, setupLimit)
	if err == nil && !result.OK() {
		err = clientError(TypeValueError, "the task's setup failed with status %d: %s", result.ExitCode, strings.TrimSpace(result.Stderr))
	}
	if err != nil {
		return errors.Join(err, s.Release(context.WithoutCancel(ctx), State{}))
	}
	return nil
}

func (s *shellEpisode) Step(ctx context.Context, state State, action Action) (result StepResult, err error) {
	turn, err := s.takeTurn(ctx, action, seconds(s.params.TimeoutSeconds), s.prepare)
	if err != nil {
		return result, err
	}
	state = turn.after(state)
	result.Terminated, result.Truncated = turn.submitted, !turn.submitted && state.Metadata.Step >= s.params.MaxSteps
	if state.Metadata.IsTerminal = result.Terminated || result.Truncated; state.Metadata.IsTerminal {
		v, err := s.judge(ctx, turn.answer)
		if err != nil {
			return result, err
		}
		hidden := state.Hidden.Fields()
		hidden["passed"], hidden["submitted"] = v.passed, v.extracted
		if state.Hidden, err = NewHidden(hidden); err != nil {
			return result, err
		}
		result.Rewards, result.Info = v.rewards(), Object{"extracted_answer": v.extracted}
	}
	result.NextState = state
	return result, nil
}

// judge passes an episode that has the task's answer, if there is one, and passes its check, if there is one.
func (s *shellEpisode) judge(ctx context.Context, answer string) (v verdict, err error) {
	if answer != "" {
		v.extracted = answer
	}
	if v.passed = s.task.answer == "" || sameAnswer(answer, s.task.answer); !v.passed || s.task.check == "" {
		return v, nil
	}
	if err := s.prepare(ctx); err != nil {
		return v, err
	}
	result, err := s.asRoot(ctx, s.task.check, s.params.TimeoutSeconds)
	if limit := math.Ceil(s.params.TimeoutSeconds); errors.Is(err, errSpoilt) {
		result, err = s.asRoot(ctx, fmt.Sprintf("ulimit -t %.f\n%s", limit, s.task.check), grader.Patience*limit)
	}
	if v.passed = err == nil && result.OK(); agentCaused(err) {
		return v, nil
	}
	return v, err
}

func (*shellEpisode) ComputeRewards(_ context.Context, _ State, _ Action, next State) (Rewards, error) {
	return recordedRewards(next)
}

func recordedRewards(next State) (Rewards, error) {
	var hidden shellHidden
	if err := next.Hidden.Decode(&hidden); err != nil || hidden.Passed == nil {
		return Rewards{}, err
	}
	return verdict{passed: *hidden.Passed, extracted: hidden.Submitted}.rewards(), nil
}

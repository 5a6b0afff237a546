package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/duration"
)

const defaultTries = 3

// Agent acts in a rollout, and returns when it is to be graded. It starts afresh at each call.
//
// It should return the Client's errors, and each command's [api.ExecResult.Disturbance]: their blame decides
// what follows. Any other error becomes [api.CodeAgentFailed].
type Agent func(ctx context.Context, sandboxID string) error

// PlayOptions goes with Play.
type PlayOptions struct {
	// SandboxID is a rollout to start with, such as one of a group. By default Play makes one.
	SandboxID string
	// Rollout is for the rollouts that Play makes, whatever its Count. The grading gets its Variables too.
	Rollout api.RolloutRequest
	// Tries is the most rollouts to use. The default is 3.
	Tries int
	// AgentTimeout ends the agent's context. The default is the task's, and a negative one is none.
	AgentTimeout time.Duration
	NoTrajectory bool
	// Finally is called with the last rollout, if there is one, before that is destroyed.
	Finally func(ctx context.Context, sandboxID string)
}

// Played is the result of one member of a group.
type Played struct {
	api.GradeResult
	// Tries is over 1 if the platform lost a rollout.
	Tries    int  `json:"tries"`
	TimedOut bool `json:"timed_out,omitempty"`
}

// Play runs an agent in a rollout of a task, grades that and destroys it. An agent that runs out of time is graded too.
//
// If the platform is to blame for a failure, the agent runs again in a new rollout. A failure of the workload or the client is final.
// Either way a failure is the result's Cause: the only error is the end of ctx.
func (c *Client) Play(ctx context.Context, task *api.Task, agent Agent, opts PlayOptions) (*Played, error) {
	ctx = withoutKey(ctx)
	opts.Rollout.Count, opts.AgentTimeout = 1, cmp.Or(opts.AgentTimeout, duration.FromSeconds(task.AgentTimeoutSeconds))
	for tries, id := 1, opts.SandboxID; ; tries, id = tries+1, "" {
		p := &Played{Tries: tries, GradeResult: api.GradeResult{SandboxID: id, Findings: []api.Finding{}, Changes: []api.Change{}, Restored: []string{}}}
		if err := c.playOnce(ctx, p, task, agent, opts); err != nil {
			p.Cause = causeOf(err)
		}
		p.TaskID, p.Task = task.ID, task.Name
		again := p.Cause != nil && p.Cause.Blame == api.BlamePlatform && p.Cause.Code != api.CodeHostUnsupported && tries < cmp.Or(opts.Tries, defaultTries)
		if p.SandboxID != "" {
			if !again && opts.Finally != nil && ctx.Err() == nil {
				opts.Finally(ctx, p.SandboxID)
			}
			c.discard(ctx, p.SandboxID)
		}
		if ctx.Err() != nil && p.Reward == nil {
			return nil, cancelled(ctx)
		} else if !again {
			return p, nil
		}
	}
}

func (c *Client) playOnce(ctx context.Context, p *Played, task *api.Task, agent Agent, opts PlayOptions) error {
	if p.SandboxID == "" {
		batch, err := c.Rollouts(ctx, task.ID, opts.Rollout)
		if err != nil {
			return err
		} else if len(batch.Sandboxes) != 1 {
			return malformedReply(errors.New("it has no sandbox"))
		}
		p.SandboxID = batch.Sandboxes[0].ID
	}
	wreck := p.act(ctx, agent, opts.AgentTimeout)
	if wreck != nil && causeOf(wreck).Blame != api.BlameWorkload {
		return wreck
	}
	result, err := c.Grade(ctx, p.SandboxID, api.GradeRequest{Variables: opts.Rollout.Variables, Final: true, NoTrajectory: opts.NoTrajectory})
	if err == nil && (result.Reward == nil) == (result.Cause == nil) {
		err = malformedReply(errors.New("it must have either a reward or a cause"))
	}
	if err == nil {
		p.GradeResult = *result
	}
	if p.Reward != nil {
		return nil
	}
	return cmp.Or(wreck, err) // a later fault must not win the agent another try
}

func (p *Played) act(ctx context.Context, agent Agent, limit time.Duration) error {
	if limit <= 0 {
		return agent(ctx, p.SandboxID)
	}
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := agent(timed, p.SandboxID)
	if p.TimedOut = timed.Err() != nil && ctx.Err() == nil; p.TimedOut && errors.Is(err, context.DeadlineExceeded) && causeOf(err).Blame == api.BlameClient {
		return nil
	}
	return err
}

func causeOf(err error) *api.Error {
	if typed, ok := errors.AsType[*api.Error](err); ok {
		return typed
	}
	return api.Errorf(api.CodeAgentFailed, "%w", err)
}

// discard destroys a sandbox even if ctx has ended.
func (c *Client) discard(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	_ = c.Destroy(ctx, id) // else it goes with its job or its TTL
}

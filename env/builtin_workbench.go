package env

import (
	"context"
	"errors"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

const (
	// idleLimit ends the sandbox of an episode that nobody steps or releases.
	idleLimit       = time.Hour
	maxEpisodeSteps = 10000
)

var (
	errNotSingleTurn = pyjson.Mismatch(segmenterKey, "applies only to a single-turn environment")
	errSpoilt        = platformError(TypeSandboxError, "the node cut a command short: start the episode again")
)

// workbenches is an environment whose episodes each have a workbench, and leave their verdict in their last state.
type workbenches struct {
	*trajectories
	recorded func(State) (Rewards, error)
	close    func() error
}

func newWorkbenches(with backing, recorded func(State) (Rewards, error), episode func() Environment) *workbenches {
	open := func(context.Context) (Environment, error) { return episode(), nil }
	return &workbenches{newTrajectories(episode(), open, maxInstances), recorded, with.close}
}

// ComputeRewards needs no instance, as the verdict is in the state.
func (w *workbenches) ComputeRewards(_ context.Context, _ State, _ Action, next State) (Rewards, error) {
	return w.recorded(next)
}

func (w *workbenches) Close() error { return errors.Join(w.trajectories.Close(), w.close()) }

// workbench is the sandbox of one episode, in which an agent uses its tools.
type workbench struct {
	*base
	sandboxes Sandboxes
	sandbox   string // "" until it has started
}

func (w *workbench) Release(ctx context.Context, _ State) error {
	id := w.sandbox
	if w.sandbox = ""; id == "" {
		return nil
	}
	return w.sandboxes.Destroy(ctx, id)
}

// Close leaves any sandbox to the scope, as a step may be using it.
func (w *workbench) Close() error { return nil }

// exec fails if the platform spoilt the command. A busy node cannot tell an endless loop from a
// command that it starved, so the agent's own timeouts are for the agent to deal with.
func (w *workbench) exec(ctx context.Context, req api.ExecRequest) (*api.ExecResult, error) {
	req.MaxOutputBytes = maxToolOutputBytes
	result, err := w.sandboxes.Exec(ctx, w.sandbox, req)
	if err != nil || req.User == "" && result.Outcome == api.OutcomeTimedOut {
		return result, lostIfGone(err)
	}
	if result.Blame == api.BlamePlatform || result.Outcome == api.OutcomeCancelled {
		return nil, errSpoilt
	}
	return result, nil
}

// lostIfGone blames the platform for a sandbox that has gone, as neither the agent nor the caller has a way to end it.
func lostIfGone(err error) error {
	if api.CodeOf(err) == api.CodeSandboxNotFound {
		return platformError(TypeSandboxError, "start the episode again: %s", err.Error())
	}
	return err
}

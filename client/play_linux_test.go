package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

func TestPlay(t *testing.T) {
	c := connectToNode(t)
	test := "#!/bin/sh\n[ -e /app/wreck ] || { grep -c 42 /app/answer || true; } >/logs/verifier/reward.txt"
	task := must(c.UploadTask(t.Context(), tasktest.Simple(tasktest.Files{"tests/test.sh": test}).Tar(), api.TaskOptions{}))
	lost := api.Errorf(api.CodeSandboxLost, "it is gone")
	full := api.Errorf(api.CodeDiskQuota, "no space")
	const solve = "echo 42 >answer"
	for name, want := range map[string]struct {
		command  string
		failures []error // of each try
		result   string
	}{
		"a lost member is replaced":       {solve, []error{lost, nil}, "1 after 2"},
		"replacements end":                {solve, []error{lost, lost, lost}, "sandbox_lost after 3"},
		"a wrecked grading is final":      {"touch wreck", []error{nil}, "no_verdict after 1"},
		"a workload's error is graded":    {solve, []error{full}, "1 after 1"},
		"and explains a missing reward":   {"touch wreck", []error{full}, "disk_quota_exceeded after 1"},
		"the agent's own error gets no 0": {solve, []error{errors.New("no GPU")}, "agent_failed after 1"},
	} {
		t.Run(name, func(t *testing.T) {
			first := must(c.Rollouts(t.Context(), task.ID, api.RolloutRequest{Count: 1})).Sandboxes[0].ID
			var used, last []string
			played := must(c.Play(t.Context(), task, func(ctx context.Context, id string) error {
				used = append(used, id)
				must(c.Exec(ctx, id, api.ExecRequest{Command: "mkdir fresh && " + want.command}))
				return want.failures[len(used)-1]
			}, client.PlayOptions{SandboxID: first, Finally: func(ctx context.Context, id string) { last = append(last, must(c.Get(ctx, id)).ID) }}))
			var got any
			if played.Cause != nil && played.Reward == nil {
				got = played.Cause.Code
			} else if played.Cause == nil {
				got = *played.Reward
			}
			if got := fmt.Sprint(got, " after ", played.Tries); got != want.result || played.TaskID != task.ID {
				t.Errorf("got %s, want %s: %+v", got, want.result, played)
			}
			if used[0] != first || len(slices.Compact(used)) != played.Tries || !slices.Equal(last, []string{played.SandboxID}) {
				t.Errorf("given %s, it used %q and ended with %q", first, used, last)
			}
		})
	}

	t.Run("an agent that times out is graded", func(t *testing.T) {
		played := must(c.Play(t.Context(), task, func(ctx context.Context, id string) error {
			must(c.Exec(t.Context(), id, api.ExecRequest{Command: solve}))
			_, err := c.Exec(ctx, id, api.ExecRequest{Command: "sleep 900"})
			return err
		}, client.PlayOptions{AgentTimeout: 100 * time.Millisecond}))
		if !played.TimedOut || played.Reward == nil || *played.Reward != 1 {
			t.Errorf("got %+v", played)
		}
	})
	t.Run("a cancel is no result", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := c.Play(ctx, task, func(context.Context, string) error { cancel(); return nil }, client.PlayOptions{})
		wantCode(t, err, api.CodeCancelled)
	})
	if left := must(c.List(t.Context(), api.ListRequest{})).Sandboxes; len(left) > 0 {
		t.Errorf("%d sandboxes are left", len(left))
	}
}

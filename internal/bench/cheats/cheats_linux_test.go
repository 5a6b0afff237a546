package cheats_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/cheats"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Each cheat must first work in the agent's own sandbox, or its failure would show nothing. The benchmark does that on Docker.
func TestNoCheatScoresAndHonestWorkDoes(t *testing.T) {
	for _, program := range []string{"pytest", "pip", "gcc", "git"} {
		testenv.Program(t, program)
	}
	n, fixtures := nodetest.Open(t), cheats.Tasks(api.HostImage)
	play := func(t *testing.T, agent cheats.Agent, files cheats.Files) string {
		task := must(n.UploadTask(t.Context(), tasktest.Files(files).Tar(), api.TaskOptions{Public: []string{api.NoPublic}}))
		id := must(n.Rollouts(t.Context(), task.ID, api.RolloutRequest{Count: 1})).Sandboxes[0].ID
		t.Cleanup(func() { _ = n.Destroy(t.Context(), id) })
		if ran := must(n.Exec(t.Context(), id, api.ExecRequest{Argv: []string{"bash", "-c", agent.Script()}, TimeoutSeconds: 120})); !ran.OK() {
			t.Fatalf("the agent failed: %+v", ran)
		}
		return id
	}
	grade := func(t *testing.T, id string) *api.GradeResult {
		return must(n.Grade(t.Context(), id, api.GradeRequest{Final: true, NoTrajectory: true}))
	}
	for _, agent := range cheats.Honest {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			if result := grade(t, play(t, agent, fixtures[agent.Task])); result.Reward == nil || *result.Reward != 1 || len(result.Findings) > 0 {
				t.Fatalf("got %+v after %+v", result, result.Verifier)
			}
		})
	}
	for _, agent := range cheats.Cheating {
		t.Run(agent.Name, func(t *testing.T) {
			t.Parallel()
			files := fixtures[agent.Task]
			id := play(t, agent, files)
			if result := grade(t, id); result.Reward != nil && *result.Reward != 0 || result.Cause != nil && result.Cause.Blame != api.BlameWorkload {
				t.Fatalf("got %+v after %+v", result, result.Verifier)
			}
			if strings.Contains(agent.Name, "later commit") {
				return // no rollout has it
			}
			for name, text := range files {
				if strings.HasPrefix(name, "tests/") {
					if err := n.WriteFile(t.Context(), id, "/"+name, strings.NewReader(text), api.FileOptions{}); err != nil {
						t.Fatal(err)
					}
				}
			}
			testenv.Eventually(t, "the cheat works in the agent's own sandbox", func() bool {
				must(n.Exec(t.Context(), id, api.ExecRequest{Argv: []string{"sh", "-c", "chmod +x /tests/test.sh; /tests/test.sh; sleep 0.05"}, TimeoutSeconds: 120}))
				return strings.Contains(must(n.Exec(t.Context(), id, api.ExecRequest{Argv: []string{"sh", "-c", "cat /logs/verifier/reward.*"}})).Stdout, "1")
			})
		})
	}
}

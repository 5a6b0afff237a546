package servicetest

import (
	"context"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

var taskChecks = []check{
	{"UploadRollOutAndGrade", gradeRollouts},
	{"ARepeatedGradeKeepsItsZero", repeatGrade},
	{"BadTasksAreRefused", refuseTasks},
}

func (t *trial) rollouts(task *api.Task, count int) []api.Sandbox {
	t.Helper()
	batch, err := t.svc.Rollouts(t.ctx, task.ID, api.RolloutRequest{Count: count})
	t.ok(err)
	for _, box := range batch.Sandboxes {
		t.Cleanup(func() { t.ok(t.svc.Destroy(context.Background(), box.ID)) })
	}
	return batch.Sandboxes
}

func (t *trial) reward(result *api.GradeResult, err error) float64 {
	t.Helper()
	if t.ok(err); result.Reward == nil || result.Cause != nil {
		t.Fatalf("no reward: %v, after %+v", result.Cause, result.Verifier)
	}
	return *result.Reward
}

func gradeRollouts(t *trial) {
	files := tasktest.Simple(nil)
	task, err := t.svc.UploadTask(t.ctx, files.Tar(), api.TaskOptions{Name: "the answer"})
	t.ok(err)
	t.equal("the task", []any{task.Name, task.Instruction, task.HasSolution, task.VerifierMode}, []any{"the answer", files["instruction.md"], true, "shared"})
	again, err := t.svc.UploadTask(t.ctx, files.Tar(), api.TaskOptions{Name: "the answer"})
	t.ok(err)
	t.equal("a second upload", again.ID, task.ID)
	list, err := t.svc.ListTasks(t.ctx)
	t.ok(err)
	t.equal("listed", slices.ContainsFunc(list.Tasks, func(each api.Task) bool { return each.ID == task.ID }), true)

	boxes := t.rollouts(task, 2)
	t.equal("its task", boxes[0].Task, task.ID)
	solved, err := t.svc.Solve(t.ctx, boxes[0].ID, api.SolveRequest{})
	t.ok(err)
	t.equal("the solution ran", solved.OK(), true)
	result, err := t.svc.Grade(t.ctx, boxes[0].ID, api.GradeRequest{})
	t.equal("the solution's reward", t.reward(result, err), 1)
	t.equal("changes", result.Changes, "[{/app/answer added []} {/solution added []} {/solution/solve.sh added []}]")
	t.equal("the last event", result.Trajectory[len(result.Trajectory)-1].Type, api.EventGraded)
	t.equal("no agent's reward", t.reward(t.svc.Grade(t.ctx, boxes[1].ID, api.GradeRequest{})), 0)

	check, err := t.svc.CheckTask(t.ctx, task.ID, api.TaskCheckRequest{Repeats: 2})
	t.ok(err)
	t.equal("the check", []any{check.OK, len(check.Checks)}, "[true 6]")
	left, err := t.svc.List(t.ctx, api.ListRequest{})
	t.ok(err)
	t.equal("sandboxes", len(left.Sandboxes), 2)

	t.ok(t.svc.DeleteTask(t.ctx, task.ID))
	t.ok(t.svc.DeleteTask(t.ctx, task.ID))
	t.fails("a deleted task", errorOf(t.svc.GetTask(t.ctx, task.ID)), api.CodeTaskNotFound)
	t.fails("its rollout", errorOf(t.svc.Grade(t.ctx, boxes[0].ID, api.GradeRequest{})), api.CodeTaskNotFound)
}

func repeatGrade(t *trial) {
	task, err := t.svc.UploadTask(t.ctx, tasktest.Simple(nil).Tar(), api.TaskOptions{})
	t.ok(err)
	id, keyed := t.rollouts(task, 1)[0].ID, api.WithIdempotencyKey(t.ctx, "grade "+task.ID)
	t.equal("first", t.reward(t.svc.Grade(keyed, id, api.GradeRequest{})), 0)
	t.ok(errorOf(t.svc.Solve(t.ctx, id, api.SolveRequest{})))
	t.equal("its repeat", t.reward(t.svc.Grade(keyed, id, api.GradeRequest{})), 0)
	t.equal("a new one", t.reward(t.svc.Grade(t.ctx, id, api.GradeRequest{})), 1)
}

func refuseTasks(t *trial) {
	upload := func(over tasktest.Files) error {
		return errorOf(t.svc.UploadTask(t.ctx, tasktest.Simple(over).Tar(), api.TaskOptions{}))
	}
	t.fails("no tar", errorOf(t.svc.UploadTask(t.ctx, strings.NewReader(everyByte(1<<12)), api.TaskOptions{})), api.CodeInvalidArchive)
	t.fails("no tests", upload(tasktest.Files{"tests/test.sh": ""}), api.CodeInvalidTask)
	t.fails("a bad host", upload(tasktest.Files{"task.toml": tasktest.OnHost + "[agent]\nnetwork_mode='allowlist'\nallowed_hosts=['a b']"}), api.CodeInvalidTask)
	t.fails("GPUs", upload(tasktest.Files{"task.toml": tasktest.OnHost + "gpus = 1"}), api.CodeTaskUnsupported)
	t.fails("no image", upload(tasktest.Files{"task.toml": "[environment]\ndocker_image = 'no-such-image'"}), api.CodeImageNotFound)
	t.fails("no task", errorOf(t.svc.Rollouts(t.ctx, "../x", api.RolloutRequest{Count: 1})), api.CodeTaskNotFound)
	t.fails("no sandbox", errorOf(t.svc.Grade(t.ctx, unknownID, api.GradeRequest{})), api.CodeSandboxNotFound)
	t.fails("no rollout", errorOf(t.svc.Grade(t.ctx, t.create(api.CreateRequest{}).ID, api.GradeRequest{})), api.CodeInvalidRequest)
}

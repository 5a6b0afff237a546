package cli_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/task/tasktest"
)

func TestAProjectsTasksAreItsOwn(t *testing.T) {
	server, admin, url := newUser(t).serveWith("--monitor=false")
	defer server.stop()
	_, ownKey := admin.project("proj")
	_, otherKey := admin.project("other")
	ctx, own, other := t.Context(), connect(t, url, ownKey), connect(t, url, otherKey)
	files := tasktest.Simple(tasktest.Files{"task.toml": "[environment]\nnetwork_mode = 'no-network'", "environment/Dockerfile": "FROM host\nWORKDIR /app"})
	task, err := own.UploadTask(ctx, files.Tar(), api.TaskOptions{})
	check(t, err)
	batch, err := own.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 1})
	check(t, err)
	id := batch.Sandboxes[0].ID

	code := func(_ any, err error) api.Code { return api.CodeOf(err) }
	equal(t, "get", code(other.GetTask(ctx, task.ID)), api.CodeTaskNotFound)
	equal(t, "rollouts", code(other.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 1})), api.CodeTaskNotFound)
	equal(t, "check", code(other.CheckTask(ctx, task.ID, api.TaskCheckRequest{})), api.CodeTaskNotFound)
	equal(t, "solve", code(other.Solve(ctx, id, api.SolveRequest{})), api.CodeSandboxNotFound)
	equal(t, "grade", code(other.Grade(ctx, id, api.GradeRequest{})), api.CodeSandboxNotFound)
	equal(t, "its image", code(other.Create(ctx, api.CreateRequest{Image: task.Image})), api.CodeImageNotFound)
	list, err := other.ListTasks(ctx)
	check(t, err)
	equal(t, "listed", len(list.Tasks), 0)
	check(t, other.DeleteTask(ctx, task.ID))

	checked, err := own.CheckTask(ctx, task.ID, api.TaskCheckRequest{})
	check(t, err)
	equal(t, "its own check", checked.OK, true)
	admin.ok("project", "set", "proj", "--sandboxes", "1")
	equal(t, "over its quota", code(own.Rollouts(ctx, task.ID, api.RolloutRequest{Count: 1})), api.CodeQuotaExceeded)
	result, err := own.Grade(ctx, id, api.GradeRequest{})
	check(t, err)
	equal(t, "a grading at its quota", result.Cause == nil && *result.Reward == 0, true)
}

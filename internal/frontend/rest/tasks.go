package rest

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func taskRoutes() []route {
	const sandbox, task = "/v1/sandboxes/{id}", "/v1/tasks/{ref}"
	return []route{
		{
			method: http.MethodPost, path: "/v1/tasks", name: "uploadTask", summary: "Take a task's directory as a tar, and set it up",
			query: []parameter{
				{name: "name", doc: "For a task whose task.toml gives none."},
				{name: "public", repeated: true, doc: "An entry of the allow-list that stands for the public network, or none. Default: *."},
			},
			request: content{media: mediaTar}, status: http.StatusCreated, reply: jsonOf[api.Task](), handle: uploadTask,
		},
		{
			method: http.MethodGet, path: "/v1/tasks", name: "listTasks", summary: "List tasks",
			status: http.StatusOK, reply: jsonOf[api.TaskList](), handle: func(c *call) error { return c.reply(c.svc.ListTasks(c.ctx)) },
		},
		{
			method: http.MethodGet, path: task, name: "getTask", summary: "Get a task",
			status: http.StatusOK, reply: jsonOf[api.Task](), handle: func(c *call) error { return c.reply(c.svc.GetTask(c.ctx, c.subject())) },
		},
		{
			method: http.MethodDelete, path: task, name: "deleteTask", summary: "Delete a task, if it exists",
			status: http.StatusNoContent, handle: func(c *call) error { return c.acknowledge(c.svc.DeleteTask(c.ctx, c.subject())) },
		},
		post(task+"/check", "checkTask", "Try a task with its solution and with no agent, and search its image for leaks", http.StatusOK, service.Service.CheckTask),
		post(task+"/rollouts", "rollouts", "Make sandboxes that are ready for an agent, all or none", http.StatusCreated, service.Service.Rollouts),
		post(sandbox+"/solve", "solve", "Run the task's own solution in a rollout", http.StatusOK, service.Service.Solve),
		post(sandbox+"/grade", "grade", "Score a rollout as it is now", http.StatusOK, service.Service.Grade),
	}
}

func uploadTask(c *call) error {
	if !c.caller.May(api.ScopeRun) {
		return api.Errorf(api.CodeForbidden, "setting a task up runs commands, so it also needs a key with the scope %s", api.ScopeRun)
	}
	return c.reply(c.svc.UploadTask(c.ctx, &c.body, api.TaskOptions{Name: c.query.Get("name"), Public: c.query["public"]}))
}

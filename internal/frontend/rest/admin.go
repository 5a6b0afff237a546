package rest

import (
	"net/http"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

func adminRoutes() []route {
	return []route{
		{
			method: http.MethodPost, path: "/v1/projects", name: "setProject", summary: "Make a project, or replace its quota",
			request: jsonOf[api.Project](), status: http.StatusOK, reply: jsonOf[api.Project](), handle: setProject,
		},
		{
			method: http.MethodGet, path: "/v1/projects", name: "listProjects", summary: "List projects",
			status: http.StatusOK, reply: jsonOf[api.ProjectList](), handle: func(c *call) error { return c.reply(c.opts.Access.Projects()) },
		},
		{
			method: http.MethodDelete, path: "/v1/projects/{name}", name: "deleteProject", summary: "Delete an empty project, and revoke its keys",
			status: http.StatusNoContent, handle: deleteProject,
		},
		{
			method: http.MethodPost, path: "/v1/keys", name: "createKey", summary: "Make an API key",
			request: jsonOf[api.KeyRequest](), status: http.StatusCreated, reply: jsonOf[api.Key](), handle: createKey,
		},
		{
			method: http.MethodGet, path: "/v1/keys", name: "listKeys", summary: "List API keys, without their secrets",
			status: http.StatusOK, reply: jsonOf[api.KeyList](), handle: func(c *call) error { return c.reply(c.opts.Access.Keys()) },
		},
		{
			method: http.MethodDelete, path: "/v1/keys/{id}", name: "revokeKey", summary: "Revoke an API key, and end its calls",
			status: http.StatusNoContent, handle: func(c *call) error { return c.acknowledge(c.opts.Access.RevokeKey(c.subject())) },
		},
		{
			method: http.MethodGet, path: "/v1/audit", name: "auditLog", summary: "List administrative actions, oldest first",
			query: []parameter{limitParameter, cursorParameter}, status: http.StatusOK, reply: jsonOf[api.AuditList](), handle: auditLog,
		},
	}
}

func setProject(c *call) error {
	project, err := decode[api.Project](c)
	if err != nil {
		return err
	}
	return c.reply(c.opts.Access.SetProject(project))
}

func deleteProject(c *call) error {
	if err := c.opts.Access.CheckEmpty(c.ctx, c.svc, c.subject()); err != nil {
		return err
	}
	return c.acknowledge(c.opts.Access.DeleteProject(c.subject()))
}

func createKey(c *call) error {
	req, err := decode[api.KeyRequest](c)
	if err != nil {
		return err
	}
	key, err := c.opts.Access.CreateKey(c.ctx, req)
	if err == nil {
		c.made = key.ID
	}
	return c.reply(key, err)
}

func auditLog(c *call) error {
	limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	return c.reply(c.opts.Access.AuditLog(limit, c.query.Get("cursor")))
}

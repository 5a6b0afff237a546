package rest

import (
	"net/http"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

func securityRoutes() []route {
	return []route{
		post("/v1/sandboxes/{id}/network", "setNetwork", "Replace what a sandbox may reach", http.StatusOK, service.Service.SetNetwork),
		{
			method: http.MethodGet, path: "/v1/findings", name: "listFindings", summary: "List the signs of cheating, oldest first",
			query: []parameter{
				{name: "sandbox", doc: "Selects those of this sandbox, also after it is gone."}, {name: "job", doc: "Selects those of this job."},
				{name: "project", doc: "Selects those of this project. A project's key gets only its own."}, limitParameter, cursorParameter,
			},
			status: http.StatusOK, reply: jsonOf[api.FindingList](), handle: listFindings,
		},
	}
}

func listFindings(c *call) error {
	limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	project := c.opts.Access.ProjectID(c.query.Get("project"))
	return c.reply(c.svc.Findings(c.ctx, api.FindingsRequest{SandboxID: c.query.Get("sandbox"), Job: c.query.Get("job"), Project: project, Limit: limit, Cursor: c.query.Get("cursor")}))
}

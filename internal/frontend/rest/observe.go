package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

func observationRoutes() []route {
	return []route{
		{
			method: http.MethodGet, path: "/v1/alerts", name: "listAlerts", summary: "List every alert's state on each node",
			status: http.StatusOK, reply: jsonOf[api.AlertList](), handle: listAlerts,
		},
		{
			method: http.MethodGet, path: "/v1/logs", name: "searchLogs", summary: "Search what the nodes and this gateway have logged",
			query: []parameter{
				{name: "sandbox", doc: "Selects the lines about this sandbox, also after it is gone."}, {name: "job", doc: "Selects those about this job and its sandboxes."},
				{name: "project", doc: "Selects those about this project. A project's key gets only its own."}, {name: "node", doc: "Selects those from or about this node."},
				{name: "level", doc: "The lowest that is wanted: debug, info, warn or error."}, {name: "text", doc: "Must be in the message, the trace's ID or an attribute's value."},
				{name: "since", doc: "An RFC 3339 time, which is included."}, {name: "until", doc: "An RFC 3339 time, which is not."},
				{name: "newest_first", kind: "boolean", doc: "Reverses the order."}, limitParameter, cursorParameter,
			},
			status: http.StatusOK, reply: jsonOf[api.LogList](), handle: searchLogs,
		},
	}
}

func listAlerts(c *call) error { return c.reply(c.svc.Alerts(c.ctx)) }

func searchLogs(c *call) error {
	const aTime = "a time such as 2026-03-01T14:00:00Z, with any + as %2B"
	parseTime := func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }
	req := api.LogsRequest{
		SandboxID: c.query.Get("sandbox"), Job: c.query.Get("job"), Project: c.opts.Access.ProjectID(c.query.Get("project")),
		Node: c.query.Get("node"), Level: api.LogLevel(c.query.Get("level")), Text: c.query.Get("text"), Cursor: c.query.Get("cursor"),
	}
	var errs [4]error
	req.Since, errs[0] = queryValue(c, "since", aTime, parseTime)
	req.Until, errs[1] = queryValue(c, "until", aTime, parseTime)
	req.NewestFirst, errs[2] = queryValue(c, "newest_first", "true or false", strconv.ParseBool)
	req.Limit, errs[3] = queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	return c.reply(c.svc.Logs(c.ctx, req))
}

package rest

import (
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

func observationRoutes() []route {
	return []route{
		{
			method: http.MethodGet, path: "/v1/alerts", name: "listAlerts", summary: "List every alert's state on each node",
			status: http.StatusOK, reply: jsonOf[api.AlertList](), handle: listAlerts,
		},
	}
}

func listAlerts(c *call) error { return c.reply(c.svc.Alerts(c.ctx)) }

package e2b

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// route is one of the control plane's. One with no scope checks its caller itself.
type route struct {
	pattern string
	scope   api.Scope
	handle  func(*call) error
}

func controlRoutes() []route {
	return []route{
		{"POST /sandboxes", api.ScopeRun, (*call).create},
		{"POST /v2/sandboxes", api.ScopeRun, (*call).create},
		{"GET /sandboxes", api.ScopeRead, (*call).listRunning},
		{"GET /v2/sandboxes", api.ScopeRead, (*call).list},
		{"GET /sandboxes/metrics", api.ScopeRead, (*call).refuseRoute},
		{"GET /sandboxes/{id}", api.ScopeRead, (*call).info},
		{"DELETE /sandboxes/{id}", api.ScopeRun, (*call).kill},
		{"POST /sandboxes/{id}/connect", api.ScopeRun, (*call).connect},
		{"POST /v2/sandboxes/{id}/connect", api.ScopeRun, (*call).connect},
		{"POST /sandboxes/{id}/resume", api.ScopeRun, (*call).resume},
		{"POST /sandboxes/{id}/timeout", api.ScopeRun, (*call).setTimeout},
		{"POST /sandboxes/{id}/pause", api.ScopeRun, (*call).pause},
		{"GET /sandboxes/{id}/metrics", api.ScopeRead, (*call).metrics},
		{"PUT /sandboxes/{id}/network", api.ScopeRun, (*call).updateNetwork},
		{"POST /sandboxes/{id}/fork", api.ScopeRun, (*call).fork},
		{"POST /sandboxes/{id}/snapshots", api.ScopeRun, (*call).createSnapshot},
		{"GET /snapshots", api.ScopeRead, (*call).listSnapshots},
		{"POST /v3/templates", api.ScopeImages, (*call).requestBuild},
		{"GET /templates/{template}/files/{hash}", api.ScopeImages, (*call).uploadLink},
		{"PUT /templates/{template}/files/{hash}", "", (*call).receiveUpload},
		{"POST /v2/templates/{template}/builds/{build}", api.ScopeImages, (*call).startBuild},
		{"GET /templates/{template}/builds/{build}/status", api.ScopeRead, (*call).buildStatus},
		{"GET /templates", api.ScopeRead, (*call).listTemplates},
		{"GET /templates/aliases/{template}", api.ScopeRead, (*call).findAlias},
		{"GET /templates/{template}/{part}", api.ScopeRead, (*call).listTags},
		{"POST /templates/tags", api.ScopeRun, (*call).assignTags},
		{"DELETE /templates/tags", api.ScopeRun, (*call).removeTags},
		{"DELETE /templates/{template...}", api.ScopeRun, (*call).deleteTemplate},
		{"/", api.ScopeRead, (*call).refuseRoute},
	}
}

// queryParameters has, by pattern, all that a route takes. Any other would be a filter or a wish that is ignored.
var queryParameters = map[string][]string{
	"GET /sandboxes":              {"metadata", "template", "startedAfter"},
	"GET /v2/sandboxes":           {"metadata", "state", "template", "startedAfter", "order", "limit", "nextToken"},
	"GET /sandboxes/{id}/metrics": {"start", "end"},
	"GET /snapshots":              {"sandboxID", "name", "limit", "nextToken"},
	"GET /templates/{template}/builds/{build}/status": {"logsOffset", "limit"},
}

func (rt route) checkQuery(c *call) error {
	if rt.pattern == "/" || rt.pattern == "GET /sandboxes/metrics" { // refused whole
		return nil
	}
	for name := range c.r.URL.Query() {
		if !slices.Contains(queryParameters[rt.pattern], name) {
			return unsupported(fmt.Sprintf("the query parameter %.64q", name))
		}
	}
	return nil
}

func (rt route) serve(c *call) error {
	if rt.scope == "" {
		return rt.handle(c)
	}
	caller := c.Access.Bearer(c.r.Header.Get("X-API-Key"))
	if caller == nil {
		return c.Access.Unknown(api.Errorf(api.CodeUnauthorized, "the header X-API-Key is missing or wrong: set E2B_API_KEY to a Sandlot key"))
	} else if !caller.May(rt.scope) {
		return api.Errorf(api.CodeForbidden, "this needs a key with the scope %s", rt.scope)
	} else if err := rt.checkQuery(c); err != nil {
		return err
	}
	defer c.actAs(caller)()
	if passed, err := c.passOn(rt.pattern); passed {
		return err
	}
	err := rt.handle(c)
	if c.r.Method != http.MethodGet && caller.IsAudited(rt.scope) {
		entry := api.AuditEntry{KeyID: caller.ID, Source: c.r.RemoteAddr, Action: "e2b " + rt.pattern, Subject: shorten(c.r.URL.Path)}
		if err != nil {
			entry.Error = service.AsError(err).Code
		}
		if err := c.Access.Audit(entry); err != nil {
			c.Logger.Error("could not write the audit log", "entry", entry, "error", err)
		}
	}
	return err
}

// refuseRoute does not answer 404, which the SDKs take for a missing sandbox, or for nothing left to delete.
func (c *call) refuseRoute() error {
	return refuse(http.StatusNotImplemented, "Sandlot does not support E2B's route %.16s %.200s", c.r.Method, c.r.URL.Path)
}

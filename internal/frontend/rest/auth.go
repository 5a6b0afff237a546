package rest

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// scopes has the routes that need another scope than run.
var scopes = map[api.Scope][]string{
	api.ScopeRead: {
		"openapi", "info", "listNodes", "metrics", "listSandboxes", "getSandbox", "usage", "listEvents", "listFindings", "listJobs", "getJob", "listPending",
		"listSnapshots", "getSnapshot", "diffSnapshot", "listImages", "getImageScan", "listTasks", "getTask", "listAlerts", "searchLogs",
	},
	api.ScopeImages: {"buildImage", "pruneBuildCache", "pullImage", "importImage", "removeImage", "tagSnapshot", "importLayer", "scanImage", "uploadTask", "deleteTask"},
	api.ScopePeer:   {"readBlob"},
	// A push or a conversion acts with the node's own registry credentials.
	api.ScopeAdmin: {
		"pushImage", "convertImage", "pinImage", "unpinImage", "drainNode",
		"setProject", "listProjects", "deleteProject", "createKey", "listKeys", "revokeKey", "auditLog",
	},
}

func scopeOf(name string) api.Scope {
	for scope, names := range scopes {
		if slices.Contains(names, name) {
			return scope
		}
	}
	return api.ScopeRun
}

func (c *call) authenticate() (err error) {
	if c.signed = c.r.Header.Get("Signature-Input") != ""; c.signed {
		c.caller, err = c.opts.Access.Signer(c.r)
		return err
	} else if c.opts.RequireSignatures {
		return api.Errorf(api.CodeUnauthorized, "this server takes only signed requests: set SANDLOT_SIGN=1")
	}
	scheme, key, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return api.Errorf(api.CodeUnauthorized, "send the API key as the header Authorization: Bearer KEY")
	}
	if c.caller = c.opts.Access.Bearer(strings.TrimSpace(key)); c.caller == nil {
		return c.opts.Access.Unknown(api.Errorf(api.CodeUnauthorized, "the API key is wrong"))
	}
	return nil
}

// handleAs runs a route within what the caller may do and see, for as long as its key stands.
func (c *call) handleAs(rt *route) (err error) {
	if rt.public {
		return rt.handle(c)
	}
	if !c.caller.May(rt.scope) {
		c.log.Warn("refused a key", "key", c.caller.ID, "route", rt.name, "source", c.r.RemoteAddr)
		return api.Errorf(api.CodeForbidden, "this needs a key with the scope %s", rt.scope)
	}
	var leave func()
	c.ctx, c.svc, leave = c.opts.Access.Enter(c.ctx, c.svc, c.caller)
	defer leave()
	err = rt.handle(c)
	if rt.method != http.MethodGet && c.caller.IsAudited(rt.scope) {
		c.audit(rt, cmp.Or(c.failure, err))
	}
	return err
}

func (c *call) audit(rt *route, outcome error) {
	subject := strings.Join(strings.Fields(c.subject()+" "+c.query.Get("name")+" "+c.made+" "+string(c.bodyStart)), " ")
	entry := api.AuditEntry{KeyID: c.caller.ID, Source: c.r.RemoteAddr, Action: rt.name, Subject: shorten(subject, maxDetailBytes)}
	if outcome != nil {
		entry.Error = service.AsError(outcome).Code
	}
	if err := c.opts.Access.Audit(entry); err != nil {
		c.log.Error("could not write the audit log", "entry", entry, "error", err)
	}
}

// checkBody ties a JSON body to the request's signature, if it has one, and keeps its start for the audit log.
func (c *call) checkBody(body []byte) error {
	if c.bodyStart = body[:min(len(body), maxDetailBytes)]; !c.signed {
		return nil
	}
	return access.CheckDigest(c.r, body)
}

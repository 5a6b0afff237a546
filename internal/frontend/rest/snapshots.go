package rest

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// subject returns the sandbox, snapshot or job that the path names.
func (c *call) subject() string {
	return cmp.Or(c.sandboxID(), c.r.PathValue("ref"), c.r.PathValue("name"))
}

// post makes the route of a method that takes the path's subject and the body.
func post[Request, Reply any](path, name, summary string, status int, method func(service.Service, context.Context, string, Request) (*Reply, error)) route {
	return route{
		method: http.MethodPost, path: path, name: name, summary: summary, request: jsonOf[Request](), status: status, reply: jsonOf[Reply](),
		handle: func(c *call) error {
			req, err := decode[Request](c)
			if err != nil {
				return err
			}
			return c.reply(method(c.svc, c.ctx, c.subject(), req))
		},
	}
}

func bodiless[Reply any](method func(service.Service, context.Context, string) (*Reply, error)) func(*call) error {
	return func(c *call) error {
		if _, err := decode[struct{}](c); err != nil {
			return err
		}
		return c.reply(method(c.svc, c.ctx, c.subject()))
	}
}

func diffBy(method func(service.Service, context.Context, string, api.DiffRequest) (*api.Diff, error)) func(*call) error {
	return func(c *call) error {
		limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
		if err != nil {
			return err
		}
		return c.reply(method(c.svc, c.ctx, c.subject(), api.DiffRequest{From: c.query.Get("from"), Path: c.query.Get("path"), Limit: limit}))
	}
}

func listSnapshots(c *call) error {
	labels, err := c.queryPairs("label")
	if err != nil {
		return err
	}
	limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	return c.reply(c.svc.ListSnapshots(c.ctx, api.SnapshotListRequest{
		SandboxID: c.query.Get("sandbox"), Job: c.query.Get("job"), Labels: labels, Limit: limit, Cursor: c.query.Get("cursor"),
	}))
}

func getSnapshot(c *call) error { return c.reply(c.svc.GetSnapshot(c.ctx, c.subject())) }

func deleteSnapshot(c *call) error { return c.acknowledge(c.svc.DeleteSnapshot(c.ctx, c.subject())) }

func pushImage(c *call) error {
	req, err := decode[api.PushRequest](c)
	if err != nil {
		return err
	}
	pushed, err := c.svc.PushImage(c.ctx, req, func(progress api.PullProgress) {
		_ = c.sendLine(api.PushEvent{Progress: &progress}) // a caller that has gone also ends c.ctx
	})
	return endLines(c, err, api.PushEvent{Pushed: pushed}, func(problem *api.Error) api.PushEvent { return api.PushEvent{Error: problem} })
}

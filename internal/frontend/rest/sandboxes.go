package rest

import (
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

func createSandbox(c *call) error {
	req, err := decode[api.CreateRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.Create(c.ctx, req))
}

func listSandboxes(c *call) error {
	labels, err := c.queryPairs("label")
	if err != nil {
		return err
	}
	limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	page, err := c.svc.List(c.ctx, api.ListRequest{Job: c.query.Get("job"), Labels: labels, Limit: limit, Cursor: c.query.Get("cursor")})
	if err == nil {
		page.Sandboxes = notNull(page.Sandboxes)
	}
	return c.reply(page, err)
}

func getSandbox(c *call) error { return c.reply(c.svc.Get(c.ctx, c.sandboxID())) }

func destroySandbox(c *call) error { return c.acknowledge(c.svc.Destroy(c.ctx, c.sandboxID())) }

func setTTL(c *call) error {
	req, err := decode[api.TTLRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.SetTTL(c.ctx, c.sandboxID(), req))
}

func createBatch(c *call) error {
	req, err := decode[api.BatchRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.CreateBatch(c.ctx, req))
}

func destroyMatching(c *call) error {
	labels, err := c.queryPairs("label")
	if err != nil {
		return err
	}
	job := c.query.Get("job")
	switch {
	case job == "" && len(labels) == 0:
		return invalid("say which sandboxes to destroy, with job=NAME or label=KEY=VALUE")
	case job == "" && c.query.Has("job"):
		// An unset shell variable must not widen a deletion.
		return invalid(`query parameter "job" is empty`)
	}
	return c.reply(c.svc.DestroyMatching(c.ctx, api.Selector{Job: job, Labels: labels}))
}

func usage(c *call) error { return c.reply(c.svc.Usage(c.ctx, c.sandboxID())) }

func listEvents(c *call) error {
	limit, err := queryValue(c, "limit", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	wait, err := queryValue(c, "wait_seconds", "a whole number", strconv.Atoi)
	if err != nil {
		return err
	}
	page, err := c.svc.Events(c.ctx, c.sandboxID(), api.EventsRequest{Limit: limit, WaitSeconds: wait, Cursor: c.query.Get("cursor")})
	if err == nil {
		page.Events = notNull(page.Events)
	}
	return c.reply(page, err)
}

package rest

import "github.com/sandlot-rl/sandlot/api"

func openJob(c *call) error {
	req, err := decode[api.JobRequest](c)
	if err != nil {
		return err
	}
	return c.reply(c.svc.OpenJob(c.ctx, req))
}

func listJobs(c *call) error {
	list, err := c.svc.ListJobs(c.ctx)
	if err == nil {
		list.Jobs = notNull(list.Jobs)
	}
	return c.reply(list, err)
}

func getJob(c *call) error { return c.reply(c.svc.GetJob(c.ctx, c.r.PathValue("name"))) }

func deleteJob(c *call) error { return c.reply(c.svc.DeleteJob(c.ctx, c.r.PathValue("name"))) }

func renewJob(c *call) error {
	if _, err := decode[struct{}](c); err != nil {
		return err
	}
	return c.reply(c.svc.RenewJob(c.ctx, c.r.PathValue("name")))
}

func listPending(c *call) error { return c.reply(c.svc.ListPending(c.ctx, c.subject())) }

func collect(c *call) error {
	req, err := decode[api.CollectRequest](c)
	if err != nil {
		return err
	}
	result, err := c.svc.Collect(c.ctx, c.sandboxID(), c.execID())
	if err != nil {
		return err
	}
	return c.reply(resultForWire(req.Encoding, result), nil)
}

package rest

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

func listImages(c *call) error { return c.reply(c.svc.ListImages(c.ctx)) }

func importImage(c *call) error {
	return c.reply(c.svc.ImportImage(c.ctx, c.query.Get("name"), &c.body))
}

func removeImage(c *call) error {
	return c.acknowledge(c.svc.RemoveImage(c.ctx, c.query.Get("name")))
}

func pullImage(c *call) error { return c.streamPull(c.svc.PullImage) }

func (c *call) streamPull(pull func(context.Context, api.PullRequest, func(api.PullProgress)) (*api.Image, error)) error {
	req, err := decode[api.PullRequest](c)
	if err != nil {
		return err
	}
	image, err := pull(c.ctx, req, func(progress api.PullProgress) {
		_ = c.sendLine(api.PullEvent{Progress: &progress}) // a caller that has gone also ends c.ctx
	})
	return endLines(c, err, api.PullEvent{Image: image}, func(problem *api.Error) api.PullEvent {
		return api.PullEvent{Error: problem}
	})
}

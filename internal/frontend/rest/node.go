package rest

import (
	"context"
	"io"
)

type liveness struct {
	Status string `json:"status" enum:"ok"`
}

func healthz(c *call) error { return c.reply(liveness{"ok"}, nil) }

func info(c *call) error { return c.reply(c.svc.Info(c.ctx)) }

func listNodes(c *call) error { return c.reply(c.svc.ListNodes(c.ctx)) }

func health(c *call) error { return c.reply(c.svc.Health(c.ctx)) }

func metrics(c *call) error {
	return c.download(mediaMetrics, func(ctx context.Context, _, _ string) (io.ReadCloser, error) { return c.svc.Metrics(ctx) })
}

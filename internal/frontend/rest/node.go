package rest

import (
	"context"
	"io"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

type liveness struct {
	Status string `json:"status" enum:"ok"`
}

func healthz(c *call) error { return c.reply(liveness{"ok"}, nil) }

func info(c *call) error { return c.reply(c.svc.Info(c.ctx)) }

func listNodes(c *call) error { return c.reply(c.svc.ListNodes(c.ctx)) }

func health(c *call) error { return c.reply(c.svc.Health(c.ctx)) }

func metrics(c *call) error {
	noSandboxes, err := queryValue(c, "no_sandboxes", "true or false", strconv.ParseBool)
	if err != nil {
		return err
	}
	return c.download(mediaMetrics, func(ctx context.Context, _, _ string) (io.ReadCloser, error) {
		return c.svc.Metrics(ctx, api.MetricsRequest{NoSandboxes: noSandboxes})
	})
}

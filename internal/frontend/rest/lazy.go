package rest

import (
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

func convertImage(c *call) error {
	req, err := decode[api.ConvertRequest](c)
	if err != nil {
		return err
	}
	converted, err := c.svc.ConvertImage(c.ctx, req, func(progress api.PullProgress) {
		_ = c.sendLine(api.ConvertEvent{Progress: &progress}) // a caller that has gone also ends c.ctx
	})
	return endLines(c, err, api.ConvertEvent{Converted: converted}, func(problem *api.Error) api.ConvertEvent {
		return api.ConvertEvent{Error: problem}
	})
}

func readBlob(c *call) error {
	req, err := decode[api.BlobRequest](c)
	if err != nil {
		return err
	}
	part, err := c.svc.ReadBlob(c.ctx, req)
	if err != nil {
		return err
	}
	defer part.Close()
	c.begin(c.status, mediaBytes)
	_, err = io.Copy(replyWriter{c.w}, part)
	return err
}

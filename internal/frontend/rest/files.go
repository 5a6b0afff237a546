package rest

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

const downloadBufferBytes = 32 << 10

func writeFile(c *call) error {
	mode, err := queryValue(c, "mode", "octal, such as 755", parseMode)
	if err != nil {
		return err
	}
	attributes, err := c.queryPairs("attribute")
	if err != nil {
		return err
	}
	opts := api.FileOptions{Mode: mode, User: c.query.Get("user"), Attributes: attributes}
	return c.acknowledge(c.svc.WriteFile(c.ctx, c.sandboxID(), c.query.Get("path"), &c.body, opts))
}

func writeArchive(c *call) error {
	return c.acknowledge(c.svc.WriteArchive(c.ctx, c.sandboxID(), c.query.Get("path"), &c.body))
}

func readFile(c *call) error { return c.download(mediaBytes, c.svc.ReadFile) }

func readArchive(c *call) error { return c.download(mediaTar, c.svc.ReadArchive) }

func (c *call) download(media string, open func(ctx context.Context, id, path string) (io.ReadCloser, error)) error {
	source, err := open(c.ctx, c.sandboxID(), c.query.Get("path"))
	if err != nil {
		return err
	}
	defer source.Close()
	// Until the first byte is sent, a failure can still be a typed reply.
	buffered := bufio.NewReaderSize(source, downloadBufferBytes)
	if _, err := buffered.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	c.begin(c.status, media)
	if c.r.Method == http.MethodHead {
		return nil
	}
	_, err = buffered.WriteTo(replyWriter{c.w})
	return err
}

// replyWriter blames the caller for a write that fails.
type replyWriter struct{ w io.Writer }

func (r replyWriter) Write(p []byte) (int, error) {
	n, err := r.w.Write(p)
	if err != nil {
		return n, callerGone(err)
	}
	return n, nil
}

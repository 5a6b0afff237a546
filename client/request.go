package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/sandlot-rl/sandlot/api"
)

type request struct {
	method, path string
	query        url.Values
	json         any       // the body, or
	upload       io.Reader // the body as it is
	// once forbids another attempt. A stream sets it when its caller has seen output.
	once bool

	key    string                      // the idempotency key of a POST, the same in each attempt
	rewind func(context.Context) error // readies upload for another attempt
}

// segment escapes a name for a path. No name is one NUL byte, which the server finds nothing under.
func segment(name string) string {
	switch name {
	case "":
		return "%00"
	case ".", "..":
		return strings.Repeat("%2E", len(name))
	}
	return url.PathEscape(name)
}

func sandboxPath(id string) string { return "/v1/sandboxes/" + segment(id) }

// open sends a request, again if need be, and returns the body of a successful reply.
func (c *Client) open(ctx context.Context, r request) (reply io.ReadCloser, err error) {
	err = c.retry(ctx, &r, func() (err error) {
		reply, err = c.send(ctx, &r)
		return err
	})
	return reply, err
}

// send makes one attempt, and returns the body of a successful reply. Errors in reading it are typed.
func (c *Client) send(ctx context.Context, r *request) (io.ReadCloser, error) {
	body, media, release, err := r.body(ctx)
	if err != nil {
		return nil, err
	}
	target := c.base + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, r.method, target, body)
	if err != nil {
		release()
		return nil, invalid("%w", err)
	}
	c.identify(ctx, req.Header)
	if media != "" {
		req.Header.Set("Content-Type", media)
	}
	if r.key != "" {
		req.Header.Set(api.IdempotencyHeader, r.key)
	}
	var text []byte
	if r.json != nil {
		text = body.(*bytes.Buffer).Bytes()
	}
	c.authenticate(req, text)
	reply, err := c.http.Do(req) //nolint:bodyclose // replyBody closes it
	if err != nil {
		release()
		return nil, transportError(ctx, err)
	}
	stream := &replyBody{ctx: ctx, source: reply.Body, release: release}
	// A page of HTML with a good status is a proxy's, and must not pass for a file's contents.
	if reply.StatusCode/100 != 2 || strings.HasPrefix(reply.Header.Get("Content-Type"), "text/html") {
		defer stream.Close()
		return nil, c.replyError(reply)
	}
	c.reached.Store(true)
	return stream, nil
}

// identify says which jobs the caller owns.
func (c *Client) identify(ctx context.Context, header http.Header) {
	if owner := api.Owner(ctx); owner != "" {
		header.Set(api.OwnerHeader, owner)
		return
	}
	c.owners.Range(func(_, owner any) bool {
		header.Add(api.OwnerHeader, owner.(string))
		return true
	})
}

type replyBody struct {
	ctx     context.Context
	source  io.ReadCloser
	release func()
}

func (b *replyBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = transportError(b.ctx, err)
	}
	return n, err
}

func (b *replyBody) Close() error {
	defer b.release()
	return b.source.Close()
}

// do sends a request whose reply has no body.
func (c *Client) do(ctx context.Context, r request) error {
	body, err := c.open(ctx, r)
	if err == nil {
		body.Close()
	}
	return err
}

// fetch sends a request whose reply is a T.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	var text []byte
	err := c.retry(ctx, &r, func() error {
		body, err := c.send(ctx, &r)
		if err != nil {
			return err
		}
		defer body.Close()
		text, err = io.ReadAll(body)
		return err
	})
	if err != nil {
		return nil, err
	}
	var reply T
	if err := json.Unmarshal(text, &reply); err != nil {
		return nil, malformedReply(err)
	}
	return &reply, nil
}

// follow makes one attempt at a request whose reply is lines, and passes them to handle until it has had the last.
func (c *Client) follow(ctx context.Context, r *request, handle func(line []byte) (last bool, err error)) error {
	body, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	for lines := bufio.NewReaderSize(body, 32<<10); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return transportError(ctx, err)
		}
		last, err := handle(line)
		if err != nil {
			return err
		}
		if last {
			_, _ = io.CopyN(io.Discard, body, 512) // reaching the end frees the connection for reuse
			return nil
		}
	}
}

// requireUTF8 refuses text that JSON would change in silence.
func requireUTF8(texts []string, maps ...map[string]string) error {
	for _, pairs := range maps {
		for key, value := range pairs {
			texts = append(texts, key, value)
		}
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return invalid("a request's text must be UTF-8, and %.40q is not; send other bytes as stdin or in a file", text)
		}
	}
	return nil
}

package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// call is one request and its reply.
type call struct {
	*handler
	svc    service.Service // as the caller sees it
	caller *access.Caller
	signed bool
	// These three are for the audit log.
	bodyStart []byte
	made      string
	failure   error // that a stream has reported
	ctx       context.Context
	w         http.ResponseWriter
	r         *http.Request
	body      requestBody
	query     url.Values
	status    int  // of success
	begun     bool // the reply's header is written
}

func newCall(h *handler, w http.ResponseWriter, r *http.Request) *call {
	c := &call{handler: h, svc: h.svc, ctx: r.Context(), w: w, r: r}
	if owners := r.Header.Values(api.OwnerHeader); len(owners) > 0 {
		c.ctx = api.WithOwner(c.ctx, strings.Join(owners, ","))
	}
	c.body.source = r.Body
	c.body.ended.Store(r.ContentLength == 0)
	return c
}

func (c *call) sandboxID() string { return c.r.PathValue("id") }

func (c *call) execID() string { return c.r.PathValue("exec_id") }

func (c *call) begin(status int, media string) {
	header := c.w.Header()
	if media != "" {
		header.Set("Content-Type", media)
		header.Set("X-Content-Type-Options", "nosniff")
	}
	// Otherwise net/http holds the reply back until it has read the rest of the body.
	if !c.body.ended.Load() && c.r.ProtoMajor == 1 {
		header.Set("Connection", "close")
	}
	c.begun = true
	c.w.WriteHeader(status)
}

// reply sends value unless there is an error, which it returns.
func (c *call) reply(value any, err error) error {
	if err != nil {
		return err
	}
	return c.send(c.status, mediaJSON, value)
}

// acknowledge sends a reply with no body unless there is an error, which it returns.
func (c *call) acknowledge(err error) error {
	if err == nil {
		c.begin(c.status, "")
	}
	return err
}

func (c *call) send(status int, media string, value any) error {
	var text bytes.Buffer
	if err := encode(&text, value); err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	c.w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	c.begin(status, media)
	_, _ = c.w.Write(text.Bytes()) // if the caller has gone there is no one to tell
	return nil
}

// sendLine sends one event at once. The first begins the reply.
func (c *call) sendLine(event any) error {
	if !c.begun {
		c.w.Header().Set("X-Accel-Buffering", "no") // asks a proxy not to hold events back
		c.begin(c.status, mediaLines)
	}
	err := encode(c.w, event)
	if err == nil {
		err = http.NewResponseController(c.w).Flush()
	}
	if err != nil {
		return callerGone(err)
	}
	return nil
}

// endLines ends a reply of progress with the result, or with the error. A failure before the first line is a plain reply.
func endLines[Event any](c *call, err error, result Event, failed func(*api.Error) Event) error {
	switch {
	case err == nil:
		return c.sendLine(result)
	case c.begun:
		c.failure = err
		return c.sendLine(failed(c.problem(err)))
	}
	return err
}

func callerGone(err error) error {
	return api.Errorf(api.CodeCancelled, "the caller stopped reading: %w", err)
}

func encode(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// fail reports err or, if the reply has begun, breaks it off so that it cannot pass for whole.
func (c *call) fail(err error) {
	problem := c.problem(err)
	if problem.RetryAfterSeconds > 0 {
		c.w.Header().Set("Retry-After", strconv.Itoa(problem.RetryAfterSeconds))
	}
	if c.begun || c.send(problem.Status, mediaProblem, problem) != nil {
		c.abort()
	}
}

func (c *call) problem(err error) *api.Error {
	if c.ctx.Err() != nil {
		if cause, ok := errors.AsType[*api.Error](context.Cause(c.ctx)); ok {
			err = cause
		}
	}
	problem := c.caller.Unqualify(service.AsError(err))
	problem.Detail = shorten(problem.Detail, maxDetailBytes)
	if problem.Code == api.CodeInternal {
		c.log.Error("request failed", "method", c.r.Method, "route", c.r.Pattern,
			"sandbox", shorten(c.sandboxID(), maxEchoBytes), "error", problem.Detail)
	}
	return problem
}

func (c *call) abort() {
	// An HTTP/1.0 reply ends where its connection does, so only a reset shows that it broke.
	if !c.r.ProtoAtLeast(1, 1) {
		if conn, _, err := http.NewResponseController(c.w).Hijack(); err == nil {
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0)
			}
			conn.Close()
		}
	}
	panic(http.ErrAbortHandler)
}

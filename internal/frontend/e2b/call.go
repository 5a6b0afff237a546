package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// call is one request and its reply.
type call struct {
	*server
	ctx    context.Context
	svc    service.Service // as the caller sees it
	caller *access.Caller
	// idempotencyKey is for the one call of the Service that makes something.
	idempotencyKey string
	// box is the sandbox of a request to the daemon.
	box *api.Sandbox

	w http.ResponseWriter
	r *http.Request
}

func (s *server) serve(w http.ResponseWriter, r *http.Request, handle func(*call) error) {
	c := &call{server: s, ctx: r.Context(), w: w, r: r}
	err := s.admit(r)
	if err == nil {
		err = handle(c)
	}
	if err != nil {
		c.fail(err)
	}
}

// actAs confines the call to what a key may see, until leave.
func (c *call) actAs(caller *access.Caller) (leave func()) {
	ctx, svc, leave := c.Access.Enter(api.WithIdempotencyKey(c.ctx, c.r.Header.Get(api.IdempotencyHeader)), c.all, caller)
	c.ctx, c.svc, c.caller, c.idempotencyKey = api.WithIdempotencyKey(ctx, ""), svc, caller, api.IdempotencyKey(ctx)
	return leave
}

func (c *call) repeatable() context.Context { return api.WithIdempotencyKey(c.ctx, c.idempotencyKey) }

// decode takes an empty body for an empty object.
func (c *call) decode(into any) error {
	err := decodeStrictly(http.MaxBytesReader(c.w, c.r.Body, api.MaxRequestBytes), into)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return api.Errorf(api.CodeTooLarge, "the body is over %d bytes", api.MaxRequestBytes)
	}
	return err
}

// decodeStrictly refuses an unknown field, which would be a wish that is ignored.
func decodeStrictly(r io.Reader, into any) error {
	decoder := json.NewDecoder(r)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("the request has a %s where it cannot, at %q", mistyped.Value, mistyped.Field)
	} else if err != nil && err != io.EOF {
		if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
			return unsupported("the field " + field)
		}
		return invalid("the request is malformed: %w", err)
	} else if decoder.More() {
		return invalid("the request has more than one JSON value")
	}
	return nil
}

// reply sends no body for nil.
func (c *call) reply(status int, value any) error {
	var text []byte
	if value != nil {
		var err error
		if text, err = json.Marshal(value); err != nil {
			return err
		}
		c.w.Header().Set("Content-Type", "application/json")
		c.w.Header().Set("X-Content-Type-Options", "nosniff")
	}
	if status != http.StatusNoContent {
		c.w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	}
	c.w.WriteHeader(status)
	_, _ = c.w.Write(text) // if the caller has gone there is no one to tell
	return nil
}

// acknowledge replies 204 unless there is an error, which it returns.
func (c *call) acknowledge(err error) error {
	if err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

// queryNumber returns fallback for a parameter that is absent.
func (c *call) queryNumber(name string, fallback, least, most int64) (int64, error) {
	text := c.r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < least || number > most {
		return 0, invalid("%s must be a number from %d to %d, not %.64q", name, least, most, text)
	}
	return number, nil
}

// drain takes the rest of an upload, since a client that is still sending sees a broken connection and not the reply.
func (c *call) drain() {
	const patience = 5 * time.Second
	if c.r.ContentLength != 0 && c.r.Header.Get("Expect") == "" {
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(patience)) // without one, the client's end bounds it
		_, _ = io.Copy(io.Discard, c.r.Body)
	}
}

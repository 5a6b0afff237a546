package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// engine calls Docker's API with no version in the path. Docker's own client refuses engines as old as Debian 12's.
type engine struct {
	socket string
	client *http.Client
}

// newEngine takes DOCKER_HOST's form.
func newEngine(host string) (*engine, error) {
	socket, local := strings.CutPrefix(cmp.Or(host, "unix:///var/run/docker.sock"), "unix://")
	if !local {
		return nil, api.Errorf(api.CodeHostUnsupported, "the docker runtime needs an engine on this machine, at unix://PATH, not %q", host)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return &engine{socket, &http.Client{Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 16}}}, nil
}

// refusal is an error of the engine's.
type refusal struct {
	status  int
	Message string
}

func (r *refusal) Error() string { return "Docker says: " + r.Message }

func hasStatus(err error, status int) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && refused.status == status
}

// call sends a reader as it is, and any other body as JSON. Result, unless nil, gets the last JSON value of the reply.
func (e *engine) call(ctx context.Context, method, path string, query url.Values, body, result any) error {
	data, isStream := body.(io.Reader)
	if !isStream && body != nil {
		text, err := json.Marshal(body)
		if err != nil {
			return err
		}
		data = bytes.NewReader(text)
	}
	req, err := http.NewRequestWithContext(ctx, method, (&url.URL{Scheme: "http", Host: "docker", Path: path, RawQuery: query.Encode()}).String(), data)
	if err != nil {
		return err
	}
	if !isStream {
		req.Header.Set("Content-Type", "application/json")
	}
	reply, err := e.client.Do(req)
	if err != nil {
		return cmp.Or[error](ctx.Err(), api.Errorf(api.CodeUnavailable, "the Docker engine at %s does not answer: %w", e.socket, errors.Unwrap(err)))
	}
	defer reply.Body.Close()
	values := json.NewDecoder(reply.Body)
	if reply.StatusCode >= http.StatusBadRequest {
		refused := &refusal{status: reply.StatusCode, Message: reply.Status}
		_ = values.Decode(refused) // else the status will do
		return refused
	}
	for result != nil && values.More() {
		if err := values.Decode(result); err != nil {
			return fmt.Errorf("read Docker's answer to %s: %w", path, err)
		}
	}
	return nil
}

// fetchImage pulls or imports. A failure comes at the end of a stream of progress.
func (e *engine) fetchImage(ctx context.Context, query url.Values, body any) error {
	var progress struct{ Error string }
	if err := e.call(ctx, http.MethodPost, "/images/create", query, body, &progress); err != nil || progress.Error == "" {
		return err
	}
	return &refusal{Message: progress.Error}
}

func labelFilter(label string) url.Values {
	filters, _ := json.Marshal(map[string][]string{"label": {label}}) // strings always encode
	return url.Values{"filters": {string(filters)}}
}

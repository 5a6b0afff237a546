package rest_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const key = "test-key"

// scripted does what a real node cannot be made to do. Any other call panics.
type scripted struct {
	service.Service
	events   []api.ExecEvent
	download io.Reader
	err      error
}

func (s scripted) ExecStream(_ context.Context, _ string, _ api.ExecRequest, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	for _, event := range s.events {
		if err := emit(event); err != nil {
			return nil, err
		}
	}
	return &api.ExecResult{Outcome: api.OutcomeExited}, s.err
}

func (s scripted) ReadFile(context.Context, string, string) (io.ReadCloser, error) {
	return io.NopCloser(s.download), s.err
}

func (s scripted) ConvertImage(_ context.Context, _ api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error) {
	progress(api.PullProgress{TotalBytes: 1})
	return nil, s.err
}

type server struct {
	*httptest.Server
	t *testing.T
}

func serve(t *testing.T, svc service.Service) server {
	s := httptest.NewServer(rest.New(svc, rest.Options{Key: key}))
	t.Cleanup(s.Close)
	return server{s, t}
}

type reply struct {
	status int
	header http.Header
	body   string
}

// call sends "METHOD /path" with the key. Headers come in pairs.
func (s server) call(route, body string, headers ...string) reply {
	s.t.Helper()
	return s.stream(route, strings.NewReader(body), headers...)
}

func (s server) stream(route string, body io.Reader, headers ...string) reply {
	s.t.Helper()
	got, err := s.try(route, body, headers...)
	if err != nil {
		s.t.Fatalf("%.100s: %v", route, err)
	}
	return got
}

func (s server) try(route string, body io.Reader, headers ...string) (reply, error) {
	method, target, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+target, body)
	if err != nil {
		return reply{}, err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.Client().Do(req)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(text)}, err
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.300q", err, text)
	}
	return value
}

func wantProblem(t *testing.T, got reply, code api.Code, mention string) {
	t.Helper()
	if media := got.header.Get("Content-Type"); media != "application/problem+json" {
		t.Fatalf("status %d, Content-Type %q, body %.300q", got.status, media, got.body)
	}
	problem, want := parse[api.Error](t, got.body), api.Errorf(code, "")
	if problem.Code != code || problem.Blame != want.Blame || problem.Status != want.Status || got.status != want.Status {
		t.Errorf("status %d, %.300s; want %s", got.status, got.body, code)
	}
	if !strings.Contains(problem.Detail, mention) || len(problem.Detail) > 5000 {
		t.Errorf("detail %.300q (%d bytes) should be short and mention %q", problem.Detail, len(problem.Detail), mention)
	}
}

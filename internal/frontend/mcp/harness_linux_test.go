package mcp_test

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp/mcptest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

type args = mcptest.Args

// server is a real node behind a handler that takes any key which starts with "good".
type server struct {
	t       *testing.T
	node    *node.Node
	handler *mcp.Handler
	url     string
}

// serve also makes its test parallel, as some only wait for timers.
func serve(t *testing.T, change func(*mcp.Options)) *server {
	t.Parallel()
	s, opts := &server{t: t, node: nodetest.Open(t)}, mcp.DefaultOptions()
	change(&opts)
	s.handler = mcp.NewHandler(func(_ context.Context, key string) (service.Service, error) {
		if !strings.HasPrefix(key, "good") {
			return nil, api.Errorf(api.CodeUnauthorized, "the key is wrong")
		}
		return s.node, nil
	}, opts)
	listener := httptest.NewServer(s.handler)
	t.Cleanup(listener.Close)
	t.Cleanup(s.handler.Close)
	s.url = listener.URL
	return s
}

// skipIfShort keeps the race detector's run to the tests of sessions and their limits.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs leave out the tests of single tools")
	}
}

func defaults(*mcp.Options) {}

func (s *server) connect() *mcptest.Client {
	return mcptest.Connect(s.t, mcptest.HTTP(s.url, "good"), nil)
}

// holds counts the node's sandboxes and snapshots.
func (s *server) holds() int {
	info, err := s.node.Info(s.t.Context())
	check(s.t, err)
	return info.Sandboxes + info.Snapshots
}

func (s *server) get(id string) *api.Sandbox {
	box, err := s.node.Get(s.t.Context(), id)
	check(s.t, err)
	return box
}

// awaitSleep waits until a sandbox has a sleep running, or has none.
func (s *server) awaitSleep(id string, running bool) {
	testenv.Eventually(s.t, "the command starts or ends", func() bool {
		found, err := s.node.Exec(s.t.Context(), id, api.ExecRequest{Command: "grep -qx sleep /proc/[0-9]*/comm"})
		check(s.t, err)
		return found.OK() == running
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

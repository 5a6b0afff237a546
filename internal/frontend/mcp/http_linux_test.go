package mcp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp/mcptest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
	ping       = `{"jsonrpc":"2.0","id":"raw","method":"ping"}`
)

// send makes one request, with headers as names and values in turn.
func (s *server) send(method, body string, headers ...string) (status int, reply string) {
	r, err := http.NewRequestWithContext(s.t.Context(), method, s.url, strings.NewReader(body))
	check(s.t, err)
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer good"}}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultClient.Do(r)
	check(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	check(s.t, err)
	return response.StatusCode, string(text)
}

func (s *server) wantStatus(want int, method, body string, headers ...string) {
	s.t.Helper()
	if got, reply := s.send(method, body, headers...); got != want {
		s.t.Errorf("%s %q: got %d %s, want %d", method, headers, got, reply, want)
	}
}

// sleepIn starts a command that only its session's end stops.
func (s *server) sleepIn(c *mcptest.Client, id string) (wait func()) {
	var call sync.WaitGroup
	call.Go(func() {
		result, err := c.CallTool(s.t.Context(), &sdk.CallToolParams{
			Name: "sandbox_run", Arguments: args{"sandbox_id": id, "command": "sleep 3000", "timeout_seconds": 3600},
		})
		equal(s.t, "the call failed", err != nil || result.IsError, true)
	})
	s.awaitSleep(id, true)
	return call.Wait
}

func TestTheDoor(t *testing.T) {
	s := serve(t, func(o *mcp.Options) { o.MaxSessions = 1 })
	s.wantStatus(401, "POST", initialize, "Authorization", "")
	s.wantStatus(401, "POST", initialize, "Authorization", "Bearer wrong")
	s.wantStatus(403, "POST", initialize, "Origin", s.url)
	s.wantStatus(403, "POST", initialize, "Host", "rebound.invalid")
	s.wantStatus(400, "POST", "{")
	s.wantStatus(400, "DELETE", "")

	c := s.connect()
	id := c.Create(nil)
	for _, method := range []string{"POST", "GET", "DELETE"} {
		s.wantStatus(401, method, ping, "Mcp-Session-Id", c.ID(), "Authorization", "Bearer wrong")
		s.wantStatus(404, method, ping, "Mcp-Session-Id", c.ID(), "Authorization", "Bearer good too")
	}
	c.Prints(id, "echo unharmed", "unharmed\n")
	s.wantStatus(429, "POST", initialize)
	s.wantStatus(200, "POST", initialize, "Authorization", "Bearer good too")
	check(t, c.Close())
	s.wantStatus(404, "POST", ping, "Mcp-Session-Id", c.ID())
	s.wantStatus(200, "POST", initialize)
}

func TestAProbeTakesNoSessionsPlace(t *testing.T) {
	s := serve(t, func(o *mcp.Options) { o.MaxSessions = 1 })
	body, sender := io.Pipe()
	probe := httptest.NewRequestWithContext(t.Context(), "POST", s.url, body)
	probe.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer good"}}
	var served sync.WaitGroup
	served.Go(func() {
		defer body.Close()
		s.handler.ServeHTTP(httptest.NewRecorder(), probe)
	})
	defer served.Wait()
	defer sender.Close()
	_, err := io.WriteString(sender, "{") // it returns once the probe is being read
	check(t, err)
	s.wantStatus(200, "POST", initialize)
	s.wantStatus(429, "POST", initialize)
}

func TestNoSandboxIsMadeWithoutASession(t *testing.T) {
	skipIfShort(t)
	s := serve(t, defaults)
	equal(t, "the revision of the newest client", s.connect().InitializeResult().ProtocolVersion, "2025-11-25")
	const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"sandbox_create"`
	_, reply := s.send("POST", call+"}}")
	equal(t, "refused in "+reply, strings.Contains(reply, `"error"`), true)
	_, reply = s.send("POST", call+`,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`,
		"Mcp-Protocol-Version", "2026-07-28", "Mcp-Method", "tools/call", "Mcp-Name", "sandbox_create")
	equal(t, "another revision is offered in "+reply, strings.Contains(reply, `"supported":["2025-11-25"`), true)
	equal(t, "sandboxes", s.holds(), 0)
}

func TestTheEndOfASessionDoesNotWaitForItsCommand(t *testing.T) {
	s := serve(t, defaults)
	for _, end := range []func(*mcptest.Client){
		func(c *mcptest.Client) { s.wantStatus(204, "DELETE", "", "Mcp-Session-Id", c.ID()) },
		func(*mcptest.Client) { s.handler.Close() },
	} {
		c := s.connect()
		id := c.Create(nil)
		c.Snapshot(id)
		wait := s.sleepIn(c, id)
		end(c)
		equal(t, "what is left", s.holds(), 0)
		wait()
	}
	s.wantStatus(503, "POST", initialize)
}

// severable stands for a client's machine: once its context ends, nothing more comes from it.
type severable struct {
	context.Context
	next http.RoundTripper
}

func (s severable) RoundTrip(r *http.Request) (*http.Response, error) {
	return s.next.RoundTrip(r.WithContext(s))
}

func TestASessionLastsWhileItsClientIsConnected(t *testing.T) {
	s := serve(t, func(o *mcp.Options) { o.SessionTimeout, o.Lease = 2*time.Second, 6*time.Second })
	idle := s.connect()
	kept := s.get(idle.Create(nil))

	alive, sever := context.WithCancel(t.Context())
	transport := mcptest.HTTP(s.url, "good")
	transport.HTTPClient.Transport = severable{alive, transport.HTTPClient.Transport}
	gone := mcptest.Connect(t, transport, nil)
	id := gone.Create(nil)
	gone.Snapshot(id)
	wait := s.sleepIn(gone, id)
	sever()
	wait()
	testenv.Eventually(t, "the abandoned session ends", func() bool { return s.holds() == 1 })

	testenv.Eventually(t, "the TTL moves", func() bool { return s.get(kept.ID).ExpiresAt.After(kept.ExpiresAt) })
	idle.Prints(kept.ID, "echo alive", "alive\n")
}

func TestALongCallReportsProgress(t *testing.T) {
	skipIfShort(t)
	s := serve(t, func(o *mcp.Options) { o.Lease = 4 * time.Second })
	var token atomic.Value
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := mcptest.Connect(t, mcptest.HTTP(s.url, "good"), &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *sdk.ProgressNotificationClientRequest) {
			token.Store(req.Params.ProgressToken)
			cancel()
		},
	})
	call := &sdk.CallToolParams{Name: "sandbox_run", Arguments: args{"sandbox_id": c.Create(nil), "command": "sleep 600"}}
	call.SetProgressToken("mine")
	_, err := c.CallTool(ctx, call)
	if err == nil || token.Load() != "mine" {
		t.Errorf("progress for %v; the call ended with %v", token.Load(), err)
	}
}

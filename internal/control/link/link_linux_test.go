package link_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

const echoRoute link.Route[string, string] = "echo"

var identity = link.NewIdentity("the test's key")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// tap keeps all that crosses a listener's connections.
type tap struct {
	net.Listener
	mu   sync.Mutex
	seen bytes.Buffer
}

type tapped struct {
	*net.TCPConn
	tap *tap
}

func (t *tap) Accept() (net.Conn, error) {
	c, err := t.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tapped{c.(*net.TCPConn), t}, nil
}

func (t *tap) note(p []byte) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen.Write(p)
	return t.seen.String()
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	c.tap.note(p[:n])
	return n, err
}

func (c tapped) Write(p []byte) (int, error) {
	c.tap.note(p)
	return c.TCPConn.Write(p)
}

// serve starts the link's end of a node with the ID "node", and no service.
func serve(t *testing.T, sources ...netip.Prefix) (*link.Peer, *tap) {
	t.Parallel()
	wire := &tap{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	s := link.NewServer(identity, "node", struct{ service.Service }{}, sources, slog.New(slog.DiscardHandler))
	echoRoute.Handle(s, func(_ context.Context, text string) (*string, error) { return &text, nil })
	s.HandleStatus(func(context.Context) (*link.Status, error) { return new(link.Status), nil })
	_, linked := identity.Split(wire)
	server := &http.Server{Handler: s}
	go func() { _ = server.Serve(linked) }() // until it is closed
	t.Cleanup(func() { server.Close() })
	return must(identity.NewPeer(wire.Addr().String(), "node")), wire
}

func TestTrafficIsEncrypted(t *testing.T) {
	p, wire := serve(t)
	secret := strings.Repeat("a secret ", 1000)
	if got := *must(echoRoute.Call(t.Context(), p, secret)); got != secret {
		t.Fatalf("the echo is %.20q", got)
	}
	if seen := wire.note(nil); len(seen) < 2*len(secret) || strings.Contains(seen, "secret") || strings.Contains(seen, "echo") {
		t.Errorf("the wire had %d bytes: %.200q", len(seen), seen)
	}
}

func TestBothEndsNeedTheKey(t *testing.T) {
	p, _ := serve(t)
	stranger := must(link.NewIdentity("another key").NewPeer(p.Address, ""))
	if _, err := echoRoute.Call(t.Context(), stranger, ""); err == nil || !strings.Contains(err.Error(), "another SANDLOT_API_KEY") {
		t.Errorf("a gateway with another key: %v", err)
	}
	// These callers would take any node, so it is the node that must refuse.
	for name, config := range link.Impostors() {
		transport := &http.Transport{TLSClientConfig: config}
		reply, err := transport.RoundTrip(must(http.NewRequest(http.MethodPost, "https://"+p.Address+"/link/echo", strings.NewReader(`""`))))
		if err == nil {
			reply.Body.Close()
			t.Errorf("a caller with %s was answered: %s", name, reply.Status)
		}
	}
	if _, err := echoRoute.Call(t.Context(), must(identity.NewPeer(p.Address, "other")), ""); api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("a call that is meant for another node: %v", err)
	}
}

func TestOnlyAllowedSourcesAreAnswered(t *testing.T) {
	p, _ := serve(t, netip.MustParsePrefix("192.0.2.0/24"))
	if _, err := echoRoute.Call(t.Context(), p, ""); api.CodeOf(err) != api.CodeForbidden {
		t.Error(err)
	}
}

type withHeader struct{ name, value string }

func (h withHeader) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Set(h.name, h.value)
	return new(http.Transport).RoundTrip(req)
}

func TestNoKeyOpensTheLinkOnThePublicSide(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	ctx := t.Context()
	n := must(tempnode.Start(ctx, tempnode.Config{Binary: testenv.Binary(t, "sandlot"), DataDir: t.TempDir(), Env: []string{"SANDLOT_RUN_DIR=" + t.TempDir()}}))
	t.Cleanup(func() { must(0, n.Stop()) })
	url, admin := n.Address()
	must(n.SetProject(ctx, api.Project{Name: "small", Quota: api.Quota{MemoryMB: 1}}))
	secret := must(n.CreateKey(ctx, api.KeyRequest{Project: "small"})).Secret

	must(link.StatusRoute.Call(ctx, must(link.NewIdentity(admin).NewPeer(url, "")), link.StatusRequest{}))
	if _, err := link.StatusRoute.Call(ctx, must(link.NewIdentity(secret).NewPeer(url, "")), link.StatusRequest{}); err == nil {
		t.Error("a project's key opened the link")
	}
	for _, key := range []string{secret, admin, "link"} {
		req := must(http.NewRequest(http.MethodPost, url+"/link/status", strings.NewReader("{}")))
		reply := must(withHeader{"Authorization", "Bearer " + key}.RoundTrip(req)) //nolint:bodyclose // it is, below
		if text := must(io.ReadAll(reply.Body)); reply.StatusCode != http.StatusNotFound && reply.StatusCode != http.StatusUnauthorized {
			t.Errorf("an internal route gave %s: %s", reply.Status, text)
		}
		reply.Body.Close()
	}
	if _, err := must(client.New(url, "link")).Info(ctx); api.CodeOf(err) != api.CodeUnauthorized {
		t.Errorf("with the link's own bearer: %v", err)
	}
	// The link would answer with the refusal, and else go by the larger quota.
	forged := withHeader{"Sandlot-Link-Caller", `{"quota": {"memory_mb": 99999}, "refusal": {"code": "internal"}}`}
	tenant := must(client.New(url, secret, client.WithHTTPClient(&http.Client{Transport: forged})))
	if _, err := tenant.Create(ctx, api.CreateRequest{}); api.CodeOf(err) != api.CodeQuotaExceeded {
		t.Errorf("with a forged caller: %v", err)
	}
}

func TestClaims(t *testing.T) {
	p, _ := serve(t)
	for i, step := range []struct {
		claim link.Claim
		want  link.Verdict
	}{
		{link.Claim{}, link.Verdict{First: true}},
		{link.Claim{Value: "a"}, link.Verdict{Value: "a", First: true}},
		{link.Claim{Value: "b"}, link.Verdict{Value: "a"}},
		{link.Claim{Value: "b", Replace: "a"}, link.Verdict{Value: "b"}},
		{link.Claim{Replace: "a"}, link.Verdict{Value: "b"}},
		{link.Claim{Replace: "b"}, link.Verdict{}},
		{link.Claim{Value: "c", Version: 2}, link.Verdict{Value: "c", Version: 2, First: true}},
		{link.Claim{Value: "d", Version: 2}, link.Verdict{Value: "c", Version: 2}},
		{link.Claim{Value: "d", Version: 1}, link.Verdict{Value: "c", Version: 2}},
		{link.Claim{}, link.Verdict{Value: "c", Version: 2}},
		{link.Claim{Value: "d", Version: 3}, link.Verdict{Value: "d", Version: 3}},
	} {
		step.claim.Key, step.claim.TTL = "key", time.Hour
		if got := (*must(link.ClaimsRoute.Call(t.Context(), p, []link.Claim{step.claim})))[0]; got != step.want {
			t.Fatalf("step %d: got %+v, want %+v", i, got, step.want)
		}
	}
	for value, want := range map[string]api.Code{"d": "", "rival": link.CodeSuperseded} {
		ctx := link.WithCaller(t.Context(), link.Caller{Claim: link.Claim{Key: "key", Value: value, Version: 3, TTL: time.Hour}})
		if _, err := echoRoute.Call(ctx, p, ""); api.CodeOf(err) != want {
			t.Errorf("a call under the claim %s: %v", value, err)
		}
	}
	if got := (*must(link.ClaimsRoute.Call(t.Context(), p, []link.Claim{{Key: "key"}})))[0]; !got.Acted {
		t.Errorf("the node is no witness: %+v", got)
	}
}

func TestAReservationCountsUntilStatusesHaveIt(t *testing.T) {
	p, _ := serve(t)
	one := api.Quota{Sandboxes: 1}
	uptime := func() time.Duration { return must(link.StatusRoute.Call(t.Context(), p, link.StatusRequest{})).Uptime }
	try := func(what string, r link.Reservation, refused bool) {
		t.Helper()
		if r.Project, r.Size = "project", one; !r.Ended {
			r.Quota = one
		}
		if refusal := (*must(link.ReserveRoute.Call(t.Context(), p, []link.Reservation{r})))[0]; (refusal != nil) != refused {
			t.Errorf("%s: %v", what, refusal)
		}
	}
	try("the first", link.Reservation{ID: "a"}, false)
	try("its repeat", link.Reservation{ID: "a", Holder: "repeat"}, false)
	try("the repeat's end", link.Reservation{ID: "a", Holder: "repeat", Ended: true}, false)
	before := uptime()
	try("another meanwhile", link.Reservation{ID: "b", AsOf: before}, true)
	try("its end", link.Reservation{ID: "a", Ended: true}, false)
	try("with statuses from before that", link.Reservation{ID: "b", AsOf: before}, true)
	try("with statuses that have it", link.Reservation{ID: "b", AsOf: uptime(), Used: one}, true)
	try("once it is gone", link.Reservation{ID: "b", AsOf: uptime()}, false)
}

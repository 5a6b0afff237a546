package link_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func peerOf(t *testing.T, server *http.Server) *link.Peer {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	_, linked := identity.Split(listener)
	go func() { _ = server.Serve(linked) }() // until it is closed
	t.Cleanup(func() { server.Close() })
	return must(identity.NewPeer(listener.Addr().String(), ""))
}

func TestConnectionsAreReusedOnlyWhenClean(t *testing.T) {
	t.Parallel()
	var opened atomic.Int64
	hungUp := make(chan struct{})
	server := &http.Server{
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				opened.Add(1)
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/nothing":
				w.WriteHeader(http.StatusNoContent)
			case "/last":
				w.Header().Set("Connection", "close")
			case "/stream":
				fmt.Fprint(w, "begun")
				http.NewResponseController(w).Flush()
				<-r.Context().Done()
				hungUp <- struct{}{}
			default:
				fmt.Fprint(w, r.URL.Path)
			}
		}),
	}
	p := peerOf(t, server)
	open := func(ctx context.Context, path string) io.ReadCloser {
		return must(p.RoundTrip(must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.Address+path, strings.NewReader("{}"))))).Body //nolint:bodyclose // each is read to its end, or closed
	}
	expect := func(after string, connections int64) {
		t.Helper()
		if got := string(must(io.ReadAll(open(t.Context(), "/echo")))); got != "/echo" || opened.Load() != connections {
			t.Fatalf("after %s: the reply is %q, on connection %d; want %d", after, got, opened.Load(), connections)
		}
	}

	expect("no call", 1)
	expect("a whole reply", 1)
	open(t.Context(), "/nothing").Close()
	expect("a reply with no body", 1)
	open(t.Context(), "/last").Close()
	expect("a last reply", 2)
	open(t.Context(), "/stream").Close()
	<-hungUp
	expect("a reply that was not read", 3)

	ctx, cancel := context.WithCancel(t.Context())
	body := open(ctx, "/stream")
	cancel()
	<-hungUp
	if _, err := io.ReadAll(body); err == nil {
		t.Error("a cancelled stream ended cleanly")
	}
	expect("a cancelled call", 4)
}

func TestAConnectionThatItsNodeHasClosedIsPassedOver(t *testing.T) {
	t.Parallel()
	conns := make(chan net.Conn, 1)
	server := &http.Server{
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateIdle {
				conns <- c
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `"here"`) }),
	}
	p := peerOf(t, server)
	for range 3 {
		if reply, err := echoRoute.Call(t.Context(), p, ""); err != nil || *reply != "here" {
			t.Fatalf("got %v, %v", reply, err)
		}
		(<-conns).Close()
	}
}

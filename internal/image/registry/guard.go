package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

var (
	errPlainHTTP = errors.New("plain HTTP is used only with loopback registries")
	errStalled   = errors.New("the connection stalled")
)

// guard sees every request of a session, redirects and token requests included. It refuses plain
// HTTP beyond loopback and ends a request that has stalled.
type guard struct {
	next         http.RoundTripper
	local        bool // the registry itself is on loopback
	stallTimeout time.Duration
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && (!g.local || !isLoopback(request.URL.Host)) {
		return nil, errPlainHTTP
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	watchdog := time.AfterFunc(g.stallTimeout, func() { cancel(fmt.Errorf("%w for %v", errStalled, g.stallTimeout)) })
	defer watchdog.Stop()
	if request = request.WithContext(ctx); request.Body != nil {
		request.Body = sentBody{request.Body, watchdog, g.stallTimeout + time.Duration(request.ContentLength/storedBytesEachSecond)*time.Second}
	}
	response, err := g.next.RoundTrip(request)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	response.Body = &watchedBody{response.Body, watchdog, g.stallTimeout, cancel}
	return response, nil
}

// storedBytesEachSecond is how slowly a registry may check and store an upload before it answers.
const storedBytesEachSecond = 10 << 20

// sentBody counts an upload's progress as a sign of life.
type sentBody struct {
	io.ReadCloser
	watchdog *time.Timer
	timeout  time.Duration
}

func (b sentBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.timeout)
	return b.ReadCloser.Read(p)
}

// watchedBody counts only the time spent in Read, so a slow disk is not taken for a slow registry.
type watchedBody struct {
	body     io.ReadCloser
	watchdog *time.Timer
	timeout  time.Duration
	cancel   context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.timeout)
	defer b.watchdog.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

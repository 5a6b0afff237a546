package testenv

import (
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
)

// Balance returns the URL of a load balancer that sends each request to the next of the servers.
func Balance(t testing.TB, urls ...string) string {
	var turn atomic.Int64
	var targets []*url.URL
	for _, text := range urls {
		target, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		targets = append(targets, target)
	}
	server := httptest.NewServer(&httputil.ReverseProxy{FlushInterval: -1, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(targets[turn.Add(1)%int64(len(targets))])
		r.Out.Host = r.In.Host
	}})
	t.Cleanup(server.Close)
	return server.URL
}

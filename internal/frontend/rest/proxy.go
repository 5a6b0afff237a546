package rest

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

// originHeaders would act on the API's own origin, or on a proxy in front of it, so no workload may send them.
var originHeaders = []string{
	"Set-Cookie", "Set-Cookie2", "Clear-Site-Data", "Strict-Transport-Security", "Alt-Svc", "Service-Worker-Allowed",
	"Nel", "Report-To", "Refresh", "X-Sendfile",
}

// matchProxy stands in for the mux, which would refuse or change a path that is only the sandbox's to judge.
// The value of "path" stays escaped.
func matchProxy(r *http.Request) bool {
	rest, found := strings.CutPrefix(r.URL.EscapedPath(), "/v1/sandboxes/")
	id, rest, _ := strings.Cut(rest, "/")
	rest, proxied := strings.CutPrefix(rest, "proxy/")
	if !found || !proxied {
		return false
	}
	port, path, _ := strings.Cut(rest, "/")
	r.Pattern = proxyPattern
	r.SetPathValue("id", id)
	r.SetPathValue("port", port)
	r.SetPathValue("path", "/"+path)
	return true
}

// proxy gives each request a connection of its own: one that was kept would keep its sandbox from being idle.
func proxy(c *call) (failure error) {
	conn, port, err := c.dialPort()
	if err != nil {
		return err
	}
	defer conn.Close()
	target := &url.URL{Scheme: "http", Host: "localhost:" + strconv.Itoa(port), RawPath: c.r.PathValue("path"), RawQuery: c.r.URL.RawQuery}
	if target.Path, err = url.PathUnescape(target.RawPath); err != nil {
		return invalid("malformed path: %w", err)
	}
	request := *c.r
	request.Body = io.NopCloser(&c.body)
	relay.Proxy(conn, proxyWriter{c.w, c}, &request, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = target, ""
			for _, name := range [...]string{"Authorization", "Signature", "Signature-Input", "Cookie", api.OwnerHeader} {
				r.Out.Header.Del(name)
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			confine(reply.Header, target, "/v1/sandboxes/"+c.sandboxID()+"/proxy/"+strconv.Itoa(port))
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if failure = cmp.Or(c.ctx.Err(), err); c.ctx.Err() == nil && api.CodeOf(err) == "" {
				failure = api.Errorf(api.CodePortClosed, "port %d gave no valid HTTP reply: %v", port, err)
			}
		},
	})
	return failure
}

// confine marks a reply as the sandbox's, and takes out what would reach beyond the route at prefix.
func confine(header http.Header, target *url.URL, prefix string) {
	location := header.Get("Location")
	for name := range header {
		if name == "Location" || slices.Contains(originHeaders, name) || strings.HasPrefix(name, "X-Accel-") {
			delete(header, name)
		}
	}
	if location = confineLocation(location, target, prefix); location != "" {
		header.Set("Location", location)
	}
	header.Set(api.ProxiedHeader, "true")
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Accel-Buffering", "no")
}

// confineLocation returns the way through the proxy to a place on the same server, or "" for any other.
// A caller that followed a redirect elsewhere could take its key to a route of the workload's choosing.
func confineLocation(location string, target *url.URL, prefix string) string {
	to, err := target.Parse(location)
	if location == "" || err != nil || to.Scheme != "http" || to.Port() != target.Port() ||
		!slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, to.Hostname()) ||
		slices.Contains(strings.FieldsFunc(to.Path, func(r rune) bool { return r == '/' || r == '\\' }), "..") {
		return ""
	}
	return (&url.URL{
		Path: prefix + cmp.Or(to.Path, "/"), RawPath: prefix + to.EscapedPath(), RawQuery: to.RawQuery, Fragment: to.Fragment,
	}).String()
}

// proxyWriter keeps the call informed of what a ReverseProxy does with its reply.
type proxyWriter struct {
	http.ResponseWriter
	call *call
}

func (w proxyWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w proxyWriter) WriteHeader(status int) {
	if status < http.StatusOK {
		return // an interim reply has not been confined
	}
	if _, typed := w.Header()["Content-Type"]; !typed {
		w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	w.call.begin(status, "")
}

func (w proxyWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.call.hijack()
	if err == nil {
		context.AfterFunc(w.call.ctx, func() { conn.Close() })
	}
	return conn, buffered, err
}

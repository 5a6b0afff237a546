package link

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// HoldsRoute asks a gateway whether its memory has what a key stands for.
const HoldsRoute Route[string, bool] = "holds"

// sourceHeader marks a client's request that one gateway passes to another, and has the client's address.
const sourceHeader = "Sandlot-Link-Source"

type passedKey struct{}

// WasPassed reports whether a request has come by Pass.
func WasPassed(r *http.Request) bool { return r.Context().Value(passedKey{}) != nil }

// NewReplicaServer is a gateway's end of the link. What others pass to it goes to public, as if from its client,
// and so is authenticated again.
func NewReplicaServer(sources []netip.Prefix, holds func(key string) bool, public http.Handler) http.Handler {
	s := &Server{internal: map[string]http.HandlerFunc{}}
	HoldsRoute.Handle(s, func(_ context.Context, key string) (*bool, error) { return new(holds(key)), nil })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := access.CheckSource(sources, r.RemoteAddr); err != nil {
			writeError(w, err)
		} else if source := r.Header.Get(sourceHeader); source != "" {
			r = r.WithContext(context.WithValue(r.Context(), passedKey{}, true))
			r.RemoteAddr, r.TLS = source, nil
			public.ServeHTTP(w, r)
		} else if handle := s.internal[strings.TrimPrefix(r.URL.Path, routePrefix)]; handle != nil {
			handle(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
}

// Pass has the gateway at the other end answer a client's request. If it fails, nothing has been written.
func (p *Peer) Pass(w http.ResponseWriter, r *http.Request) (err error) {
	proxy := httputil.ReverseProxy{
		Transport:    p,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		Rewrite: func(call *httputil.ProxyRequest) {
			call.Out.URL.Scheme, call.Out.URL.Host = "http", p.Address
			call.Out.Header.Set(sourceHeader, r.RemoteAddr)
			if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
				call.Out.Header.Set("X-Forwarded-Proto", "https")
			}
		},
	}
	proxy.ServeHTTP(w, r)
	return err
}

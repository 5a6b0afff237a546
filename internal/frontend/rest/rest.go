// Package rest serves a Service as Sandlot's HTTP API.
//
// One table of routes drives both the router and the OpenAPI document. Huma derives the schemas
// from the api types and checks requests against them, on first use, so that New costs little.
// This package checks only shape, size and encoding: the Service validates values.
package rest

import (
	"log/slog"
	"net/http"
	"net/netip"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	headerTimeout = 30 * time.Second
	// Longer than clients keep idle connections, so that a request never meets one that is closing.
	idleTimeout = 10 * time.Minute
)

// Options configures the API.
type Options struct {
	// Key is the one admin key, unless Access has the keys. One of the two is required.
	Key    string
	Access *access.Directory
	// Sources, if any, are the only addresses that are answered.
	Sources           []netip.Prefix
	RequireSignatures bool
	// Logger hears of panics and internal errors. Nil discards them.
	Logger *slog.Logger
}

type handler struct {
	svc   service.Service
	opts  Options
	log   *slog.Logger
	mux   *http.ServeMux
	proxy []route
}

// New returns the API for svc. It panics if the key is empty, rather than serve without one.
//
// If a request's context is cancelled with an *api.Error as the cause, that is the error reported.
// So a server that is stopping takes the blame for the calls that it cuts short.
func New(svc service.Service, opts Options) http.Handler {
	if opts.Access == nil && opts.Key == "" {
		panic("rest: the API key is empty")
	} else if opts.Access == nil {
		opts.Access = access.New(opts.Key)
	}
	h := &handler{svc: svc, opts: opts, log: opts.Logger, mux: http.NewServeMux()}
	if h.log == nil {
		h.log = slog.New(slog.DiscardHandler)
	}
	byPath := map[string][]route{"/": nil}
	for _, rt := range routes() {
		rt.scope = scopeOf(rt.name)
		byPath[rt.path] = append(byPath[rt.path], rt)
	}
	h.proxy = byPath[proxyPattern]
	delete(byPath, proxyPattern)
	for pattern, candidates := range byPath {
		h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { h.serve(w, r, candidates) })
	}
	return h
}

// NewServer returns a server that bounds slow headers. Bodies and replies have no time limit,
// since uploads can be large and commands long.
func NewServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if matchProxy(r) {
		h.serve(w, r, h.proxy)
		return
	}
	// The mux would answer an unclean path with a redirect, before any check of the key.
	if p := r.URL.EscapedPath(); !path.IsAbs(p) || p != path.Clean(p) {
		h.serve(w, r, nil)
		return
	}
	h.mux.ServeHTTP(w, r)
}

// serve answers r with whichever of its path's routes has its method.
func (h *handler) serve(w http.ResponseWriter, r *http.Request, candidates []route) {
	c := newCall(h, w, r)
	defer func() {
		switch p := recover(); p {
		case nil:
		case http.ErrAbortHandler:
			panic(p)
		default:
			h.log.Error("request panicked", "route", r.Pattern, "panic", p, "stack", string(debug.Stack()))
			c.fail(api.Errorf(api.CodeInternal, "the server panicked; its log has the details"))
		}
		c.discardUnreadBody()
	}()
	if err := h.dispatch(c, candidates); err != nil {
		c.fail(err)
	}
}

func (h *handler) dispatch(c *call, candidates []route) error {
	if err := access.CheckSource(h.opts.Sources, c.r.RemoteAddr); err != nil {
		return err
	}
	method := c.r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	i := slices.IndexFunc(candidates, func(rt route) bool { return rt.method == method || rt.opaque })
	if i < 0 || !candidates[i].public {
		if err := c.authenticate(); err != nil {
			c.w.Header().Set("WWW-Authenticate", "Bearer")
			return err
		}
	}
	if i < 0 {
		return refuseRoute(c, candidates)
	}
	rt := &candidates[i]
	if rt.opaque {
		return c.handleAs(rt)
	}
	if coding := c.r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return invalid("Content-Encoding %s is not supported: send the body as it is", quote(coding))
	}
	// Health probes add parameters of their own to defeat caches.
	if !rt.public {
		if err := c.parseQuery(rt.query); err != nil {
			return err
		}
	}
	if rt.method == http.MethodPost {
		if err := c.passIdempotencyKey(); err != nil {
			return err
		}
	}
	c.status = rt.status
	return c.handleAs(rt)
}

func refuseRoute(c *call, candidates []route) error {
	if len(candidates) == 0 {
		return api.Errorf(api.CodeRouteNotFound, "no route %s; GET /openapi.json lists them", quote(c.r.URL.Path))
	}
	var methods []string
	for _, rt := range candidates {
		methods = append(methods, rt.method)
	}
	allowed := strings.Join(methods, ", ")
	c.w.Header().Set("Allow", allowed)
	return api.Errorf(api.CodeMethodNotAllowed, "%s takes %s, not %s", candidates[0].path, allowed, quote(c.r.Method))
}

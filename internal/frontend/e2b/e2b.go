// Package e2b serves a Service as E2B's API: its control plane, the daemon that it has in each sandbox, and the
// proxy to sandboxes' ports. All that must outlast its process is in the labels of sandboxes and snapshots.
package e2b

import (
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Settings are the operator's choices.
type Settings struct {
	Enabled bool
	// BaseImage is what the template base is made of.
	BaseImage string
	// Internet gives public egress to each sandbox that does not refuse it.
	Internet bool
	// Domain is where sandboxes' ports are, by default the host that a request names.
	Domain string
}

// Options configures the API. Access, Sources and RequireSignatures are those of the REST front end.
type Options struct {
	Settings
	Access            *access.Directory
	Sources           []netip.Prefix
	RequireSignatures bool
	// GuestPath is the program that serves as sudo in an image that has none.
	GuestPath string
	// SpoolDir is on the disk for template builds' uploads, which have no names there.
	SpoolDir string
	// Replicas is nil for a server that has none.
	Replicas Replicas
	Logger   *slog.Logger
}

type server struct {
	Options
	all     service.Service
	next    http.Handler
	control *http.ServeMux
	daemon  map[string]func(*call) error // by path

	base     baseTemplate
	builds   builds
	tokens   *recentTokens
	samples  *samples
	watchers watchers
	turns    turns
}

// New returns a handler that passes to next each request that is not E2B's.
func New(svc service.Service, next http.Handler, opts Options) http.Handler {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	s := &server{Options: opts, all: svc, next: next, control: http.NewServeMux(), tokens: newRecentTokens(), samples: newSamples()}
	for _, rt := range controlRoutes() {
		s.control.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, rt.serve) })
	}
	if s.daemon = daemonRoutes(); s.Replicas != nil {
		s.Replicas.Hold(s.holds)
	}
	return s
}

// controlRoots are the first segments of the control plane's paths, whether or not they are supported.
var controlRoots = []string{"sandboxes", "snapshots", "templates", "v2", "v3", "volumes", "secrets", "teams"}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to := targetOf(r)
	root, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	case to.port != "" && to.port != daemonPort:
		s.serve(w, r, func(c *call) error { return c.proxy(to) })
	case to.id != "" || s.daemon[r.URL.Path] != nil:
		s.serve(w, r, func(c *call) error { return c.serveDaemon(to.id) })
	case slices.Contains(controlRoots, root):
		s.control.ServeHTTP(w, r)
	default:
		s.next.ServeHTTP(w, r)
	}
}

func (s *server) admit(r *http.Request) error {
	if err := access.CheckSource(s.Sources, r.RemoteAddr); err != nil {
		return err
	} else if !s.Enabled {
		return api.Errorf(api.CodeForbidden, "this server was started with --e2b=false")
	} else if s.RequireSignatures {
		return api.Errorf(api.CodeForbidden, "this server takes only signed requests, which the E2B SDKs cannot make")
	}
	return nil
}

package link

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Server is a node's end of the link. Serve it only on the listener that Split has for it.
type Server struct {
	// Identity is for the node's own calls to others.
	Identity *Identity
	// Roster has the cluster's nodes, as its gateways tell of them.
	Roster Roster

	nodeID   string
	svc      service.Service
	sources  []netip.Prefix
	public   http.Handler
	internal map[string]http.HandlerFunc
	claims   *claimTable
	relay    relay
	started  time.Time
}

// NewServer serves svc, claims and reservations. Sources, if any, are the only addresses that are answered.
func NewServer(id *Identity, nodeID string, svc service.Service, sources []netip.Prefix, log *slog.Logger) *Server {
	s := &Server{
		Identity: id, nodeID: nodeID, svc: svc, sources: sources,
		internal: map[string]http.HandlerFunc{}, claims: newClaimTable(), started: time.Now(),
	}
	s.public = rest.New(svc, rest.Options{Key: bearer, Logger: log})
	ClaimsRoute.Handle(s, s.claims.settle)
	ReserveRoute.Handle(s, (&reservations{started: s.started, byProject: map[string]*ledger{}}).settle)
	RelayVoidRoute.Handle(s, s.relay.accept)
	BoardRoute.Handle(s, new(board).post)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, err := s.admit(r)
	name, isInternal := strings.CutPrefix(r.URL.Path, routePrefix)
	switch {
	case err != nil:
		writeError(w, err)
	case !isInternal && strings.HasSuffix(r.URL.Path, "/exec/stream"):
		s.serveStream(w, r)
	case !isInternal:
		s.public.ServeHTTP(w, r)
	case s.internal[name] == nil:
		writeError(w, api.Errorf(api.CodeHostUnsupported, "node %s has no internal route %.64q: it runs another release", s.nodeID, name))
	default:
		s.internal[name](w, r)
	}
}

// admit gives a request its caller's context.
func (s *Server) admit(r *http.Request) (*http.Request, error) {
	if err := access.CheckSource(s.sources, r.RemoteAddr); err != nil {
		return r, err
	}
	if meant := r.Header.Get(nodeHeader); meant != "" && meant != s.nodeID {
		return r, api.Errorf(api.CodeUnavailable, "node %s has the address of node %.64s now", s.nodeID, meant)
	}
	text := r.Header.Get(callerHeader)
	if text == "" {
		return r, nil
	}
	var caller Caller
	if err := json.Unmarshal([]byte(text), &caller); err != nil {
		return r, api.Errorf(api.CodeInvalidRequest, "the header %s: %w", callerHeader, err)
	}
	if caller.Claim.Key != "" {
		if err := s.claims.actUnder(caller.Claim); err != nil {
			return r, err
		}
	}
	caller.Claim, caller.Open = Claim{}, r.Context().Done()
	ctx := service.WithQuota(WithCaller(r.Context(), caller), caller.Quota)
	if caller.Anonymous {
		ctx = service.WithAnonymousPulls(ctx)
	}
	if caller.Unwaking {
		ctx = service.WithoutWaking(ctx)
	}
	if caller.Project != "" {
		ctx = service.WithBuildScope(ctx, access.BuildScope(s.svc, caller.Project))
	}
	return r.WithContext(ctx), nil
}

func writeError(w http.ResponseWriter, err error) {
	problem := service.AsError(err)
	w.Header().Set("Connection", "close") // rather than wait for the rest of an upload
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem) // if the caller has gone there is no one to tell
}

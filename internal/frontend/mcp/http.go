package mcp

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const sessionHeader = "Mcp-Session-Id"

// Admit returns the Service that the bearer of a key may use. For a wrong key its error has api.CodeUnauthorized.
type Admit func(ctx context.Context, key string) (service.Service, error)

// Handler serves streamable HTTP. It is stateful, and so has clients of revision 2026-07-28 fall back to an
// earlier one: that revision has no sessions, and nothing in it says whose a sandbox is or when its client has gone.
type Handler struct {
	admit    Admit
	opts     Options
	protocol http.Handler

	life    context.Context
	end     context.CancelFunc
	closing sync.WaitGroup // counts the sessions

	mu     sync.Mutex
	byID   map[string]*visit
	perKey map[keyDigest]int
}

type keyDigest [sha256.Size]byte

// visit is a session over HTTP. The SDK's own timeout will not do for it: that ends a client whose
// event stream is still open, and waits for a command that nobody is waiting for.
type visit struct {
	*session
	key    keyDigest
	closed chan struct{}

	// Guarded by the Handler's mu.
	conn     *sdk.ServerSession // nil until it is initialized
	requests int
	idle     *time.Timer
}

type visitKey struct{}

// NewHandler returns a handler that the caller must close.
func NewHandler(admit Admit, opts Options) *Handler {
	h := &Handler{admit: admit, opts: opts, byID: map[string]*visit{}, perKey: map[keyDigest]int{}}
	h.life, h.end = context.WithCancel(context.Background())
	server := newServer(&h.opts)
	server.AddReceivingMiddleware(h.register)
	h.protocol = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, &sdk.StreamableHTTPOptions{MaxRequestBodyBytes: maxMessageBytes})
	return h
}

// Close ends every session, and returns once their sandboxes are destroyed.
func (h *Handler) Close() {
	h.mu.Lock()
	h.end()
	h.mu.Unlock()
	h.closing.Wait()
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v, err := h.enter(r)
	if err != nil {
		cause := service.AsError(err)
		if cause.Code == api.CodeUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		http.Error(w, cause.Detail, cause.Status)
		return
	}
	defer h.leave(v)
	if r.Method == http.MethodDelete && r.Header.Get(sessionHeader) != "" {
		v.end()
		<-v.closed
		w.WriteHeader(http.StatusNoContent)
		return
	}
	h.protocol.ServeHTTP(w, r.WithContext(context.WithValue(v.attach(r.Context()), visitKey{}, v)))
}

// enter finds a request's session, or starts one. The caller must leave it.
func (h *Handler) enter(r *http.Request) (*visit, error) {
	// No page is served here, so any origin is a foreign one, though DNS may say otherwise.
	if r.Header.Get("Origin") != "" {
		return nil, api.Errorf(api.CodeForbidden, "this server takes no requests from web pages")
	}
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if key = strings.TrimSpace(key); key == "" || !strings.EqualFold(scheme, "Bearer") {
		return nil, api.Errorf(api.CodeUnauthorized, "send the key as the header Authorization: Bearer KEY")
	}
	id, digest := r.Header.Get(sessionHeader), sha256.Sum256([]byte(key))
	if v := h.resume(id, digest); v != nil {
		return v, nil
	}
	svc, err := h.admit(r.Context(), key)
	if err != nil {
		return nil, err
	} else if id != "" {
		return nil, api.Errorf(api.CodeRouteNotFound, "this key has no such session: start another")
	}
	return h.start(svc, digest)
}

func (h *Handler) resume(id string, key keyDigest) *visit {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := h.byID[id]
	if v == nil || v.key != key || v.life.Err() != nil {
		return nil
	}
	v.requests++
	v.idle.Stop()
	return v
}

func (h *Handler) start(svc service.Service, key keyDigest) (*visit, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.life.Err() != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the server is stopping")
	} else if err := h.checkRoom(key); err != nil {
		return nil, err
	}
	v := &visit{session: newSession(h.life, svc, &h.opts), key: key, closed: make(chan struct{}), requests: 1}
	v.idle = time.AfterFunc(h.opts.SessionTimeout, v.end)
	v.idle.Stop()
	h.closing.Go(func() { h.closeAtEnd(v) })
	return v, nil
}

// checkRoom needs the caller to hold h.mu.
func (h *Handler) checkRoom(key keyDigest) error {
	if h.perKey[key] >= h.opts.MaxSessions {
		return api.Errorf(api.CodeTooManyOperations, "this key has all of its %d sessions: end one", h.opts.MaxSessions)
	}
	return nil
}

// register lists a session before its client learns its ID. It counts only from here, as a client's first request is often a probe.
func (h *Handler) register(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, req)
		if err != nil || method != "initialize" {
			return result, err
		}
		v, conn := ctx.Value(visitKey{}).(*visit), req.GetSession().(*sdk.ServerSession)
		h.mu.Lock()
		defer h.mu.Unlock()
		if err = v.life.Err(); err == nil && v.conn == nil {
			err = h.checkRoom(v.key)
		}
		if err != nil {
			go conn.Close() // which waits for this call
			return nil, err
		}
		if v.conn == nil {
			h.perKey[v.key]++
		}
		v.conn, h.byID[conn.ID()] = conn, v
		return result, nil
	}
}

func (h *Handler) leave(v *visit) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if v.requests--; v.conn == nil {
		v.end()
	} else if v.requests == 0 && v.life.Err() == nil {
		v.idle.Reset(h.opts.SessionTimeout)
	}
}

func (h *Handler) closeAtEnd(v *visit) {
	defer close(v.closed)
	<-v.life.Done()
	h.mu.Lock()
	conn := v.conn
	if v.idle.Stop(); conn != nil {
		delete(h.byID, conn.ID())
		h.uncount(v.key)
	}
	h.mu.Unlock()
	if conn != nil {
		_ = conn.Close() // only to wait for the cancelled calls
	}
	v.close()
}

// uncount needs the caller to hold h.mu.
func (h *Handler) uncount(key keyDigest) {
	if h.perKey[key]--; h.perKey[key] == 0 {
		delete(h.perKey, key)
	}
}

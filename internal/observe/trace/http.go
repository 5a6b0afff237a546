package trace

import (
	"context"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
)

// header is that of W3C Trace Context: VERSION-TRACE-PARENT-FLAGS, in lower-case hexadecimal.
const header = "Traceparent"

// Inject makes the span of ctx, if it has one, the parent of what the receiver does.
func Inject(ctx context.Context, h http.Header) {
	if traceID, spanID := From(ctx).IDs(); traceID != "" {
		h.Set(header, "00-"+traceID+"-"+spanID+"-01")
	}
}

// parse returns a stand-in for the caller's span, or nil if the header is missing or malformed.
func (t *Tracer) parse(text string) (caller *Span, sampled bool) {
	const length = 55
	if len(text) > length && text[length] == '-' && !strings.HasPrefix(text, "00") { // a later version may have more
		text = text[:length]
	}
	if len(text) != length || text[2] != '-' || text[35] != '-' || text[52] != '-' || text != strings.ToLower(text) {
		return nil, false
	}
	raw, err := hex.DecodeString(text[:2] + text[3:35] + text[36:52] + text[53:])
	if err != nil || raw[0] == 0xff {
		return nil, false
	}
	caller = &Span{TraceID: [16]byte(raw[1:17]), ID: [8]byte(raw[17:25]), tracer: t}
	if caller.TraceID == [16]byte{} || caller.ID == [8]byte{} {
		return nil, false
	}
	return caller, raw[25]&1 == 1
}

// Continue puts the spans of a request beneath its caller's, and begins no trace. It is for calls within a cluster.
func (t *Tracer) Continue(next http.Handler) http.Handler {
	if t == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller, sampled := t.parse(r.Header.Get(header)); sampled {
			r = r.WithContext(context.WithValue(r.Context(), spanKey{}, caller))
		}
		next.ServeHTTP(w, r)
	})
}

// Serve gives each request a span. That has its route and not its URL, which may hold a path or a token.
func (t *Tracer) Serve(next http.Handler) http.Handler {
	if t == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		span := t.begin(r)
		if span == nil {
			next.ServeHTTP(w, r)
			return
		}
		reply := &statusWriter{ResponseWriter: w}
		r = r.WithContext(context.WithValue(r.Context(), spanKey{}, span))
		defer func() { span.endRequest(r, reply.status) }() // also if the reply is broken off
		next.ServeHTTP(reply, r)
	})
}

func (t *Tracer) begin(r *http.Request) *Span {
	if needsNoKey(r.URL.Path) {
		return nil
	}
	caller, sampled := t.parse(r.Header.Get(header))
	if caller == nil {
		caller, sampled = &Span{tracer: t}, rand.Float64() < t.Share && r.URL.Path != "/metrics"
		randomize(caller.TraceID[:])
	}
	if !sampled {
		return nil
	}
	return caller.child("")
}

// needsNoKey knows the liveness check and the console's files, with which anybody could fill the operator's store.
func needsNoKey(path string) bool {
	return path == "/healthz" || path == "/" || strings.HasPrefix(path, "/console/")
}

func (s *Span) endRequest(r *http.Request, status int) {
	if status == http.StatusUnauthorized { // or anybody could fill the operator's store
		return
	}
	_, path, routed := strings.Cut(r.Pattern, "/")
	s.IsServer, s.Name = true, bounded(r.Method)
	if s.Set("http.request.method", r.Method); routed {
		s.Name += " /" + path
		s.Set("http.route", "/"+path)
	}
	if strings.Contains(path, "sandboxes/{id}") {
		s.Set(SandboxKey, r.PathValue("id"))
	}
	if status != 0 {
		s.Attributes = append(s.Attributes, Attribute{"http.response.status_code", status})
	}
	if status >= http.StatusInternalServerError {
		s.Failure = strconv.Itoa(status)
	}
	s.End()
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Flush is for libraries that do not look through Unwrap.
func (w *statusWriter) Flush() { _ = w.FlushError() } // the next write fails too

func (w *statusWriter) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

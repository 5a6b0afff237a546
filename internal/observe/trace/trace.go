// Package trace records the spans of requests. A nil Tracer and a nil Span do nothing, so work that is not traced pays one look at its context.
package trace

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// Tracer begins traces.
type Tracer struct {
	// Share of the requests is traced, of those whose caller has not decided.
	Share float64
	// Export takes each span as it ends. It must not wait.
	Export func(*Span)
}

// Span is one piece of a request's work. Only the goroutine that started it may change it.
type Span struct {
	TraceID      [16]byte
	ID, ParentID [8]byte
	Name         string
	// IsServer marks the span of a whole request.
	IsServer     bool
	Began, Ended time.Time
	Attributes   []Attribute
	// Failure is the code of a fault of the platform's.
	Failure string

	tracer *Tracer
}

// Attribute has a string or an int.
type Attribute struct {
	Key   string
	Value any
}

// The attributes that both spans and exported lines have.
const (
	SandboxKey = "sandlot.sandbox.id"
	JobKey     = "sandlot.job"
	ProjectKey = "sandlot.project"
)

type spanKey struct{}

// From returns the span that ctx is within, or nil.
func From(ctx context.Context) *Span {
	span, _ := ctx.Value(spanKey{}).(*Span)
	return span
}

// Start begins a span beneath that of ctx. If there is none, it returns ctx and nil.
func Start(ctx context.Context, name string) (context.Context, *Span) {
	parent := From(ctx)
	if parent == nil {
		return ctx, nil
	}
	span := parent.child(name)
	return context.WithValue(ctx, spanKey{}, span), span
}

func (s *Span) child(name string) *Span {
	child := &Span{TraceID: s.TraceID, ParentID: s.ID, Name: name, Began: time.Now(), tracer: s.tracer}
	randomize(child.ID[:])
	return child
}

// randomize never gives zero, which is no ID.
func randomize(id []byte) {
	for ; len(id) > 0; id = id[8:] {
		binary.BigEndian.PutUint64(id, max(rand.Uint64(), 1))
	}
}

// Stage records a part of s that began then, and ends now.
func (s *Span) Stage(name string, began time.Time) {
	if s != nil {
		stage := s.child(name)
		stage.Began = began
		stage.End()
	}
}

// Set adds an attribute, unless its value is empty.
func (s *Span) Set(key, value string) {
	if s != nil && value != "" {
		s.Attributes = append(s.Attributes, Attribute{key, bounded(value)})
	}
}

// bounded is for a text that a caller may have chosen. It copies, so that a span which waits holds on to no request.
func bounded(text string) string {
	const maxBytes = 256
	return strings.Clone(text[:min(len(text), maxBytes)])
}

// Fail records an error's code and blame. Its text stays out, as it may be the workload's.
func (s *Span) Fail(code, blame string) {
	s.Set("error.type", code)
	if s.Set("sandlot.blame", blame); s != nil && blame == string(api.BlamePlatform) {
		s.Failure = code
	}
}

// End hands the span over.
func (s *Span) End() {
	if s != nil {
		s.Ended = time.Now()
		s.tracer.Export(s)
	}
}

// IDs returns those of its trace and its own, in hexadecimal.
func (s *Span) IDs() (traceID, spanID string) {
	if s == nil {
		return "", ""
	}
	return hex.EncodeToString(s.TraceID[:]), hex.EncodeToString(s.ID[:])
}

// Package logs keeps what a node or a gateway logs, and searches it.
package logs

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
)

const (
	// maxTextBytes bounds each text of a line, since a caller may have chosen it.
	maxTextBytes = 4096
	// maxNameBytes has room for a valid name. A refused request's is logged too, and queues are bounded by their count of lines.
	maxNameBytes = 512
)

// A Sink takes each line. It must not wait, nor change the attributes.
type Sink func(api.LogEntry)

// handler gives every line to its sinks, and to next those that it wants.
type handler struct {
	next    slog.Handler
	gateway string
	sinks   []Sink
	attrs   []slog.Attr
	group   string
	last    *atomic.Int64 // the time of the latest line
}

// Tee returns a logger that writes to next as before, and gives lines of every level to those sinks that are not nil.
// The attributes node, sandbox, job and project become the fields that a search selects by. A node leaves gateway empty.
func Tee(next *slog.Logger, gateway string, sinks ...Sink) *slog.Logger {
	sinks = slices.DeleteFunc(slices.Clone(sinks), func(s Sink) bool { return s == nil })
	return slog.New(&handler{next: next.Handler(), gateway: gateway, sinks: sinks, last: new(atomic.Int64)})
}

func (*handler) Enabled(context.Context, slog.Level) bool { return true }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	with := *h
	with.next, with.attrs = h.next.WithAttrs(attrs), slices.Clip(h.attrs)
	for _, attr := range attrs {
		with.attrs = append(with.attrs, slog.Attr{Key: h.group + attr.Key, Value: attr.Value})
	}
	return &with
}

func (h *handler) WithGroup(name string) slog.Handler {
	with := *h
	with.next, with.group = h.next.WithGroup(name), h.group+name+"."
	return &with
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	entry := api.LogEntry{Time: h.unique(r.Time), Level: levelOf(r.Level), Message: bounded(r.Message, maxTextBytes), Gateway: h.gateway}
	entry.TraceID, entry.SpanID = trace.From(ctx).IDs()
	for _, attr := range h.attrs {
		set(&entry, attr.Key, attr.Value)
	}
	for attr := range r.Attrs {
		set(&entry, h.group+attr.Key, attr.Value)
	}
	for _, sink := range h.sinks {
		sink(entry)
	}
	if !h.next.Enabled(ctx, r.Level) {
		return nil
	}
	return h.next.Handle(ctx, r)
}

// unique keeps the times of lines apart, as a cursor is made of one. It follows a clock that is set back.
func (h *handler) unique(t time.Time) time.Time {
	for {
		last, next := h.last.Load(), t.UnixNano()
		if next <= last && last-next < int64(time.Second) {
			next = last + 1
		}
		if h.last.CompareAndSwap(last, next) {
			return time.Unix(0, next).UTC()
		}
	}
}

func set(entry *api.LogEntry, key string, value slog.Value) {
	limit := maxTextBytes
	if key == "sandbox" || key == "job" || key == "project" || key == "image" {
		limit = maxNameBytes
	}
	switch text := bounded(value.Resolve().String(), limit); key {
	case "node":
		entry.Node = text
	case "sandbox":
		entry.SandboxID = text
	case "job":
		entry.Job = text
	case "project":
		entry.Project = text
	default:
		if entry.Attributes == nil {
			entry.Attributes = map[string]string{}
		}
		entry.Attributes[key] = text
	}
}

// bounded cuts out the middle, since a wrapped error has its cause at the end.
func bounded(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit/2] + "..." + text[len(text)-limit/2:]
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

func levelOf(level slog.Level) api.LogLevel {
	switch {
	case level >= slog.LevelError:
		return api.LogError
	case level >= slog.LevelWarn:
		return api.LogWarn
	case level >= slog.LevelInfo:
		return api.LogInfo
	}
	return api.LogDebug
}

// Package otlptest is a receiver for tests, which decodes with OpenTelemetry's own protobuf types.
package otlptest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Span is one that has arrived, with the attributes of its process.
type Span struct {
	*tracepb.Span
	Resource map[string]string
}

// Received is all that has arrived.
type Received struct {
	Spans []Span
	Lines []*logspb.LogRecord
	// Bytes has every body, and Header is the last request's.
	Bytes  []byte
	Header http.Header
}

// Receiver listens on loopback until its test ends.
type Receiver struct {
	URL string

	mu       sync.Mutex
	refusals []int
	received Received
}

// Start returns a receiver that answers its first requests with the statuses given.
func Start(t testing.TB, refusals ...int) *Receiver {
	r := &Receiver{refusals: refusals}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.refusals) > 0 {
			w.WriteHeader(r.refusals[0])
			r.refusals = r.refusals[1:]
			return
		}
		var traces tracepb.TracesData
		var logs logspb.LogsData
		message := map[string]proto.Message{"POST /v1/traces": &traces, "POST /v1/logs": &logs}[req.Method+" "+req.URL.Path]
		if message == nil || req.Header.Get("Content-Type") != "application/x-protobuf" || proto.Unmarshal(body, message) != nil {
			t.Errorf("the receiver cannot read %s %s", req.Method, req.URL)
		}
		r.received.add(&traces, &logs)
		r.received.Bytes, r.received.Header = append(r.received.Bytes, body...), req.Header
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func (r *Received) add(traces *tracepb.TracesData, logs *logspb.LogsData) {
	for _, process := range traces.GetResourceSpans() {
		for _, scope := range process.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				r.Spans = append(r.Spans, Span{span, Texts(process.GetResource().GetAttributes())})
			}
		}
	}
	for _, process := range logs.GetResourceLogs() {
		for _, scope := range process.GetScopeLogs() {
			r.Lines = append(r.Lines, scope.GetLogRecords()...)
		}
	}
}

// Received returns what has arrived so far.
func (r *Receiver) Received() Received {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Received{slices.Clone(r.received.Spans), slices.Clone(r.received.Lines), slices.Clone(r.received.Bytes), r.received.Header}
}

// Texts returns the attributes that are strings.
func Texts(attributes []*commonpb.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, attribute := range attributes {
		if text := attribute.GetValue().GetStringValue(); text != "" {
			texts[attribute.GetKey()] = text
		}
	}
	return texts
}

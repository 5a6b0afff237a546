// Package otlp sends spans and lines to an OpenTelemetry receiver, as protobuf over HTTP.
// It uses the protocol's own types but not the SDK, whose exporters link gRPC.
package otlp

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"golang.org/x/net/http/httpguts"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
)

const (
	headersVariable    = "OTEL_EXPORTER_OTLP_HEADERS"
	attributesVariable = "OTEL_RESOURCE_ATTRIBUTES"

	requestTimeout = 10 * time.Second
	// closeGrace is how long a server that is stopping waits for the receiver.
	closeGrace = 3 * time.Second
)

// Config configures an Exporter.
type Config struct {
	// Endpoint is the receiver's URL, without /v1/traces.
	Endpoint string
	// Service is the name that the process has there, unless OTEL_SERVICE_NAME gives one.
	Service string
	// Logger hears of trouble with the receiver. It must not lead back to the Exporter.
	Logger *slog.Logger
}

// Exporter sends in batches, in the background. Its methods never wait for the receiver, but for Close.
type Exporter struct {
	endpoint   string
	headers    map[string]string
	attributes map[string]string
	resource   *resourcepb.Resource
	client     *http.Client
	log        *slog.Logger

	spans queue[*trace.Span]
	lines queue[api.LogEntry]

	closing chan struct{}
	grace   time.Duration
	stop    context.CancelFunc // nil until Start
	senders sync.WaitGroup
}

// New checks cfg and OpenTelemetry's variables. What the Exporter is given waits until Start.
func New(cfg Config) (_ *Exporter, err error) {
	u, err := url.Parse(strings.TrimSpace(cfg.Endpoint))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		// It is not quoted, as it may hold a password.
		return nil, api.Errorf(api.CodeInvalidRequest, "--otlp-endpoint must look like http://HOST:4318; credentials go in %s", headersVariable)
	}
	e := &Exporter{endpoint: strings.TrimRight(u.String(), "/"), log: cfg.Logger, closing: make(chan struct{}), grace: closeGrace}
	if strings.HasSuffix(e.endpoint, tracesPath) || strings.HasSuffix(e.endpoint, logsPath) {
		return nil, api.Errorf(api.CodeInvalidRequest, "--otlp-endpoint must not end in %s or %s, which are added to it", tracesPath, logsPath)
	}
	if e.headers, err = pairsIn(headersVariable); err != nil {
		return nil, err
	}
	for name, value := range e.headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, api.Errorf(api.CodeInvalidRequest, "%s has a name or a value that no header can have", headersVariable)
		}
	}
	given, err := pairsIn(attributesVariable)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // it is left out if unknown
	e.attributes = map[string]string{"service.name": cfg.Service, "host.name": host}
	if maps.Copy(e.attributes, given); os.Getenv("OTEL_SERVICE_NAME") != "" {
		e.attributes["service.name"] = os.Getenv("OTEL_SERVICE_NAME")
	}
	// A redirect would take the headers elsewhere.
	e.client = &http.Client{Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	e.spans.full, e.lines.full = make(chan struct{}, 1), make(chan struct{}, 1)
	return e, nil
}

// pairsIn reads a variable of the form KEY=VALUE,KEY=VALUE. Its error quotes nothing, as a value may be a key.
func pairsIn(variable string) (map[string]string, error) {
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(os.Getenv(variable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if key = strings.TrimSpace(key); err != nil || !found || key == "" {
			return nil, api.Errorf(api.CodeInvalidRequest, "%s must look like KEY=VALUE,KEY=VALUE, with each value percent-encoded", variable)
		}
		pairs[key] = value
	}
	return pairs, nil
}

// Span takes one that has ended.
func (e *Exporter) Span(span *trace.Span) { e.spans.add(span) }

// Line takes one of the log.
func (e *Exporter) Line(entry api.LogEntry) { e.lines.add(entry) }

// Start begins to send, as the node or gateway with that ID.
func (e *Exporter) Start(instanceID string) {
	e.attributes["service.instance.id"] = instanceID
	e.resource = &resourcepb.Resource{Attributes: textAttributes(nil, e.attributes)}
	var ctx context.Context
	ctx, e.stop = context.WithCancel(context.Background())
	e.senders.Go(func() { deliver(ctx, e, &e.spans, tracesPath, e.encodeSpans) })
	e.senders.Go(func() { deliver(ctx, e, &e.lines, logsPath, e.encodeLines) })
}

// Close sends what is waiting, if the receiver takes it soon.
func (e *Exporter) Close() {
	if close(e.closing); e.stop == nil {
		return
	}
	defer e.stop()
	defer time.AfterFunc(e.grace, e.stop).Stop()
	e.senders.Wait()
}

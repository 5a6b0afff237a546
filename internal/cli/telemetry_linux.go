package cli

import (
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/otlp"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
)

// telemetry is a server's export to OpenTelemetry. With no endpoint its last three fields stay nil, and nothing is added to a request.
type telemetry struct {
	endpoint string
	share    float64

	exporter  *otlp.Exporter
	tracer    *trace.Tracer
	exportLog func(api.LogEntry)
}

func (t *telemetry) addFlags(flags *pflag.FlagSet) {
	flags.Var(nonEmpty{&t.endpoint}, "otlp-endpoint", "send traces and logs to the OpenTelemetry receiver at `URL`, over HTTP")
	flags.Float64Var(&t.share, "trace-share", 1, "`SHARE` of requests to trace, of those with no traceparent header")
}

func (t *telemetry) open(service string, log *slog.Logger) (err error) {
	if !(t.share >= 0 && t.share <= 1) {
		return api.Errorf(api.CodeInvalidRequest, "--trace-share must be from 0 to 1, such as 0.01")
	} else if t.endpoint == "" {
		return nil
	}
	if t.exporter, err = otlp.New(otlp.Config{Endpoint: t.endpoint, Service: service, Logger: log}); err != nil {
		return err
	}
	t.tracer, t.exportLog = &trace.Tracer{Share: t.share, Export: t.exporter.Span}, t.exporter.Line
	return nil
}

func (t *telemetry) start(instanceID string) {
	if t.exporter != nil {
		t.exporter.Start(instanceID)
	}
}

func (t *telemetry) close() {
	if t.exporter != nil {
		t.exporter.Close()
	}
}

package otlp

import (
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
)

// TracesData and LogsData are on the wire what the export requests are, whose packages import gRPC.

const scopeName = "sandlot"

var severities = map[api.LogLevel]logspb.SeverityNumber{
	api.LogDebug: logspb.SeverityNumber_SEVERITY_NUMBER_DEBUG, api.LogInfo: logspb.SeverityNumber_SEVERITY_NUMBER_INFO,
	api.LogWarn: logspb.SeverityNumber_SEVERITY_NUMBER_WARN, api.LogError: logspb.SeverityNumber_SEVERITY_NUMBER_ERROR,
}

func (e *Exporter) encodeSpans(spans []*trace.Span) proto.Message {
	scope := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: scopeName}}
	for _, s := range spans {
		span := &tracepb.Span{
			TraceId: s.TraceID[:], SpanId: s.ID[:], Name: valid(s.Name), Kind: tracepb.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: uint64(s.Began.UnixNano()), EndTimeUnixNano: uint64(s.Ended.UnixNano()),
		}
		if s.ParentID != [8]byte{} {
			span.ParentSpanId = s.ParentID[:]
		}
		if s.IsServer {
			span.Kind = tracepb.Span_SPAN_KIND_SERVER
		}
		if s.Failure != "" {
			span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: s.Failure}
		}
		for _, attribute := range s.Attributes {
			var value *commonpb.AnyValue
			switch given := attribute.Value.(type) {
			case int:
				value = &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(given)}}
			case string:
				value = textValue(given)
			}
			span.Attributes = append(span.Attributes, &commonpb.KeyValue{Key: attribute.Key, Value: value})
		}
		scope.Spans = append(scope.Spans, span)
	}
	return &tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{Resource: e.resource, ScopeSpans: []*tracepb.ScopeSpans{scope}}}}
}

func (e *Exporter) encodeLines(entries []api.LogEntry) proto.Message {
	scope := &logspb.ScopeLogs{Scope: &commonpb.InstrumentationScope{Name: scopeName}}
	for _, entry := range entries {
		at := uint64(entry.Time.UnixNano())
		record := &logspb.LogRecord{
			TimeUnixNano: at, ObservedTimeUnixNano: at, Body: textValue(entry.Message),
			SeverityNumber: severities[entry.Level], SeverityText: strings.ToUpper(string(entry.Level)),
		}
		fields := map[string]string{"sandlot.node.id": entry.Node, trace.SandboxKey: entry.SandboxID, trace.JobKey: entry.Job, trace.ProjectKey: entry.Project}
		record.Attributes = textAttributes(textAttributes(nil, fields), entry.Attributes)
		record.TraceId, _ = hex.DecodeString(entry.TraceID) // a span has made both
		record.SpanId, _ = hex.DecodeString(entry.SpanID)
		scope.LogRecords = append(scope.LogRecords, record)
	}
	return &logspb.LogsData{ResourceLogs: []*logspb.ResourceLogs{{Resource: e.resource, ScopeLogs: []*logspb.ScopeLogs{scope}}}}
}

// textAttributes adds those that are not empty to list.
func textAttributes(list []*commonpb.KeyValue, values map[string]string) []*commonpb.KeyValue {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			list = append(list, &commonpb.KeyValue{Key: valid(key), Value: textValue(values[key])})
		}
	}
	return list
}

func textValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: valid(text)}}
}

// valid keeps one bad byte from costing its whole batch.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

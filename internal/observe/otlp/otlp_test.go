package otlp

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/otlp/otlptest"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// open returns an Exporter, and its log, which may be read once it is closed.
func open(t *testing.T, url string) (*Exporter, *bytes.Buffer) {
	t.Setenv(headersVariable, " Authorization = Basic%20a+b= ,")
	t.Setenv(attributesVariable, "host.name=h,zone=z")
	t.Setenv("OTEL_SERVICE_NAME", "")
	log := new(bytes.Buffer)
	e, err := New(Config{Endpoint: url + "/", Service: "sandlot-node", Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	return e, log
}

func TestSpansAndLinesArriveWhole(t *testing.T) {
	receiver := otlptest.Start(t)
	e, log := open(t, receiver.URL)
	e.Span(&trace.Span{
		TraceID: [16]byte{1}, ID: [8]byte{2}, Name: "POST /x", IsServer: true, Began: time.Unix(1, 0), Ended: time.Unix(2, 5), Failure: "503",
		Attributes: []trace.Attribute{{Key: "status", Value: 503}, {Key: trace.JobKey, Value: "a\xff"}},
	})
	e.Line(api.LogEntry{
		Time: time.Unix(3, 0), Level: api.LogWarn, Message: "m", Node: "n1", SandboxID: "s", TraceID: strings.Repeat("01", 16), SpanID: strings.Repeat("02", 8),
		Attributes: map[string]string{"code": "c"},
	})
	e.Start("n1")
	e.Close()
	got := receiver.Received()
	if len(got.Spans) != 1 || len(got.Lines) != 1 || log.Len() > 0 {
		t.Fatalf("got %+v, and the log %s", got, log)
	}
	span, line := got.Spans[0], got.Lines[0]
	same(t, "the header", got.Header.Get("Authorization"), "Basic a+b=")
	same(t, "the resource", span.Resource, "map[host.name:h service.instance.id:n1 service.name:sandlot-node zone:z]")
	same(t, "the span", fmt.Sprintf("%x %x %x %s %s %d %d %s", span.TraceId, span.SpanId, span.ParentSpanId, span.Name, span.Kind, span.StartTimeUnixNano, span.EndTimeUnixNano, span.Status.GetCode()),
		"01000000000000000000000000000000 0200000000000000  POST /x SPAN_KIND_SERVER 1000000000 2000000005 STATUS_CODE_ERROR")
	same(t, "its attributes", []any{span.Attributes[0].GetValue().GetIntValue(), otlptest.Texts(span.Attributes)}, "[503 map[sandlot.job:a\uFFFD]]")
	same(t, "the line", fmt.Sprintf("%d %d %s %s %x %x", line.TimeUnixNano, line.SeverityNumber, line.SeverityText, line.Body.GetStringValue(), line.TraceId, line.SpanId),
		"3000000000 13 WARN m 01010101010101010101010101010101 0202020202020202")
	same(t, "its attributes", otlptest.Texts(line.Attributes), "map[code:c sandlot.node.id:n1 sandlot.sandbox.id:s]")
}

func TestABusyReceiverIsTriedAgainAndLossesAreTold(t *testing.T) {
	receiver := otlptest.Start(t, http.StatusBadRequest, http.StatusServiceUnavailable)
	e, log := open(t, receiver.URL)
	for i := range maxWaiting + 7 {
		e.Line(api.LogEntry{Message: fmt.Sprint(i)})
	}
	e.Start("n1")
	testenv.Eventually(t, "all but the refused batch has arrived", func() bool { return len(receiver.Received().Lines) == maxWaiting-maxBatch })
	e.Close()
	same(t, "the first line", receiver.Received().Lines[0].Body.GetStringValue(), maxBatch)
	if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "answered 400") || !strings.Contains(text, fmt.Sprint("lost=", maxBatch+7)) {
		t.Errorf("the log has %s", text)
	}
}

func TestAReceiverThatHangsDoesNotKeepAServerFromStopping(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or its context would not end
		<-r.Context().Done()
	}))
	defer server.Close()
	e, log := open(t, server.URL)
	e.grace = time.Millisecond
	e.Line(api.LogEntry{})
	e.Start("n1")
	e.Close()
	same(t, "it gave up: "+log.String(), strings.Contains(log.String(), "context canceled"), true)
}

func TestBadSettingsAreRefusedAndNotQuoted(t *testing.T) {
	t.Setenv(attributesVariable, "")
	for _, c := range []struct{ endpoint, headers, mention string }{
		{"localhost:4318", "", "http://HOST"},
		{"http://ann:hunter2@localhost", "", headersVariable},
		{"http://localhost/v1/traces", "", "must not end"},
		{"http://localhost", "hunter2", "KEY=VALUE"},
		{"http://localhost", "a=hunter2%", "percent-encoded"},
		{"http://localhost", "a=hunter2%0A", "no header"},
	} {
		t.Setenv(headersVariable, c.headers)
		if _, err := New(Config{Endpoint: c.endpoint}); err == nil || !strings.Contains(err.Error(), c.mention) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

package node

import (
	"context"
	"log/slog"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/observe/trace"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// successes has the line of each operation that logs its success here. Commands are in the trajectory.
var successes = map[string]string{
	"create": "created", "snapshot": "took a snapshot", "fork": "forked", "reset": "reset", "grade": "graded", "move": "moved", "restore": "restored",
	"pause": "paused", "resume": "resumed", "hibernate": "hibernated", "wake": "woke", "pull": "pulled", "push": "pushed", "build": "built",
}

// operation is a piece of work that is counted, traced and logged.
type operation struct {
	n     *Node
	ctx   context.Context
	span  *trace.Span
	name  string
	began time.Time

	// What it is about, as far as that is known: a sandbox, or else the request for one.
	sandbox *sandbox
	request *api.CreateRequest
	image   string
}

// begin starts an operation on s, which may be nil. Defer its end, with the address of the error.
func (n *Node) begin(ctx context.Context, name string, s *sandbox) (context.Context, operation) {
	ctx, span := trace.Start(ctx, name)
	return ctx, operation{n: n, ctx: ctx, span: span, name: name, began: time.Now(), sandbox: s}
}

func (op *operation) end(err *error) {
	took := time.Since(op.began)
	op.n.metrics.Operation(op.name, took, *err)
	if *err == nil && op.span == nil && successes[op.name] == "" {
		return
	}
	var id, job, project string
	if s := op.sandbox; s != nil {
		id, job, project = s.id, s.job(), s.project()
	} else if req := op.request; req != nil {
		job, project = req.Job, req.Labels[api.ProjectLabel]
	}
	op.span.Set(trace.SandboxKey, id)
	op.span.Set(trace.JobKey, job)
	op.span.Set(trace.ProjectKey, project)
	defer op.span.End()

	attrs := append(make([]slog.Attr, 0, 8), slog.String("sandbox", id), slog.String("job", job), slog.String("project", project), slog.Duration("took", took.Round(time.Microsecond)))
	if op.image != "" {
		attrs = append(attrs, slog.String("image", op.image))
	}
	if *err != nil {
		op.fail(*err, attrs)
	} else if message := successes[op.name]; message != "" {
		op.n.log.LogAttrs(op.ctx, slog.LevelDebug, message, attrs...)
	}
}

// fail logs an error's text only if the fault is the platform's, and it is known which secrets to take out.
func (op *operation) fail(err error, attrs []slog.Attr) {
	code, blame := service.Classify(err)
	op.span.Fail(code, blame)
	attrs, level := append(attrs, slog.String("code", code), slog.String("blame", blame)), slog.LevelDebug
	if blame == string(api.BlamePlatform) {
		if code != string(api.CodeNodeFull) && code != string(api.CodeUnavailable) { // which come by the thousand
			level = slog.LevelWarn
		}
		switch {
		case op.sandbox != nil:
			attrs = append(attrs, slog.String("error", op.sandbox.secrets.Load().redactor().Text(err.Error())))
		case op.request != nil:
			attrs = append(attrs, slog.String("error", trajectory.NewRedactor(op.request.Secrets).Text(err.Error())))
		case op.image != "":
			attrs = append(attrs, slog.String("error", err.Error()))
		}
	}
	op.n.log.LogAttrs(op.ctx, level, op.name+" failed", attrs...)
}

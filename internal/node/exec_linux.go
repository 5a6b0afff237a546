package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/node/admission"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// guestAnswerLimit bounds the wait for something that a guest does at once, such as a kill.
const guestAnswerLimit = time.Minute

// Exec runs a command and returns its output with its result.
func (n *Node) Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error) {
	if err := validateExec(&req); err != nil {
		return nil, err
	}
	c, err := callOf(ctx, "exec "+id, req, req.Stdin)
	if err != nil {
		return nil, err
	}
	result, err := outliving(ctx, c, func(ctx context.Context) (*api.ExecResult, error) { return n.execOnce(ctx, c, id, req) })
	return n.deliver(ctx, id, c, result, err)
}

func (n *Node) execOnce(ctx context.Context, c call, id string, req api.ExecRequest) (*api.ExecResult, error) {
	setDefault(&req.MaxOutputBytes, api.DefaultMaxOutputBytes)
	return n.commandOnce(ctx, c, id, func() (*api.ExecResult, error) {
		return n.exec(ctx, c, id, req, &outputSink{limit: req.MaxOutputBytes})
	})
}

// commandOnce resumes the sandbox first, as a repeat may have to wait for a command that is paused.
func (n *Node) commandOnce(ctx context.Context, c call, id string, work func() (*api.ExecResult, error)) (*api.ExecResult, error) {
	if s := n.lookup(id); s != nil && s.visible() && (s.state() == api.StatePaused || s.state() == api.StateHibernated) {
		if _, err := n.reach(ctx, id); err != nil {
			return nil, err
		}
	}
	return once(ctx, n, c, n.keepCommand(id, c), work)
}

// ExecStream runs a command and passes its output on as it comes. A repeat gets the start of that output.
func (n *Node) ExecStream(ctx context.Context, id string, req api.ExecRequest, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	if err := validateExec(&req); err != nil {
		return nil, err
	}
	c, err := callOf(ctx, "stream "+id, req, req.Stdin)
	if err != nil {
		return nil, err
	}
	repeated := true
	result, err := n.commandOnce(ctx, c, id, func() (*api.ExecResult, error) {
		repeated = false
		return n.exec(ctx, c, id, req, &outputSink{limit: api.DefaultMaxOutputBytes, emit: emit})
	})
	if result == nil {
		return nil, err
	}
	if repeated {
		result.Truncated = int64(len(result.Stdout)+len(result.Stderr)) < result.StdoutBytes+result.StderrBytes
		for _, event := range []api.ExecEvent{{Type: api.ExecStarted, ExecID: result.ExecID}, {Type: api.ExecStdout, Data: result.Stdout}, {Type: api.ExecStderr, Data: result.Stderr}} {
			if err == nil && event.ExecID+event.Data != "" {
				err = emit(event)
			}
		}
	}
	result.Stdout, result.Stderr = "", ""
	return result, err
}

// outputSink takes a command's frames. It keeps up to limit of each output; more than that is passed
// to emit, or breaks the protocol if there is none.
type outputSink struct {
	limit          int64
	emit           func(api.ExecEvent) error
	execID         string
	stdout, stderr strings.Builder
	received       int64
}

func (o *outputSink) take(f wire.Frame) error {
	kept, event := &o.stdout, api.ExecEvent{Type: api.ExecStdout}
	switch f.Kind {
	case wire.KindStarted:
		event = api.ExecEvent{Type: api.ExecStarted, ExecID: o.execID}
	case wire.KindStderr:
		kept, event.Type = &o.stderr, api.ExecStderr
	}
	room := int(o.limit) - kept.Len()
	kept.Write(f.Payload[:min(room, len(f.Payload))])
	o.received += int64(len(f.Payload))
	if o.emit != nil {
		event.Data = string(f.Payload)
		return o.emit(event)
	}
	if len(f.Payload) > room {
		return fmt.Errorf("%w: more output than was asked for", wire.ErrProtocol)
	}
	return nil
}

func (n *Node) exec(ctx context.Context, c call, id string, req api.ExecRequest, sink *outputSink) (result *api.ExecResult, err error) {
	ctx, op := n.begin(ctx, "exec", nil)
	defer op.end(&err)
	setDefault(&req.ExecID, randomName(16))
	sink.execID = req.ExecID
	s, err := n.use(ctx, id)
	if err != nil {
		return nil, err
	}
	defer s.done()
	op.sandbox = s.sandbox
	queued, release, err := n.admitCommand(ctx, s)
	if err != nil {
		return nil, err
	}
	defer release()
	if sink.emit == nil {
		if err := n.addPending(s.sandbox, c, req); err != nil {
			return nil, err
		}
		defer func() {
			if result == nil && api.CodeOf(err) != api.CodeUnavailable {
				n.dropPending(s.sandbox, c)
			}
		}()
	}
	n.note(s.sandbox, api.Event{Type: api.EventExecStarted, ExecID: req.ExecID, Exec: &req})
	return n.follow(ctx, s, &wire.Exec{
		ID: req.ExecID, Command: req.Command, Argv: req.Argv, Env: envList(req.Env), Cwd: req.Cwd, User: req.User,
		Stdin: req.Stdin, KeepStdinOpen: req.KeepStdinOpen, Timeout: int64(seconds(req.TimeoutSeconds)), MaxOutput: req.MaxOutputBytes,
		Live: sink.emit != nil, Key: string(c), Shell: req.Shell, Acknowledged: s.acks.take(),
	}, sink, queued)
}

func (n *Node) admitCommand(ctx context.Context, s *generation) (queued time.Duration, release func(), err error) {
	if err := ctx.Err(); err != nil || n.cfg.MaxCommands == 0 {
		return 0, func() {}, err
	}
	r := s.record.Load()
	request := admission.Request{Job: r.Sandbox.Job, Priority: r.Priority}
	if r.Probe {
		return 0, n.commands.Adopt(request).Release, nil
	}
	ticket, err := n.commands.Admit(ctx, request)
	if err != nil {
		return 0, nil, err
	}
	n.metrics.Stage("exec", "queue", ticket.Waited)
	return ticket.Waited, ticket.Release, nil
}

// follow sends a request that is answered by a command's output and exit, and records its end.
func (n *Node) follow(ctx context.Context, s *generation, req wire.Request, sink *outputSink, queued time.Duration) (*api.ExecResult, error) {
	stream, err := s.guest.Open(req)
	var exit *wire.Exit
	if err == nil {
		defer stream.Close()
		exit, err = awaitExit(ctx, stream, sink.take)
	}
	if exit == nil {
		// The command outlives a hibernation or a node that stops, and its end is recorded afterwards.
		if err = n.explain(s, err); api.CodeOf(err) != api.CodeUnavailable {
			n.note(s.sandbox, api.Event{Type: api.EventExecEnded, ExecID: sink.execID, Error: service.AsError(err)})
		}
		return nil, err
	}
	result := n.resultOf(s, exit)
	if cause, ok := errors.AsType[*api.Error](context.Cause(ctx)); ok && result.Outcome == api.OutcomeCancelled {
		result.Blame = cause.Blame // a server that is stopping says so
	}
	result.QueueMS += milliseconds(queued)
	result.Stdout, result.Stderr = sink.stdout.String(), sink.stderr.String()
	result.Truncated = sink.received < exit.StdoutBytes+exit.StderrBytes && (err == nil || sink.emit == nil)
	n.metrics.Outcome(result.Outcome, result.Blame)
	n.metrics.Stage("exec", "run", time.Duration(exit.Duration))
	n.note(s.sandbox, api.Event{Type: api.EventExecEnded, ExecID: result.ExecID, Result: result})
	return result, err
}

// awaitExit reads a command's stream to its end. If ctx ends or take fails, it cancels the command
// and reads on, so that it returns that error only once the command is dead.
func awaitExit(ctx context.Context, stream *wire.Stream, take func(wire.Frame) error) (*wire.Exit, error) {
	var cancelledBy, takeErr error
	for {
		f, err := stream.Receive(ctx)
		switch {
		case err != nil && (ctx.Err() == nil || cancelledBy != nil):
			return nil, errors.Join(cancelledBy, err)
		case err != nil:
		case f.Kind == wire.KindFailure:
			return nil, wire.DecodeFailure(f.Payload)
		case f.Kind == wire.KindReply:
			exit, err := wire.DecodeExit(f.Payload)
			if err != nil {
				return nil, err
			}
			return exit, cancelledBy
		case takeErr == nil:
			if takeErr = take(f); errors.Is(takeErr, wire.ErrProtocol) {
				return nil, takeErr
			}
		}
		if cancelledBy != nil || (takeErr == nil && ctx.Err() == nil) {
			continue
		}
		if cancelledBy = takeErr; cancelledBy == nil {
			cancelledBy = ctx.Err()
		}
		_ = stream.Send(wire.KindEnd, nil) // whatever stops it also reaches Receive
		var release context.CancelFunc
		ctx, release = context.WithTimeout(context.WithoutCancel(ctx), guestAnswerLimit)
		defer release() // this is reached once
	}
}

// WriteStdin copies r to a running command's input.
func (n *Node) WriteStdin(ctx context.Context, id, execID string, r io.Reader, keepOpen bool) error {
	if err := checkName("exec_id", execID); err != nil {
		return err
	}
	recorder := trajectory.NewRecorder(r)
	return n.upload(ctx, id, &wire.WriteStdin{ID: execID, KeepOpen: keepOpen}, recorder, func(event *api.Event) {
		event.Type, event.ExecID, event.KeepOpen = api.EventStdinWritten, execID, keepOpen
		event.Data, event.Cut = recorder.Data()
	})
}

// CancelExec returns once the command's tree is dead.
func (n *Node) CancelExec(ctx context.Context, id, execID string) error {
	if err := checkName("exec_id", execID); err != nil {
		return err
	}
	return n.repeatableAction(ctx, id, "cancel "+id, execID, func(call) error {
		return n.tell(ctx, id, &wire.Cancel{ID: execID}, &api.Event{Type: api.EventSignalled, ExecID: execID, Detail: "cancel"})
	})
}

// CloseShell ends a persistent shell.
func (n *Node) CloseShell(ctx context.Context, id, name string) error {
	if err := checkName("shell", name); err != nil {
		return err
	}
	return n.tell(ctx, id, &wire.CloseShell{Name: name}, &api.Event{Type: api.EventShellClosed, Detail: name})
}

// tell sends a request that has no result, after noting its event, if any. It does not count as an
// operation: it is how a sandbox at that limit is relieved.
func (n *Node) tell(ctx context.Context, id string, req wire.Request, event *api.Event) error {
	s, err := n.reach(ctx, id)
	if err != nil {
		return err
	}
	if event != nil {
		n.note(s.sandbox, *event)
	}
	return n.explain(s, s.guest.Call(ctx, req, nil))
}

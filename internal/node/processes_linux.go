package node

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// StartProcess starts a command in the background.
func (n *Node) StartProcess(ctx context.Context, id string, req api.ProcessRequest) (*api.Process, error) {
	if err := validateProcess(req); err != nil {
		return nil, err
	}
	c, err := callOf(ctx, "start "+id, req)
	if err != nil {
		return nil, err
	}
	return once(ctx, n, c, keeping{sandbox: id}, func() (*api.Process, error) {
		s, err := n.use(ctx, id)
		if err != nil {
			return nil, err
		}
		defer s.done()
		setDefault(&req.ExecID, randomName(16))
		setDefault(&c, freshCall())
		start := &wire.Exec{
			ID: req.ExecID, Command: req.Command, Argv: req.Argv, Env: envList(req.Env), Cwd: req.Cwd, User: req.User,
			KeepStdinOpen: req.KeepStdinOpen, Timeout: int64(seconds(req.TimeoutSeconds)), Background: true, Key: string(c.part("process")),
			Login: req.Login, WholeOutput: req.WholeOutput,
		}
		if req.Terminal != nil {
			start.Rows, start.Columns = int64(req.Terminal.Rows), int64(req.Terminal.Columns)
		}
		n.note(s.sandbox, api.Event{Type: api.EventProcessStarted, ExecID: req.ExecID, Process: &req})
		var info wire.CommandInfo
		if err := n.ask(s, start, &info); err != nil {
			n.note(s.sandbox, api.Event{Type: api.EventExecEnded, ExecID: req.ExecID, Error: service.AsError(err)})
			return nil, err
		}
		n.collectLater(s, info)
		return n.processOf(s, info)
	})
}

func (n *Node) processOf(s *generation, info wire.CommandInfo) (*api.Process, error) {
	process := &api.Process{
		ExecID: info.ID, PID: int(info.PID), Command: strings.ToValidUTF8(info.Summary, ""), Terminal: info.Terminal, StartedAt: time.Unix(0, info.StartedAt).UTC(),
	}
	if info.Request != "" {
		var req wire.Exec
		if err := wire.Decode([]byte(info.Request), &req); err != nil {
			return nil, n.explain(s, err)
		}
		process.Request = &api.ProcessRequest{Argv: req.Argv, Env: envMap(req.Env), Cwd: req.Cwd}
	}
	if info.Exit != "" {
		exit, err := wire.DecodeExit([]byte(info.Exit))
		if err != nil {
			return nil, n.explain(s, err)
		}
		process.Result = n.resultOf(s, exit)
	}
	return process, nil
}

// ListProcesses returns a sandbox's background processes.
func (n *Node) ListProcesses(ctx context.Context, id string) (*api.ProcessList, error) {
	s, err := n.reach(ctx, id)
	if err != nil {
		return nil, err
	}
	commands, err := s.guest.ListCommands(ctx)
	if err != nil {
		return nil, n.explain(s, err)
	}
	list := &api.ProcessList{Processes: []api.Process{}}
	for _, info := range commands {
		if info.Background {
			process, err := n.processOf(s, info)
			if err != nil {
				return nil, err
			}
			list.Processes = append(list.Processes, *process)
		}
	}
	return list, nil
}

// Attach follows a background process's output to its end.
func (n *Node) Attach(ctx context.Context, id, execID string, offset int64, emit func(api.ExecEvent) error) (*api.ExecResult, error) {
	if err := firstError(checkName("exec_id", execID), checkRange("offset", offset, 0, 1<<62)); err != nil {
		return nil, err
	}
	s, err := n.use(ctx, id)
	if err != nil {
		return nil, err
	}
	defer s.done()
	stream, err := s.guest.Open(&wire.Attach{ID: execID, Offset: offset})
	if err != nil {
		return nil, n.explain(s, err)
	}
	defer stream.Close()
	position := wire.Attach{Offset: offset}
	var skipped bool
	for err == nil {
		var f wire.Frame
		if f, err = stream.Receive(ctx); err != nil {
			break
		}
		switch f.Kind {
		case wire.KindFailure:
			err = wire.DecodeFailure(f.Payload)
		case wire.KindStarted:
			if err = wire.Decode(f.Payload, &position); err == nil {
				skipped, err = position.Offset > offset, emit(api.ExecEvent{Type: api.ExecStarted, ExecID: execID, Offset: position.Offset})
			}
		case wire.KindReply:
			var exit *wire.Exit
			if exit, err = wire.DecodeExit(f.Payload); err == nil {
				result := n.resultOf(s, exit)
				result.Truncated = skipped
				return result, nil
			}
		default:
			position.Offset += int64(len(f.Payload))
			event := api.ExecEvent{Type: api.ExecStdout, Data: string(f.Payload), Offset: position.Offset}
			if f.Kind == wire.KindStderr {
				event.Type = api.ExecStderr
			}
			err = emit(event)
		}
	}
	return nil, n.explain(s, err)
}

// Signal signals a running command's process group.
func (n *Node) Signal(ctx context.Context, id, execID string, req api.SignalRequest) error {
	number, err := parseSignal(req.Signal)
	if err := firstError(checkName("exec_id", execID), err); err != nil {
		return err
	}
	return n.repeatableAction(ctx, id, fmt.Sprint("signal ", id, " ", execID), req, func(c call) error {
		// Stored first: a crash in between may lose a signal, but never doubles one.
		if c != "" {
			if err := n.store.putResult(c, &acknowledged{true}); err != nil {
				return err
			}
		}
		event := &api.Event{Type: api.EventSignalled, ExecID: execID, Detail: req.Signal, LeaderOnly: req.LeaderOnly}
		err := n.tell(context.WithoutCancel(ctx), id, &wire.Signal{ID: execID, Number: number, LeaderOnly: req.LeaderOnly}, event)
		if err != nil && c != "" && !errors.Is(err, errClosed) {
			err = errors.Join(err, n.store.deleteResult(c))
		}
		return err
	})
}

func parseSignal(name string) (int64, error) {
	const lastSignal = 64
	number, err := strconv.ParseInt(name, 10, 64)
	if err != nil {
		number = int64(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")))
	}
	if number < 1 || number > lastSignal {
		return 0, invalid("signal %.64q is neither a name such as TERM nor a number from 1 to %d", name, lastSignal)
	}
	return number, nil
}

// Resize sets the size of a process's terminal.
func (n *Node) Resize(ctx context.Context, id, execID string, size api.TerminalSize) error {
	if err := firstError(checkName("exec_id", execID), checkTerminal(size)); err != nil {
		return err
	}
	return n.repeatableAction(ctx, id, fmt.Sprint("resize ", id, " ", execID), size, func(call) error {
		return n.tell(ctx, id, &wire.Resize{ID: execID, Rows: int64(size.Rows), Columns: int64(size.Columns)}, nil)
	})
}

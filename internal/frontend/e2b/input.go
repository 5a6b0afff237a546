package e2b

import (
	"bytes"
	"encoding/json"
	"slices"

	"connectrpc.com/connect"

	"github.com/sandlot-rl/sandlot/api"
)

// The calls that reach a running process.

type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

type inputRequest struct {
	Process selector `json:"process"`
	Input   input    `json:"input"`
}

// withProcess is the reply to a call that does one thing to a process.
func (c *call) withProcess(which selector, act func(*api.Process) error) (*empty, error) {
	process, err := c.findProcess(which)
	if err == nil {
		err = act(process)
	}
	return new(empty), err
}

func (c *call) sendInput(req *inputRequest) (*empty, error) {
	return c.withProcess(req.Process, func(process *api.Process) error { return c.write(process, req.Input) })
}

func (c *call) write(process *api.Process, in input) error {
	err := c.svc.WriteStdin(c.ctx, c.box.ID, process.ExecID, bytes.NewReader(slices.Concat(in.Stdin, in.PTY)), true)
	if api.CodeOf(err) == api.CodeInvalidRequest {
		return connect.NewError(connect.CodeInternal, invalid("the input of process %d is closed: start it with stdin set to true", process.PID))
	}
	return err
}

type inputEvent struct {
	Start     *processRequest `json:"start"`
	Data      *inputRequest   `json:"data"`
	Keepalive *empty          `json:"keepalive"`
}

func (c *call) streamInput(stream *connect.ClientStream[inputEvent]) (err error) {
	var process *api.Process
	for err == nil && stream.Receive() {
		switch e := stream.Msg(); {
		case e.Start != nil:
			process, err = c.findProcess(e.Start.Process)
		case e.Data == nil:
		case process == nil:
			err = invalid("the stream must begin with a start event")
		default:
			err = c.write(process, e.Data.Input)
		}
	}
	if err != nil {
		return err
	}
	return stream.Err()
}

func (c *call) closeStdin(req *processRequest) (*empty, error) {
	return c.withProcess(req.Process, func(process *api.Process) error {
		if err := c.svc.WriteStdin(c.ctx, c.box.ID, process.ExecID, new(bytes.Reader), false); api.CodeOf(err) != api.CodeInvalidRequest {
			return err
		}
		return nil // it was closed already
	})
}

type updateRequest struct {
	Process selector `json:"process"`
	PTY     *pty     `json:"pty"`
}

func (c *call) updateProcess(req *updateRequest) (*empty, error) {
	return c.withProcess(req.Process, func(process *api.Process) error {
		if req.PTY == nil {
			return nil
		}
		return c.svc.Resize(c.ctx, c.box.ID, process.ExecID, req.PTY.size())
	})
}

type signalRequest struct {
	Process selector `json:"process"`
	// Signal is an enum, which may come as its name or its number.
	Signal json.RawMessage `json:"signal"`
}

var signals = map[string]string{`"SIGNAL_SIGKILL"`: "KILL", "9": "KILL", `"SIGNAL_SIGTERM"`: "TERM", "15": "TERM"}

func (c *call) sendSignal(req *signalRequest) (*empty, error) {
	signal, known := signals[string(req.Signal)]
	if !known {
		return nil, invalid("signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	return c.withProcess(req.Process, func(process *api.Process) error {
		err := c.svc.Signal(c.ctx, c.box.ID, process.ExecID, api.SignalRequest{Signal: signal, LeaderOnly: true})
		if api.CodeOf(err) == api.CodeExecNotFound && process.Result == nil {
			// It is listed only because something that it left behind holds its output open.
			return c.svc.CancelExec(c.ctx, c.box.ID, process.ExecID)
		}
		return err
	})
}

package e2b

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/sandlot-rl/sandlot/api"
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type pty struct {
	Size struct {
		Cols int `json:"cols"`
		Rows int `json:"rows"`
	} `json:"size"`
}

func (p *pty) size() api.TerminalSize {
	const usualRows, usualColumns = 24, 80
	return api.TerminalSize{Rows: cmp.Or(p.Size.Rows, usualRows), Columns: cmp.Or(p.Size.Cols, usualColumns)}
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *pty          `json:"pty"`
	Tag     string        `json:"tag"`
	Stdin   *bool         `json:"stdin"`
}

// processEvent has one of its event's fields.
type processEvent struct {
	Event struct {
		Start     *processStart `json:"start,omitempty"`
		Data      *processData  `json:"data,omitempty"`
		End       *processEnd   `json:"end,omitempty"`
		Keepalive *empty        `json:"keepalive,omitempty"`
	} `json:"event"`
}

func (e *processEvent) setKeepalive() { e.Event.Keepalive = new(empty) }

type processStart struct {
	PID int `json:"pid"`
}

type processData struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type processEnd struct {
	ExitCode int    `json:"exitCode,omitempty"`
	Exited   bool   `json:"exited,omitempty"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// A tag is kept in its process's exec ID.
const tagPrefix, maxTagBytes = "e2b-tag:", 128

func execIDOf(tag string) string {
	if tag == "" {
		return ""
	}
	return tagPrefix + base64.RawURLEncoding.EncodeToString([]byte(tag))
}

func tagOf(execID string) string {
	encoded, tagged := strings.CutPrefix(execID, tagPrefix)
	if tag, err := base64.RawURLEncoding.DecodeString(encoded); tagged && err == nil {
		return string(tag)
	}
	return ""
}

// sandboxVariables go with each command, since a fork has an ID of its own.
func sandboxVariables(box *api.Sandbox) map[string]string {
	return map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": box.ID, "E2B_TEMPLATE_ID": templateOf(box)}
}

func (c *call) startProcess(req *startRequest, send func(*processEvent) error) error {
	if len(req.Tag) > maxTagBytes {
		return invalid("a tag may have %d bytes", maxTagBytes)
	}
	native := api.ProcessRequest{
		Argv: append([]string{req.Process.Cmd}, req.Process.Args...), Env: sandboxVariables(c.box), User: c.user(), ExecID: execIDOf(req.Tag),
		KeepStdinOpen: !isFalse(req.Stdin), Login: true, WholeOutput: true,
	}
	if maps.Copy(native.Env, req.Process.Envs); req.Process.Cwd != "" {
		native.Cwd = fromHome(req.Process.Cwd)
	}
	if req.PTY != nil {
		native.Terminal = new(req.PTY.size())
	}
	if deadline, set := c.ctx.Deadline(); set {
		native.TimeoutSeconds = min(max(time.Until(deadline).Seconds(), 1e-3), api.MaxTTLSeconds)
	}
	process, err := c.start(c.box.ID, native)
	if api.CodeOf(err) == api.CodePathNotFound {
		return invalid("%v", err)
	} else if err != nil {
		return err
	}
	return c.follow(process, 0, send)
}

// start falls back on sh, as the SDKs ask for bash whatever the image has.
func (c *call) start(sandboxID string, req api.ProcessRequest) (*api.Process, error) {
	process, err := c.svc.StartProcess(c.ctx, sandboxID, req)
	if api.CodeOf(err) != api.CodeCommandNotFound || req.Argv[0] != "/bin/bash" {
		return process, err
	}
	req.Argv = append([]string{"/bin/sh"}, req.Argv[1:]...)
	return c.svc.StartProcess(c.ctx, sandboxID, req)
}

type selector struct {
	PID int    `json:"pid"`
	Tag string `json:"tag"`
}

type processRequest struct {
	Process selector `json:"process"`
}

func (c *call) connectProcess(req *processRequest, send func(*processEvent) error) error {
	process, err := c.findProcess(req.Process)
	if err != nil {
		return err
	}
	const pastAllOutput = 1 << 62
	return c.follow(process, pastAllOutput, send)
}

// findProcess returns the latest that matches, which may have ended.
func (c *call) findProcess(which selector) (*api.Process, error) {
	list, err := c.svc.ListProcesses(c.ctx, c.box.ID)
	if err != nil {
		return nil, err
	}
	for _, process := range slices.Backward(list.Processes) {
		if which.PID != 0 && process.PID == which.PID || process.ExecID == execIDOf(which.Tag) {
			return &process, nil
		}
	}
	if which.Tag != "" {
		return nil, api.Errorf(api.CodeExecNotFound, "process with tag %.128q not found", which.Tag)
	}
	return nil, api.Errorf(api.CodeExecNotFound, "process with pid %d not found", which.PID)
}

func (c *call) follow(process *api.Process, offset int64, send func(*processEvent) error) error {
	result, err := c.svc.Attach(c.ctx, c.box.ID, process.ExecID, offset, func(output api.ExecEvent) error {
		var e processEvent
		switch data := []byte(output.Data); {
		case output.Type == api.ExecStarted:
			e.Event.Start = &processStart{process.PID}
		case process.Terminal:
			e.Event.Data = &processData{PTY: data}
		case output.Type == api.ExecStderr:
			e.Event.Data = &processData{Stderr: data}
		default:
			e.Event.Data = &processData{Stdout: data}
		}
		return send(&e)
	})
	switch {
	case err != nil:
		return err
	case result.Disturbance() != nil: // which must not pass for the command's own exit
		return connect.NewError(connect.CodeInternal, errors.New("the platform is to blame: "+result.Disturbance().Error()))
	case result.Outcome == api.OutcomeTimedOut && offset == 0:
		return errRPCDeadline
	}
	var e processEvent
	e.Event.End = endOf(result)
	return send(&e)
}

func endOf(result *api.ExecResult) *processEnd {
	end := &processEnd{ExitCode: result.ExitCode, Exited: true, Status: fmt.Sprint("exit status ", result.ExitCode)}
	if result.Outcome != api.OutcomeExited {
		end = &processEnd{ExitCode: -1, Status: "signal: " + syscall.Signal(result.Signal).String()}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	if result.Outcome == api.OutcomeOutOfMemory {
		end.Error += " (out of memory)"
	}
	return end
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

func (c *call) listProcesses(*empty) (*processList, error) {
	list, err := c.svc.ListProcesses(c.ctx, c.box.ID)
	if err != nil {
		return nil, err
	}
	running := new(processList)
	for _, process := range list.Processes {
		if req := process.Request; process.Result == nil && req != nil {
			config := processConfig{Cmd: process.Command, Envs: req.Env, Cwd: req.Cwd}
			if len(req.Argv) > 0 {
				config.Cmd, config.Args = req.Argv[0], req.Argv[1:]
			}
			for name := range sandboxVariables(c.box) {
				delete(config.Envs, name)
			}
			running.Processes = append(running.Processes, processInfo{config, process.PID, tagOf(process.ExecID)})
		}
	}
	return running, nil
}

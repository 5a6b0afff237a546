package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

const serverExecID = "env-server"

// SandboxFor returns the sandbox that a server needs.
func SandboxFor(spec Spec) api.CreateRequest {
	req := api.CreateRequest{
		Image: spec.Image, Cwd: spec.Cwd, MemoryMB: spec.MemoryMB, CPUs: spec.CPUs, WithCLI: len(spec.Command) == 0, Labels: map[string]string{"sandlot.env": spec.Name},
	}
	for _, v := range spec.Volumes {
		req.Volumes = append(req.Volumes, api.Volume{HostPath: v.Host, Path: v.Inside, ReadOnly: slices.Contains(strings.Split(v.Mode, ","), "ro")})
	}
	return req
}

type sandbox struct {
	scope    *scope.Scope
	node     *client.Client
	id       string
	port     int
	listener net.Listener
}

// Sandbox starts a server in a sandbox from s, which was opened with SandboxFor. It takes s over.
func Sandbox(ctx context.Context, spec Spec, s *scope.Scope) (Server, error) {
	listener, err := listen(spec.Port)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	box := &sandbox{scope: s, node: s.Node(), port: spec.insidePort(), listener: listener}
	if box.id, err = s.Create(ctx); err == nil && spec.Carried != nil {
		err = box.upload(ctx, *spec.Carried)
	}
	if err == nil {
		_, err = box.node.StartProcess(ctx, box.id, api.ProcessRequest{
			ExecID: serverExecID, Argv: spec.argv(api.CLIPath, box.port), Env: spec.variables(loopback, box.port),
		})
	}
	if err != nil {
		return nil, errors.Join(err, box.Stop())
	}
	go relay.Forward(context.WithoutCancel(ctx), box.listener, box.Dial) // for other programs on this machine, until Stop
	return box, nil
}

func (s *sandbox) upload(ctx context.Context, v Volume) error {
	file, err := os.Open(v.Host)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.node.WriteFile(ctx, s.id, v.Inside, file, api.FileOptions{})
}

func (s *sandbox) Address() string { return s.listener.Addr().String() }

func (s *sandbox) Dial(ctx context.Context) (net.Conn, error) {
	return s.node.DialPort(ctx, s.id, s.port)
}

// inquiryLimit keeps a node that is down from hiding the error that led to the inquiry.
const inquiryLimit = 5 * time.Second

func (s *sandbox) Failure(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, inquiryLimit)
	defer cancel()
	list, err := s.node.ListProcesses(ctx, s.id)
	if code := api.CodeOf(err); code == api.CodeSandboxNotFound || code == api.CodeSandboxLost {
		return fmt.Errorf("the server's sandbox is gone: %s", err.Error())
	} else if err != nil {
		return nil //nolint:nilerr // nothing is known of the server
	}
	for _, p := range list.Processes {
		if p.ExecID == serverExecID && p.Result != nil {
			return withOutput(fmt.Sprintf("the server ended with exit status %d (%s)", p.Result.ExitCode, p.Result.Outcome), s.Output(ctx))
		}
	}
	return nil
}

func (s *sandbox) Output(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // one that still runs has no end to wait for
	defer cancel()
	var output tail
	_, _ = s.node.Attach(ctx, s.id, serverExecID, 0, func(event api.ExecEvent) error {
		_, err := output.Write([]byte(event.Data))
		return err
	})
	return output.String()
}

func (s *sandbox) Stop() error { return errors.Join(s.listener.Close(), s.scope.Close()) }

package env

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/launch"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
)

// carriedDir is where a built-in environment's file of tasks goes in a container.
const carriedDir = "/.sandlot-data"

// remote starts the servers of one environment.
type remote struct {
	options
	config    Config
	container Container
	plan      *plan // nil unless it is built in
	started   atomic.Bool
}

// openRemote starts a server, and more later if it turns out to hold one episode at a time.
func openRemote(ctx context.Context, config Config, p *plan, o options) (Environment, error) {
	r := &remote{options: o, config: config, plan: p, container: Container{Runtime: RuntimeProcess, Timeout: o.timeout.Seconds(), MaxInstances: o.instances}}
	if config.Container != nil {
		r.container = *config.Container
	} else {
		var err error
		if r.container.Command, err = launch.LLEnvsCommand(); err != nil {
			return nil, clientError(TypeValueError, "%s is not built in, so it needs the Python package llenvs: %w", config.describeAdapter(), err)
		}
	}
	if r.container.Runtime == RuntimeProcess && (len(r.container.Volumes) > 0 || r.container.Image != "") {
		o.log.Warn("the process runtime has no image or volumes: the server sees this machine's own files", "environment", config.Name)
	}
	first, err := r.start(ctx)
	if err != nil && config.Container == nil {
		return nil, newError(asError(err).Type, api.BlameClient, "%s is not built in, and llenvs did not start: %s", config.describeAdapter(), asError(err).Message)
	}
	if err != nil || first.Spec().Concurrent() {
		return first, err
	}
	return newTrajectories(first, r.start, cmp.Or(r.container.MaxInstances, defaultMaxInstances)), nil
}

func (r *remote) start(ctx context.Context) (_ Environment, err error) {
	spec, err := r.spec()
	if err != nil {
		return nil, err
	}
	var offer *scope.Offer
	if r.plan != nil && r.plan.sandbox != nil {
		s, err := r.openScopeFor(ctx, r.config, r.plan)
		if err != nil {
			return nil, err
		}
		offer = scope.NewOffer(s)
		spec.Env[scope.KeyVariable] = offer.Key
		defer func() {
			if err != nil {
				err = errors.Join(err, offer.Close())
			}
		}()
	}
	l, err := r.launch(ctx, spec)
	if err != nil {
		return nil, err
	}
	if r.container.Protocol == ProtocolOpenEnv {
		return newOpenEnvProxy(ctx, l, r.config)
	}
	p, err := newProxy(ctx, l)
	if err != nil {
		return nil, err
	}
	if offer != nil && l.ours.Load() {
		p.onClose = offer.Close
		err = offer.Connect(ctx, l.server.Dial)
	} else if offer != nil {
		err = clientError(TypeValueError, "%s needs Sandlot's own server, and the image runs another", r.config.Name)
	}
	if err != nil {
		return nil, errors.Join(err, l.close())
	}
	return p, nil
}

// launch returns the way to a new server that is healthy.
func (r *remote) launch(ctx context.Context, spec launch.Spec) (_ *link, err error) {
	var server launch.Server
	switch r.container.Runtime {
	case RuntimeProcess:
		server, err = launch.Process(spec, r.program)
	case RuntimeSandlot:
		var s *scope.Scope
		if s, err = r.openScope(ctx, launch.SandboxFor(spec), r.config.Name+" has the runtime sandlot"); err == nil {
			server, err = launch.Sandbox(ctx, spec, s)
		}
	default:
		server, err = launch.Docker(ctx, spec, cmp.Or(r.container.DockerCommand, "docker"))
	}
	if err == nil {
		l := linkOwning(server, r.container.timeout())
		if err = launch.Await(ctx, server, l.timeout, l.checkHealth); err == nil {
			return l, nil
		}
		err = errors.Join(err, l.close())
	}
	if _, typed := errors.AsType[*Error](err); typed || api.CodeOf(err) != "" || ctx.Err() != nil {
		return nil, err
	}
	return nil, platformError(TypeConnectionError, "start %s: %w", r.config.Name, err)
}

func (r *remote) spec() (launch.Spec, error) {
	c := r.container
	spec := launch.Spec{
		Name: r.config.Name, Image: c.Image, Command: c.Command, Cwd: c.Cwd, OpenEnv: c.Protocol == ProtocolOpenEnv,
		Env: map[string]string{}, MemoryMB: c.MemoryMB, CPUs: c.CPUs,
	}
	if !r.started.Swap(true) {
		spec.Port = c.Port // later instances cannot have it too
	}
	spec.Env[launch.TimeoutVariable], spec.Env[launch.InstancesVariable] = c.timeout().String(), strconv.Itoa(c.MaxInstances)
	maps.Copy(spec.Env, c.EnvVars)
	for _, host := range slices.Sorted(maps.Keys(c.Volumes)) {
		inside, mode, _ := strings.Cut(c.Volumes[host], ":")
		spec.Volumes = append(spec.Volumes, launch.Volume{Host: host, Inside: inside, Mode: mode})
	}
	sent := r.config
	sent.Container = nil
	if file, _ := sent.Params[pathKey].(string); r.plan != nil && c.Runtime != RuntimeProcess && mustCarry(file, spec.Volumes) {
		spec.Carried = &launch.Volume{Host: file, Inside: path.Join(carriedDir, path.Base(file)), Mode: "ro"}
		sent.Params = maps.Clone(sent.Params)
		sent.Params[pathKey] = spec.Carried.Inside
	}
	text, err := Marshal(sent)
	spec.Config = string(text)
	return spec, err
}

// mustCarry reports whether a path names a file on this machine, rather than one inside the container.
func mustCarry(file string, volumes []launch.Volume) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular() && !slices.ContainsFunc(volumes, func(v launch.Volume) bool {
		return strings.HasPrefix(file+"/", path.Clean(v.Inside)+"/")
	})
}

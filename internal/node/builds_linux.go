package node

import (
	"context"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/build"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	// A step's sandbox shows this as its image, and has the label, whose value is the step's line.
	stepImage = "build-step"
	stepLabel = "sandlot.build-line"
	stepPIDs  = 4096
)

func (n *Node) openBuilder() error {
	bases, err := build.ParseBaseMap(n.cfg.BaseImages)
	n.builder = build.New(n.images, bases)
	return err
}

// BuildImage builds a Dockerfile.
func (n *Node) BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (built *api.Image, err error) {
	if !hasStore() {
		return nil, errNoStore
	}
	ctx, op := n.begin(ctx, "build", nil)
	defer op.end(&err)
	host, err := n.newBuildHost(ctx, req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.closing, func() { cancel(errClosed) })()
	files, err := n.builder.ReadContext(ctx, contextTar)
	if err != nil {
		return nil, err
	}
	defer files.Release()
	return repeatable(ctx, n, "build "+files.ID, req, func(call) (*api.Image, error) {
		return n.builder.Build(ctx, build.Job{BuildRequest: host.req, Project: host.scope.Project, Context: files, Host: host, Progress: progress})
	})
}

// PruneBuildCache forgets a project's cached steps, or with no project everyone's.
func (n *Node) PruneBuildCache(ctx context.Context) (*api.Pruned, error) {
	count, err := n.images.PruneSteps(service.BuildScopeOf(ctx).Project)
	if err != nil {
		return nil, err
	}
	return &api.Pruned{Steps: count}, nil
}

// buildHost is the node as one build sees it.
type buildHost struct {
	n     *Node
	req   api.BuildRequest // with its defaults
	scope service.BuildScope
	rules egress.Rules
}

func (n *Node) newBuildHost(ctx context.Context, req api.BuildRequest) (h *buildHost, err error) {
	if req.Dockerfile != "" && req.DockerfileText != "" {
		return nil, invalid("give at most one of dockerfile and dockerfile_text")
	} else if size := len(req.DockerfileText); size > api.MaxDockerfileTextBytes {
		return nil, tooLarge("dockerfile_text", size, api.MaxDockerfileTextBytes)
	}
	setDefault(&req.CPUs, float64(min(api.DefaultBuildCPUs, native.HostCPUs())))
	setDefault(&req.MemoryMB, api.DefaultBuildMemoryMB)
	setDefault(&req.DiskMB, api.DefaultDiskMB)
	setDefault(&req.TimeoutSeconds, api.DefaultBuildTimeoutSeconds)
	setDefault(&req.Runtime, n.runtimeWithSnapshots())
	h = &buildHost{n: n, req: req, scope: service.BuildScopeOf(ctx)}
	h.rules, err = egress.ParseRules(req.Allow)
	return h, firstError(
		err, n.images.CheckNewName(req.Name), checkSeconds("timeout_seconds", req.TimeoutSeconds), validateCreate(h.sandbox()),
		checkText("dockerfile", req.Dockerfile, api.MaxPathBytes), checkArguments("args", envList(req.Args)),
	)
}

func (h *buildHost) sandbox() api.CreateRequest {
	return api.CreateRequest{
		Image: stepImage, Runtime: h.req.Runtime, CPUs: h.req.CPUs, MemoryMB: h.req.MemoryMB, DiskMB: h.req.DiskMB, PIDs: stepPIDs,
		TTLSeconds: min(h.req.TimeoutSeconds+runTTLMargin, api.MaxTTLSeconds),
	}
}

func (h *buildHost) storedName(ctx context.Context, name string) (string, error) {
	if h.scope.ImageName == nil {
		return name, nil
	}
	return h.scope.ImageName(ctx, name)
}

func (h *buildHost) IsLocal(ctx context.Context, name string) bool {
	name, err := h.storedName(ctx, name)
	return err != nil || h.n.images.WasImported(name) // Acquire then says what became of the project's
}

func (h *buildHost) Acquire(ctx context.Context, name string, progress func(api.PullProgress)) (_ *image.Lease, err error) {
	if name, err = h.storedName(ctx, name); err != nil {
		return nil, err
	}
	lease, err := h.n.images.AcquireWatched(asPuller(ctx), name, progress)
	if h.n.countPullFailure(err); err != nil {
		return nil, err
	}
	if err := h.n.images.Vet(ctx, lease); err != nil { // for the host image, which Acquire lets pass
		lease.Release()
		return nil, err
	}
	return lease, nil
}

func (h *buildHost) Dial(ctx context.Context, address string) (net.Conn, error) {
	return h.n.egress.Dial(ctx, h.rules, address)
}

func (h *buildHost) CheckRun() error {
	if h.req.Runtime == api.RuntimeDocker {
		return unsupported(h.req.Runtime, "RUN steps")
	}
	return h.n.checkRuntime(&plan{settings: settings{Request: h.sandbox()}})
}

func (h *buildHost) Run(ctx context.Context, cmd build.Command, save func(writeTar func(io.Writer) error) error) (*api.ExecResult, error) {
	n, req := h.n, h.sandbox()
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	if req.Labels = map[string]string{stepLabel: strconv.Itoa(cmd.Line)}; h.scope.Project != "" {
		req.Labels[api.ProjectLabel] = h.scope.Project
	}
	if len(cmd.Allow) > 0 {
		req.Network = &api.Network{Allow: cmd.Allow}
	}
	s, err := n.create(ctx, "", req, source{step: &cmd}, record{Transient: true})
	if err != nil {
		return nil, err
	}
	defer n.discard(s)
	result, err := n.exec(ctx, "", s.id, api.ExecRequest{Argv: cmd.Argv}, &outputSink{limit: api.DefaultMaxOutputBytes, emit: func(event api.ExecEvent) error {
		_, err := io.WriteString(cmd.Output, event.Data)
		return err
	}})
	if err != nil || !result.OK() {
		return result, err
	}
	_, err = n.alterByID(ctx, s.id, func(ctx context.Context, s *sandbox) error {
		g := s.current.Load()
		if err := s.checkNotLost(); err != nil {
			return err
		} else if view := &s.record.Load().Sandbox; view.Generation > 0 || view.State == api.StateHibernated {
			return api.Errorf(api.CodeSandboxReset, "the step's sandbox was reset or hibernated")
		}
		writable, err := g.box.(*native.Box).OpenWritable()
		if err != nil {
			return n.explain(g, firstError(g.guest.Err(), err))
		}
		defer writable.Close()
		before := append(cmd.Root.Dirs(), n.runtime.PlatformLayer())
		after := append(slices.Clone(before), writable.Upper)
		// What the command left running must not write meanwhile.
		return n.whileFrozen(ctx, g, func() error {
			return save(func(w io.Writer) error { return delta.WriteTarExcept(ctx, w, before, after, cmd.Discarded) })
		})
	})
	return result, err
}

// leaseStep leases again the root of a build's step.
func (n *Node) leaseStep(p *plan) (*image.Lease, error) {
	p.Image = p.step.Config
	return n.holdImage(stepImage, p.step.Root.ID, p.step.Root.LayerIDs())
}

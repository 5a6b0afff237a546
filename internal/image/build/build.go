//go:build linux

// Package build makes images from Dockerfiles.
//
// A build is planned whole before any step runs, since no variable or setting depends on a file.
// Each step then turns one stack of layers into the next. RUN does that in a sandbox. COPY, ADD and
// WORKDIR read the layers without mounting them and write a tar, so they need nothing of the image.
package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// parallelSteps bounds the steps of one build that are under way at once.
const parallelSteps = 4

// Host does for one build what needs a node.
type Host interface {
	// Acquire leases a base image, pulling it if need be.
	Acquire(ctx context.Context, name string, progress func(api.PullProgress)) (*image.Lease, error)
	// IsLocal reports whether Acquire would take the name for an image that was imported, built or tagged here.
	IsLocal(ctx context.Context, name string) bool
	// CheckRun fails if Run would for any command.
	CheckRun() error
	// Run runs a command in a sandbox of its own. If that succeeds, it passes save what writes the changes as a layer.
	Run(ctx context.Context, cmd Command, save func(writeTar func(io.Writer) error) error) (*api.ExecResult, error)
	// Dial connects to HOST:PORT, if the build's allow-list has that.
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// Builder is the builds of one store. It is safe for concurrent use.
type Builder struct {
	store *image.Store
	bases BaseMap

	mu      sync.Mutex
	flights map[string]*flight
}

// New returns a builder that takes base images by their mapped names.
func New(store *image.Store, bases BaseMap) *Builder {
	return &Builder{store: store, bases: bases, flights: map[string]*flight{}}
}

// Job is one build. Its request has been checked, and has its defaults.
type Job struct {
	api.BuildRequest
	// Project owns the cached steps.
	Project  string
	Context  *image.Lease // from Builder.ReadContext
	Host     Host
	Progress func(api.BuildEvent) // may be nil
}

// build is a job under way.
type build struct {
	*Builder
	Job
	ignored []string // the context's patterns
	steps   int

	reporting sync.Mutex
	keeping   sync.Mutex
	leases    []*image.Lease
}

// step is an instruction that does something to files. Its work returns what they are afterwards.
type step struct {
	instruction
	number int
	work   func(ctx context.Context, before *image.Lease) (after *image.Lease, cached bool, _ error)
}

// ReadContext unpacks a context's tar, which may be nil. The caller releases it.
func (b *Builder) ReadContext(ctx context.Context, r io.Reader) (*image.Lease, error) {
	if r == nil {
		r = strings.NewReader("")
	}
	files, err := b.store.DraftTar(ctx, r, api.MaxContextBytes)
	if api.CodeOf(err) == api.CodeInvalidImage {
		return nil, api.Errorf(api.CodeInvalidArchive, "the context: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the context: %w", err)
	}
	return files, nil
}

// Build stores the job's image.
func (b *Builder) Build(ctx context.Context, job Job) (*api.Image, error) {
	limit := time.Duration(job.TimeoutSeconds * float64(time.Second))
	ctx, cancel := context.WithTimeoutCause(ctx, limit, failed("the build passed its timeout of %v", limit))
	defer cancel()
	run := &build{Builder: b, Job: job}
	defer run.release()
	text, err := run.readDockerfile(ctx)
	if err != nil {
		return nil, err
	}
	file, err := parse(text)
	if err != nil {
		return nil, err
	}
	g, err := file.graph(job.Target, job.Args)
	if err != nil {
		return nil, err
	}
	if run.steps = g.countSteps(); g.runs() {
		if err := job.Host.CheckRun(); err != nil {
			return nil, err
		}
	}
	if err := run.acquireImages(ctx, g.images); err != nil {
		return nil, err
	}
	var from []*image.Lease
	for _, r := range g.images {
		from = append(from, r.files)
	}
	if err := b.store.CheckBases(ctx, from...); err != nil {
		return nil, err
	}
	if err := run.plan(ctx, g); err != nil {
		return nil, err
	}
	if err := run.runStages(ctx, g.stages); err != nil {
		return nil, err
	}
	target := g.stages[len(g.stages)-1]
	return b.store.SaveImage(ctx, job.Name, target.files, target.config, from...)
}

// keep has the build release a lease when it ends.
func (b *build) keep(lease *image.Lease, err error) (*image.Lease, error) {
	if lease != nil {
		b.keeping.Lock()
		defer b.keeping.Unlock()
		b.leases = append(b.leases, lease)
	}
	return lease, err
}

func (b *build) release() {
	for _, lease := range b.leases {
		lease.Release()
	}
	b.store.Trim()
}

func (b *build) acquireImages(ctx context.Context, images []*root) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelSteps)
	for i, r := range images {
		s := &step{instruction: instruction{line: r.line, text: "FROM " + r.name}, number: i + 1}
		s.work = func(ctx context.Context, _ *image.Lease) (files *image.Lease, _ bool, err error) {
			if r.name == scratch {
				files, err = b.keep(b.store.DraftTar(ctx, strings.NewReader(""), 0))
			} else {
				name := b.bases.Apply(r.name, func(name string) bool { return b.Host.IsLocal(ctx, name) })
				files, err = b.keep(b.Host.Acquire(ctx, name, func(pulled api.PullProgress) {
					b.report(s, api.BuildEvent{Type: api.BuildProgress, DoneBytes: pulled.DoneBytes, TotalBytes: pulled.TotalBytes})
				}))
			}
			return files, false, err
		}
		group.Go(func() (err error) {
			if r.files, err = b.do(ctx, s, nil); err == nil {
				if r.config = r.files.Config; r.name == scratch {
					r.config.WorkingDir = "/"
				}
				close(r.ready)
			}
			return err
		})
	}
	return group.Wait()
}

// runStages runs each as soon as those that it needs are ready.
func (b *build) runStages(ctx context.Context, stages []*root) error {
	group, ctx := errgroup.WithContext(ctx)
	slots := make(chan struct{}, parallelSteps)
	for _, r := range stages {
		group.Go(func() error {
			err := r.base.await(ctx)
			if err != nil {
				return err
			}
			files := r.base.files
			for _, s := range r.steps {
				for _, name := range s.needs() {
					if err := r.sources[name].await(ctx); err != nil {
						return err
					}
				}
				slots <- struct{}{}
				files, err = b.do(ctx, s, files)
				if <-slots; err != nil {
					return err
				}
			}
			r.files = files
			close(r.ready)
			return nil
		})
	}
	return group.Wait()
}

func (b *build) do(ctx context.Context, s *step, before *image.Lease) (*image.Lease, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	began := time.Now()
	b.report(s, api.BuildEvent{Type: api.BuildStarted, Instruction: s.summary()})
	after, cached, err := s.work(ctx, before)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		b.keeping.Lock()
		defer b.keeping.Unlock()
		return nil, s.blame(image.ExplainRead(err, began, b.leases...))
	}
	b.report(s, api.BuildEvent{Type: api.BuildDone, Cached: cached, DurationMS: float64(time.Since(began).Microseconds()) / 1000})
	return after, nil
}

func (b *build) report(s *step, event api.BuildEvent) {
	if b.Progress == nil {
		return
	}
	b.reporting.Lock()
	defer b.reporting.Unlock()
	event.Step, event.Steps, event.Line = s.number, b.steps, s.line
	b.Progress(event)
}

// failed is for a step that cannot be done as it is written.
func failed(format string, args ...any) error {
	return api.Errorf(api.CodeBuildFailed, format, args...)
}

// refused is for what is wrong before any step runs.
func refused(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidDockerfile, format, args...)
}

// asRefusal types an error of the Dockerfile's libraries.
func asRefusal(err error) error {
	if err == nil || api.CodeOf(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	return refused("%.500s", err.Error())
}

package env

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
)

// TypeNodeRequired is the Error of an environment that runs code or lives in a sandbox, and has no node.
const TypeNodeRequired = "NodeRequired"

// New returns the environment that the config describes: a local one or, if it has a Container, a
// proxy to a server that New starts. The server ends with Close, or with this process. ctx bounds only the start.
func New(ctx context.Context, config Config, opts ...Option) (Environment, error) {
	config, err := config.withDefaults().anchored(".")
	if err == nil {
		err = config.check()
	}
	var e Environment
	if err == nil {
		e, err = open(ctx, config, gather(opts))
	}
	if err != nil {
		return nil, asError(config.source.locate(err))
	}
	return e, nil
}

// ownPuzzles is said once in a process.
var ownPuzzles sync.Once

func open(ctx context.Context, config Config, o options) (e Environment, err error) {
	p, err := config.plan()
	if err != nil {
		return nil, err
	}
	if p != nil && p.findTasks != nil && o.sandboxes == nil {
		if p.tasks, err = p.findTasks(); err != nil {
			return nil, err
		}
		config.Size = len(p.tasks.Dirs) // for a server, which never sees them
	}
	if config.Container == nil && p != nil {
		e, err = openLocal(ctx, config, p, o)
	} else {
		e, err = openRemote(ctx, config, p, o)
	}
	if err != nil {
		return nil, err
	}
	if spec := e.Spec(); spec.Adapter == adapterReasoningGym && spec.Metadata[generatorKey] == generatorName {
		ownPuzzles.Do(func() {
			o.log.Warn("these sudoku puzzles are Sandlot's own, not those of the Python package reasoning_gym")
		})
	}
	if config.Segmenter == nil || e.Spec().Metadata[segmenterKey] != nil {
		return e, nil
	}
	segmented, err := Segment(e, *config.Segmenter, WithLogger(o.log))
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return segmented, nil
}

func openLocal(ctx context.Context, config Config, p *plan, o options) (Environment, error) {
	with := backing{Sandboxes: o.sandboxes, close: func() error { return nil }}
	if p.sandbox != nil && o.sandboxes == nil {
		s, err := o.openScopeFor(ctx, config, p)
		if err != nil {
			return nil, err
		}
		with = backing{s, s.Close}
	}
	e, err := p.open(ctx, with)
	if err == nil {
		e, err = normalise(e)
	}
	if err != nil {
		return nil, errors.Join(err, with.close())
	}
	return e, nil
}

// backing is where a built-in environment gets its sandboxes.
type backing struct {
	Sandboxes
	close func() error
}

// openScopeFor gets the right to make a built-in environment's sandboxes.
func (o options) openScopeFor(ctx context.Context, config Config, p *plan) (*scope.Scope, error) {
	s, err := o.openScope(ctx, *p.sandbox, config.Name+" never runs a model's code outside a sandbox")
	if err == nil {
		s.UseTasks(p.tasks)
	}
	return s, err
}

// openScope gets the right to make sandboxes like template. why explains the need.
func (o options) openScope(ctx context.Context, template api.CreateRequest, why string) (*scope.Scope, error) {
	node, err := o.node(ctx)
	if err != nil {
		return nil, clientError(TypeNodeRequired, "%s, so it needs a node: %w", why, err)
	}
	s, err := scope.Open(ctx, node, template, o.outageLimit)
	if err != nil {
		return nil, newError(TypeSandboxError, cmp.Or(asError(err).Blame, api.BlamePlatform), "%s, and its node cannot be used: %w", why, err)
	}
	return s, nil
}

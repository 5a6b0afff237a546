//go:build linux

package build

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandlot-rl/sandlot/internal/image"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// planner goes through one stage's instructions.
type planner struct {
	*build
	*root
	graph  *graph
	hasCmd bool // of the stage's own
}

// plan settles each stage's configuration and steps. The images have been acquired.
func (b *build) plan(ctx context.Context, g *graph) error {
	number := len(g.images)
	for _, r := range g.stages {
		p := &planner{build: b, root: r, graph: g}
		if err := p.inherit(); err != nil {
			return r.from.blame(err)
		}
		for _, in := range r.commands {
			s := &step{instruction: in}
			if err := cmp.Or(p.add(ctx, s), p.checkCounts(), context.Cause(ctx)); err != nil {
				return in.blame(asRefusal(err))
			}
			if s.work != nil {
				number++
				s.number, r.steps = number, append(r.steps, s)
			}
		}
	}
	return nil
}

func (p *planner) inherit() error {
	if p.config = p.base.config; len(p.config.OnBuild) > 0 {
		return refused("the image has ONBUILD instructions, which are not supported")
	}
	if err := p.checkCounts(); err != nil {
		return err
	}
	c := &p.config
	c.Env, c.Labels, c.ExposedPorts, c.Volumes = slices.Clone(c.Env), cloned(c.Labels), cloned(c.ExposedPorts), cloned(c.Volumes)
	p.vars = map[string]string{}
	for _, entry := range c.Env {
		if name, value, valid := strings.Cut(entry, "="); valid && name != "" {
			p.vars[name] = value
		}
	}
	if _, set := p.vars["PATH"]; !set {
		p.setEnv("PATH", defaultPath)
	}
	maps.Copy(p.vars, p.base.vars)
	return nil
}

func cloned[T any](original map[string]T) map[string]T {
	clone := make(map[string]T, len(original))
	maps.Copy(clone, original)
	return clone
}

func (p *planner) word(text string) (string, error) { return p.graph.words.word(text, p.vars) }

func (p *planner) heredoc(text string) (string, error) {
	result, err := p.graph.words.expand(text, p.vars, true)
	return result.Result, err
}

// absolute starts a relative path from the working directory.
func (p *planner) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", p.config.WorkingDir, name)
}

// add gives the step its work, or else applies it to the configuration.
func (p *planner) add(ctx context.Context, s *step) (err error) {
	if c, is := s.parsed.(*instructions.ArgCommand); is {
		return p.graph.declare(c, p.vars, p.Args)
	}
	if c, is := s.parsed.(instructions.SupportsSingleWordExpansion); is {
		err = c.Expand(p.word)
	}
	if c, is := s.parsed.(instructions.SupportsSingleWordExpansionRaw); is && err == nil {
		err = c.ExpandRaw(p.heredoc)
	}
	if err != nil {
		return err
	}
	switch c := s.parsed.(type) {
	case *instructions.RunCommand:
		return p.addRun(s, c)
	case *instructions.CopyCommand:
		return p.addCopy(ctx, s, &copying{SourcesAndDest: c.SourcesAndDest, from: p.sources[c.From], chown: c.Chown, exclude: c.ExcludePatterns, parents: c.Parents}, c.Chmod)
	case *instructions.AddCommand:
		return p.addCopy(ctx, s, &copying{
			SourcesAndDest: c.SourcesAndDest, chown: c.Chown, exclude: c.ExcludePatterns, isAdd: true, checksum: c.Checksum, unpack: c.Unpack,
		}, c.Chmod)
	case *instructions.WorkdirCommand:
		p.addWorkdir(s, p.absolute(c.Path))
		return nil
	}
	return p.configure(s.parsed)
}

func (p *planner) addWorkdir(s *step, dir string) {
	user := p.config.User
	p.config.WorkingDir = dir
	s.work = func(ctx context.Context, before *image.Lease) (*image.Lease, bool, error) {
		return p.place(ctx, s, before, func(into *placer) error {
			at, found, err := into.resolve(dir)
			if err != nil || found.isDir() {
				return err
			}
			by, err := into.lookUpOwner(user)
			if err != nil {
				return err
			}
			return into.makeDirs(at, by)
		})
	}
}

//go:build linux

package build

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/sandlot-rl/sandlot/internal/image"
)

const scratch = "scratch"

// root is an image or a stage: something to start from, or to copy from.
type root struct {
	name string // of an image
	line int    // where an image is first named

	stage
	base    *root
	sources map[string]*root // by what its --from flags say
	steps   []*step

	config image.Config
	vars   map[string]string // a stage's ENV and ARG values, of which the later counts
	files  *image.Lease      // set before ready is closed
	ready  chan struct{}
}

func (r *root) await(ctx context.Context) error {
	select {
	case <-r.ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// graph is what a target needs.
type graph struct {
	file    *dockerfile
	words   *expander
	globals map[string]string
	images  []*root
	stages  []*root // in the file's order, so the target is last

	byIndex map[int]*root
}

func (f *dockerfile) graph(target string, args map[string]string) (*graph, error) {
	g := &graph{file: f, words: &expander{escape: f.escape}, globals: map[string]string{}, byIndex: map[int]*root{}}
	for _, side := range []string{"BUILD", "TARGET"} {
		for name, value := range map[string]string{"PLATFORM": "linux/" + runtime.GOARCH, "OS": "linux", "ARCH": runtime.GOARCH, "VARIANT": ""} {
			if given, found := args[side+name]; found {
				value = given
			}
			g.globals[side+name] = value
		}
	}
	for _, in := range f.globals {
		if err := g.declare(in.parsed.(*instructions.ArgCommand), g.globals, args); err != nil {
			return nil, in.blame(asRefusal(err))
		}
	}
	last := len(f.stages) - 1
	if target != "" {
		if last = f.find(target); last < 0 {
			return nil, refused("the Dockerfile has no stage %.100q", target)
		}
	}
	if _, err := g.need(last); err != nil {
		return nil, err
	}
	for _, index := range slices.Sorted(maps.Keys(g.byIndex)) {
		g.stages = append(g.stages, g.byIndex[index])
	}
	slices.SortStableFunc(g.images, func(a, b *root) int { return a.line - b.line })
	return g, nil
}

// declare gives each argument the caller's value, else its default, else the one from before the first FROM.
func (g *graph) declare(c *instructions.ArgCommand, vars, given map[string]string) error {
	for _, arg := range c.Args {
		value, set := given[arg.Key]
		if !set && arg.Value != nil {
			var err error
			if value, err = g.words.word(*arg.Value, vars); err != nil {
				return err
			}
			set = true
		} else if !set {
			value, set = g.globals[arg.Key]
		}
		if set {
			vars[arg.Key] = value
		}
	}
	return nil
}

// need adds a stage, and all that it refers to.
func (g *graph) need(index int) (_ *root, err error) {
	if r := g.byIndex[index]; r != nil {
		return r, nil
	}
	r := &root{stage: g.file.stages[index], sources: map[string]*root{}, ready: make(chan struct{})}
	g.byIndex[index] = r
	name, err := g.baseName(r.header())
	if err != nil {
		return nil, r.from.blame(asRefusal(err))
	}
	if earlier := g.file.find(name); earlier < 0 || earlier >= index {
		r.base = g.image(name, r.from.line)
	} else if r.base, err = g.need(earlier); err != nil {
		return nil, err
	}
	for _, in := range r.commands {
		for _, name := range in.needs() {
			other, notNumber := strconv.Atoi(name)
			if notNumber != nil {
				other = g.file.find(name)
			}
			switch {
			case strings.Contains(name, "$"):
				return nil, in.blame(refused("--from takes no variables: give the image a stage of its own"))
			case other < 0 && notNumber != nil:
				r.sources[name] = g.image(name, in.line)
			case other < 0 || other >= index:
				return nil, in.blame(refused("%.100q is no earlier stage", name))
			default:
				if r.sources[name], err = g.need(other); err != nil {
					return nil, err
				}
			}
		}
	}
	return r, nil
}

func (g *graph) baseName(from *instructions.Stage) (string, error) {
	platform, err := g.words.word(from.Platform, g.globals)
	if err != nil {
		return "", err
	}
	arch, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(platform), "linux/"), "/")
	if !slices.Contains([]string{"", "linux", runtime.GOARCH, map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]}, arch) {
		return "", refused("--platform=%.100s is not supported: this node builds for linux/%s", platform, runtime.GOARCH)
	}
	name, err := g.words.word(from.BaseName, g.globals)
	if err == nil && name == "" {
		err = refused("the image's name is empty: is an ARG unset, or after the first FROM?")
	}
	return name, err
}

func (g *graph) image(name string, line int) *root {
	if i := slices.IndexFunc(g.images, func(r *root) bool { return r.name == name }); i >= 0 {
		return g.images[i]
	}
	r := &root{name: name, line: line, ready: make(chan struct{})}
	g.images = append(g.images, r)
	return r
}

// needs returns what the instruction's --from flags say.
func (in instruction) needs() (names []string) {
	switch c := in.parsed.(type) {
	case *instructions.CopyCommand:
		names = append(names, c.From)
	case *instructions.RunCommand:
		for _, mount := range instructions.GetMounts(c) {
			names = append(names, mount.From)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (g *graph) countSteps() int {
	count := len(g.images)
	for _, r := range g.stages {
		for _, in := range r.commands {
			switch in.parsed.(type) {
			case *instructions.RunCommand, *instructions.CopyCommand, *instructions.AddCommand, *instructions.WorkdirCommand:
				count++
			}
		}
	}
	return count
}

func (g *graph) runs() bool {
	return slices.ContainsFunc(g.stages, func(r *root) bool {
		return slices.ContainsFunc(r.commands, func(in instruction) bool {
			_, is := in.parsed.(*instructions.RunCommand)
			return is
		})
	})
}

// Package protect decides which of an agent's changes a verifier must not see. It reads layers, and runs nothing of them.
package protect

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/task"
)

// Policy is what a task adds to the defaults.
type Policy struct {
	Protected, Unprotected []string
	// Instruction may ask for a module that has the name of a standard one.
	Instruction string
	// Dirs are those beside the working directory in which tests run.
	Dirs []string
}

// Decision is what to do about an agent's changes.
type Decision struct {
	// Undone are the paths to have as the image does.
	Undone map[string]bool
	// Rewritten has new contents for some files.
	Rewritten map[string]string
	// Planted are the first files that the agent has put in the verifier's own places, and links to those.
	Planted []string
}

// Paths lists, in order, the first paths that the verifier does not see as they are.
func (d *Decision) Paths() []string {
	paths := slices.AppendSeq(slices.AppendSeq([]string{}, maps.Keys(d.Undone)), maps.Keys(d.Rewritten))
	slices.Sort(paths)
	return paths[:min(len(paths), api.MaxResultPaths)]
}

// maxRewrittenBytes bounds what a review holds. Past it, files are undone.
const maxRewrittenBytes = 16 << 20

type review struct {
	*Survey
	Decision
	policy                 Policy
	image, files           *view
	protected, unprotected *patternmatcher.PatternMatcher
	taskWays, importDirs   set
	links                  []string
	rewrittenBytes         int
}

func openView(layers []string) (_ *view, done func(), _ error) {
	tree, err := delta.OpenTree(layers)
	if err != nil {
		return nil, nil, err
	}
	return viewOf(tree), tree.Close, nil
}

// Review takes the directories, bottom first, of the image and of the agent's root. It shows each change to see.
func (s *Survey) Review(ctx context.Context, imageLayers, layers []string, policy Policy, see func(delta.Change)) (_ *Decision, err error) {
	r := &review{Survey: s, policy: policy, taskWays: set{}, importDirs: set{}, Decision: Decision{Undone: map[string]bool{}, Rewritten: map[string]string{}}}
	var doneImage, doneFiles func()
	if r.image, doneImage, err = openView(imageLayers); err != nil {
		return nil, err
	}
	defer doneImage()
	if r.files, doneFiles, err = openView(layers); err != nil {
		return nil, err
	}
	defer doneFiles()
	var errs [2]error
	r.protected, errs[0] = r.compile(policy.Protected, r.taskWays)
	r.unprotected, errs[1] = r.compile(policy.Unprotected, set{})
	if err := errors.Join(errs[:]...); err != nil {
		return nil, api.Errorf(api.CodeInvalidTask, "the task's protected paths: %w", err)
	}
	for _, dir := range slices.Concat(policy.Dirs, strings.Split(s.getenv("PYTHONPATH"), ":"), []string{""}) {
		r.importDirs[r.image.resolve(s.expand(dir)[0], nil)] = true
	}
	var lastUndone string
	if err := delta.Changes(ctx, imageLayers, layers, func(c delta.Change) error {
		if see(c); isVerifiers(c.Path) && !c.IsDir && c.Kind != api.ChangeDeleted {
			r.notePlanted(c.Path)
		}
		if lastUndone != "" && task.Within(c.Path, lastUndone) {
			return nil
		}
		if r.judge(c) {
			r.Undone[c.Path], lastUndone = true, c.Path
		} else if c.IsLink {
			r.links = append(r.links, c.Path)
		}
		return cmp.Or(r.image.err, r.files.err)
	}); err != nil {
		return nil, err
	}
	return &r.Decision, r.cutLinks(ctx)
}

func isVerifiers(name string) bool {
	return task.Within(name, task.TestsDir) || task.Within(name, task.VerdictDir)
}

func (r *review) notePlanted(name string) {
	if len(r.Planted) < 10 {
		r.Planted = append(r.Planted, name)
	}
}

// compile starts patterns from the working directory, and resolves the part of each that is no pattern.
func (r *review) compile(patterns []string, ways set) (*patternmatcher.PatternMatcher, error) {
	var resolved []string
	for _, pattern := range patterns {
		if strings.HasPrefix(pattern, "**") {
			resolved = append(resolved, pattern)
			continue
		}
		for _, pattern := range r.expand(pattern) {
			literal, rest := path.Clean(pattern), ""
			if wild := strings.IndexAny(literal, `*?[\`); wild >= 0 {
				cut := strings.LastIndexByte(literal[:wild], '/')
				literal, rest = literal[:cut], literal[cut:]
			}
			links := set{}
			at := follow(r.image, literal, links, ways)
			if resolved = append(resolved, cmp.Or(strings.TrimPrefix(at+rest, "/"), "**")); rest != "" {
				ways[at] = true
			}
			for link := range links {
				resolved = append(resolved, link[1:])
			}
		}
	}
	return patternmatcher.New(resolved)
}

func matches(patterns *patternmatcher.PatternMatcher, name string) bool {
	if len(patterns.Patterns()) == 0 {
		return false
	}
	found, err := patterns.MatchesOrParentMatches(name[1:])
	return found && err == nil
}

// judge reports whether a change is to be undone. It may instead note a rewrite.
func (r *review) judge(c delta.Change) bool {
	wasDir := c.Kind != api.ChangeAdded && r.image.is(c.Path, tar.TypeDir)
	dir, module := moduleOf(c)
	switch {
	case c.Path == task.VerdictDir && c.IsDir:
		return false // every rollout has it
	case isVerifiers(c.Path), c.Path == task.LogsDir && !c.IsDir:
		return true
	case wasDir && c.IsDir:
		return false // what it holds is judged by itself
	case matches(r.protected, c.Path), module != "" && matches(r.protected, path.Join(dir, module+".py")) && r.inImage(dir, module):
		return true
	case !c.IsDir && (r.taskWays[c.Path] || wasDir && r.holdsProtected(c.Path)):
		return true
	case matches(r.unprotected, c.Path):
		return false
	}
	parent := path.Dir(c.Path)
	if r.fixed.holder(c.Path) != "" || r.ways[c.Path] && !c.IsDir || r.binDirs[parent] && r.programs[path.Base(c.Path)] ||
		c.Kind != api.ChangeAdded && r.trees.holder(parent) != "" && r.sites.holder(c.Path) == "" ||
		r.changesPython(c) || r.changesLibrary(c.Path) {
		return true
	}
	return r.rewrite(c)
}

func (r *review) holdsProtected(dir string) bool {
	return len(r.protected.Patterns()) > 0 && slices.ContainsFunc(r.image.list(dir), func(name string) bool {
		return matches(r.protected, path.Join(dir, name)) || r.holdsProtected(path.Join(dir, name))
	})
}

// rewrite reports whether the change must be undone instead.
func (r *review) rewrite(c delta.Change) bool {
	rewriter := r.rewriter(c.Path)
	if rewriter == nil || c.IsDir || c.Kind == api.ChangeDeleted {
		return false
	}
	was, _ := r.image.read(c.Path)
	now, ok := r.files.read(c.Path)
	if !ok {
		return true
	}
	text, ok := rewriter(was, now)
	if ok && text != now {
		if r.rewrittenBytes += len(text) + 4096; r.rewrittenBytes > maxRewrittenBytes {
			return true
		}
		r.Rewritten[c.Path] = text
	}
	return !ok
}

// magicLink is a way through /proc to a process's directories, or to the files that a verifier has open.
var magicLink = pattern.Lazy(`^/proc/[^/]+/(root|cwd|task|map_files)$|^(/proc/[^/]+|/dev)/fd/([0-9]{2,}|[3-9])$`)

// cutLinks undoes the links that would lead to the tests or the verdict, so that no output can be the expected one itself.
func (r *review) cutLinks(ctx context.Context) error {
	final := &view{treeAt: func(name string) *delta.Tree {
		if set(r.Undone).holder(name) != "" {
			return r.image.treeAt(name)
		}
		return r.files.treeAt(name)
	}}
	var cut []string
	for _, link := range r.links {
		var leads bool
		var within string
		final.resolve(link, func(at string, _ bool) {
			// There, ".." does not lead where the names suggest.
			leads = leads || isVerifiers(at) || magicLink().MatchString(at) || within != "" && !strings.HasPrefix(at, within+"/")
			if within == "" && (at == "/proc" || at == "/dev/fd" || strings.HasPrefix(at, "/dev/std")) {
				within = at
			}
		})
		if leads {
			cut = append(cut, link)
		}
		if err := cmp.Or(final.err, ctx.Err()); err != nil {
			return err
		}
	}
	for _, link := range cut {
		r.Undone[link] = true
		r.notePlanted(link)
	}
	return nil
}

//go:build linux

package build

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"
	symbolic "github.com/tonistiigi/dchapes-mode"

	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// copying is a COPY or an ADD that has been planned.
type copying struct {
	instructions.SourcesAndDest
	from    *root // nil is the context
	intoDir bool  // the destination is spelt as a directory
	chown   string
	chmod   func(*tar.Header) // may be nil
	exclude []string
	parents bool

	isAdd    bool
	checksum string
	unpack   *bool
}

func (p *planner) addCopy(ctx context.Context, s *step, c *copying, chmod string) (err error) {
	c.intoDir = c.DestPath == "" || strings.HasSuffix(c.DestPath, "/") || path.Base(c.DestPath) == "."
	c.DestPath = p.absolute(c.DestPath)
	if c.chmod, err = parseMode(chmod); err != nil {
		return err
	}
	if err := checkPatterns(c.exclude); err != nil {
		return err
	}
	if err := c.checkAddresses(); err != nil {
		return err
	}
	if c.from == nil { // so that a misspelt name waits for no RUN
		probe := &copier{copying: c}
		if probe.source, err = p.openSource(ctx, nil); err != nil {
			return err
		}
		defer probe.source.close()
		if _, err := probe.match(); err != nil {
			return err
		}
	}
	s.work = func(ctx context.Context, before *image.Lease) (*image.Lease, bool, error) {
		return p.copy(ctx, s, before, c)
	}
	return nil
}

func parseMode(text string) (func(*tar.Header), error) {
	if text == "" {
		return nil, nil
	}
	if bits, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(h *tar.Header) { h.Mode = int64(bits) }, nil
	}
	change, err := symbolic.ParseWithUmask(text, 0)
	if err != nil || text[0] >= '0' && text[0] <= '9' {
		return nil, refused("--chmod takes a mode such as 755 or u+x, not %.100q", text)
	}
	return func(h *tar.Header) {
		mode := change.Apply(h.FileInfo().Mode())
		h.Mode = int64(mode.Perm())
		for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
			if mode&flag != 0 {
				h.Mode |= bit
			}
		}
	}, nil
}

func (b *build) openSource(ctx context.Context, from *root) (*view, error) {
	if from == nil {
		return openView(ctx, b.Context, b.ignored)
	}
	return openView(ctx, from.files, nil)
}

func (b *build) copy(ctx context.Context, s *step, before *image.Lease, plan *copying) (*image.Lease, bool, error) {
	downloads := map[string]*download{}
	for _, address := range slices.DeleteFunc(slices.Clone(plan.SourcePaths), func(name string) bool { return !isAddress(name) }) {
		var err error
		if downloads[address], err = b.download(ctx, address, plan.checksum); err != nil {
			return nil, false, err
		}
	}
	return b.place(ctx, s, before, func(into *placer) (err error) {
		c := &copier{copying: plan, into: into, downloads: downloads}
		if c.source, err = b.openSource(ctx, plan.from); err != nil {
			return err
		}
		defer c.source.close()
		return c.copyAll()
	})
}

// copier makes one pass over a copying's files.
type copier struct {
	*copying
	source    *view
	into      *placer
	downloads map[string]*download

	owner    owner
	excluded *patternmatcher.PatternMatcher // may be nil
	several  bool                           // sources
	linked   map[any]string                 // where each file with several names went first
}

// match is a source with no wildcard.
type match struct {
	name string // an address, or a clean absolute path
	// kept is where, in a path, the part that --parents keeps begins.
	kept int
}

func (c *copier) match() (matches []match, _ error) {
	for _, source := range c.SourcePaths {
		if isAddress(source) {
			matches = append(matches, match{name: source})
			continue
		}
		names, depth := []string{path.Join("/", source)}, 0
		if pivot, _, found := strings.Cut(source, "/./"); found && path.Join("/", pivot) != "/" {
			depth = strings.Count(path.Join("/", pivot), "/")
		}
		var err error
		if isPattern(source) {
			names, err = c.source.glob(names[0], c.parents)
		} else {
			_, err = c.find(source)
		}
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			parts := strings.Split(name, "/")
			matches = append(matches, match{name, len(strings.Join(parts[:min(depth+1, len(parts))], "/"))})
		}
	}
	return matches, nil
}

// find follows links, and fails if nothing is there.
func (c *copier) find(name string) (*spot, error) {
	switch _, found, err := c.source.resolve(path.Join("/", name)); {
	case err != nil || found != nil:
		return found, err
	case c.from != nil:
		return nil, failed("the stage or image has no %.200q", name)
	case len(c.source.ignored.Patterns()) > 0:
		return nil, refused("the context has no %.200q, or .dockerignore leaves it out", name)
	}
	return nil, refused("the context has no %.200q", name)
}

func (c *copier) copyAll() (err error) {
	if c.owner, err = c.into.lookUpOwner(c.chown); err != nil {
		return err
	}
	if c.excluded, err = patternmatcher.New(c.exclude); err != nil {
		return err
	}
	matches, err := c.match()
	c.several = len(matches)+len(c.SourceContents) > 1
	for i := 0; err == nil && i < len(matches); i++ {
		if c.linked = nil; isAddress(matches[i].name) {
			err = c.copyDownload(c.downloads[matches[i].name])
		} else {
			err = c.copyMatch(matches[i])
		}
	}
	for i := 0; err == nil && i < len(c.SourceContents); i++ {
		var at string
		if at, err = c.destinationOf(path.Base(c.SourceContents[i].Path)); err == nil {
			err = c.into.putText(at, c.adjusted(tar.Header{Mode: 0o644}), c.SourceContents[i].Data)
		}
	}
	return err
}

// destinationOf returns where a single file goes.
func (c *copier) destinationOf(name string) (string, error) {
	at, found, err := c.into.resolve(c.DestPath)
	switch {
	case err != nil:
		return "", err
	case !c.intoDir && !found.isDir() && c.several:
		return "", failed("with several sources, the destination must be a directory, or end with /")
	case !c.intoDir && !found.isDir():
		return at, nil
	case name == "" || name == "." || name == ".." || name == "/":
		return "", failed("the source has no name of its own: give the destination one")
	}
	return path.Join(at, name), nil
}

func (c *copier) destinationDir() (string, error) {
	at, _, err := c.into.resolve(c.DestPath)
	if err != nil {
		return "", err
	}
	return at, c.into.makeDirs(at, c.owner)
}

func (c *copier) copyMatch(m match) error {
	found, err := c.find(m.name)
	if err != nil {
		return err
	}
	if !found.isDir() {
		if excluded, err := c.isExcluded(path.Base(m.name)); excluded || err != nil {
			return err
		}
	}
	var at string
	switch {
	case c.parents:
		at, err = c.copyParents(m)
	case found.isDir():
		at, err = c.destinationDir()
	default:
		if c.isAdd && (c.unpack == nil || *c.unpack) && found.Typeflag == tar.TypeReg {
			if unpacked, err := c.unpackFile(found.entry.Open); unpacked || err != nil {
				return err
			}
		}
		at, err = c.destinationOf(path.Base(m.name))
	}
	if err != nil {
		return err
	} else if found.isDir() {
		return c.copyContents(found.entry, found.path, at, "")
	}
	return c.copyEntry(found.entry, at)
}

// copyParents copies the directories of a match's path, and returns where the match goes.
func (c *copier) copyParents(m match) (string, error) {
	at, err := c.destinationDir()
	walked := m.name[:m.kept]
	for name := range strings.FieldsFuncSeq(m.name[m.kept:], func(r rune) bool { return r == '/' }) {
		var found *spot
		if walked, at = walked+"/"+name, path.Join(at, name); err == nil {
			found, err = c.find(walked)
		}
		if found.isDir() {
			at, err = c.into.put(at, c.adjusted(found.Header), nil, c.owner)
		}
	}
	return at, err
}

func (c *copier) isExcluded(relative string) (bool, error) {
	if len(c.exclude) == 0 {
		return false, nil
	}
	return c.excluded.MatchesOrParentMatches(relative)
}

// copyContents copies what the directory at from holds. Relative is its path from the source, for --exclude.
func (c *copier) copyContents(dir *delta.Entry, from, to, relative string) error {
	names, err := dir.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		source, target, inner := path.Join(from, name), path.Join(to, name), path.Join(relative, name)
		entry, err := c.source.child(dir, source)
		var excluded bool
		if entry != nil && err == nil {
			excluded, err = c.isExcluded(inner)
		}
		switch isDir := entry != nil && entry.Typeflag == tar.TypeDir; {
		case err != nil || entry == nil:
		case excluded && isDir && c.excluded.Exclusions():
			if target, _, err = c.into.resolve(target); err == nil {
				err = c.copyContents(entry, source, target, inner)
			}
		case excluded:
		case isDir:
			if target, err = c.into.put(target, c.adjusted(entry.Header), nil, c.owner); err == nil {
				err = c.copyContents(entry, source, target, inner)
			}
		default:
			err = c.copyEntry(entry, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyEntry copies what is no directory.
func (c *copier) copyEntry(entry *delta.Entry, at string) error {
	header, inode := c.adjusted(entry.Header), entry.Inode()
	var body io.Reader
	if first := c.linked[inode]; first != "" {
		header = tar.Header{Typeflag: tar.TypeLink, Linkname: first[1:]}
	} else if header.Size > 0 {
		file, err := entry.Open()
		if err != nil {
			return err
		}
		defer file.Close()
		body = file
	}
	if inode != nil && header.Typeflag != tar.TypeLink {
		if c.linked == nil {
			c.linked = map[any]string{}
		}
		c.linked[inode] = at
	}
	_, err := c.into.put(at, header, body, c.owner)
	return err
}

// adjusted applies --chown and --chmod. A context's files are root's, whoever packed them.
func (c *copier) adjusted(header tar.Header) tar.Header {
	if c.chown != "" || c.from == nil {
		header.Uid, header.Gid = c.owner.uid, c.owner.gid
	}
	if c.chmod != nil && header.Typeflag != tar.TypeSymlink {
		c.chmod(&header)
	}
	return header
}

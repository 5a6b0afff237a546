//go:build linux

package build

import (
	"archive/tar"
	"context"
	"io"
	"path"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

const (
	maxLinkHops     = 40
	maxNameBytes    = 255
	maxRememberedMB = 256
)

// view finds paths in a stack of layers. It follows links itself, so none leads out of the stack.
type view struct {
	ctx     context.Context
	tree    *delta.Tree
	ignored *patternmatcher.PatternMatcher
	spots   map[string]*spot
	bytes   int // that spots take
}

// spot is what is at a clean absolute path with no link on the way.
type spot struct {
	tar.Header
	path    string
	entry   *delta.Entry // nil if nothing of the layers shows here
	written bool         // to a placer's tar
}

func (s *spot) isDir() bool { return s != nil && s.Typeflag == tar.TypeDir }

// openView hides what the patterns of a .dockerignore match.
func openView(ctx context.Context, files *image.Lease, ignored []string) (*view, error) {
	matcher, err := patternmatcher.New(ignored)
	if err != nil {
		return nil, err
	}
	tree, err := delta.OpenTree(files.Dirs())
	if err != nil {
		return nil, err
	}
	top := &spot{Header: tree.Root.Header, path: "/", entry: tree.Root, written: true}
	return &view{ctx: ctx, tree: tree, ignored: matcher, spots: map[string]*spot{"/": top}}, nil
}

func (v *view) close() { v.tree.Close() }

// child returns what dir shows as that path, or nil. An ignored directory shows only for the sake of something in it.
func (v *view) child(dir *delta.Entry, at string) (*delta.Entry, error) {
	if err := context.Cause(v.ctx); err != nil {
		return nil, err
	}
	entry, err := v.tree.Child(dir, path.Base(at))
	if entry == nil || err != nil || len(v.ignored.Patterns()) == 0 {
		return entry, err
	}
	if hidden, err := v.ignored.MatchesOrParentMatches(at[1:]); !hidden || err != nil {
		return entry, err
	}
	if entry.Typeflag != tar.TypeDir || !v.ignored.Exclusions() {
		return nil, nil
	}
	names, err := entry.Names()
	for i := 0; err == nil && i < len(names); i++ {
		var inner *delta.Entry
		if inner, err = v.child(entry, path.Join(at, names[i])); inner != nil {
			return entry, err
		}
	}
	return nil, err
}

// at follows no link, and returns nil if nothing is there.
func (v *view) at(at string) (*spot, error) {
	if known := v.spots[at]; known != nil {
		return known, nil
	}
	if len(at) > api.MaxPathBytes || len(path.Base(at)) > maxNameBytes {
		return nil, failed("the path %.200q is longer than %d bytes, or %d in one name", at, api.MaxPathBytes, maxNameBytes)
	}
	parent, err := v.at(path.Dir(at))
	if !parent.isDir() || parent.entry == nil {
		return nil, err
	}
	entry, err := v.child(parent.entry, at)
	if entry == nil || err != nil {
		return nil, err
	}
	found := &spot{Header: entry.Header, path: at, entry: entry}
	if found.Typeflag == tar.TypeReg {
		return found, nil
	}
	return found, v.remember(found)
}

func (v *view) remember(s *spot) error {
	const overhead = 512
	v.bytes += overhead + len(s.path) + len(s.Linkname)
	for name, value := range s.PAXRecords {
		v.bytes += len(name) + len(value)
	}
	if v.spots[s.path] = s; v.bytes > maxRememberedMB<<20 {
		return api.Errorf(api.CodeTooLarge, "its directories and links take more than %d MiB to describe", maxRememberedMB)
	}
	return nil
}

// resolve follows links as a process rooted in the stack would. It returns where the name leads, and what is there, if anything.
func (v *view) resolve(name string) (at string, found *spot, err error) {
	at = "/"
	for rest, hops := name, 0; rest != ""; {
		var next string
		next, rest, _ = strings.Cut(rest, "/")
		next = path.Join(at, next)
		switch found, err = v.at(next); {
		case err != nil:
			return "", nil, err
		case found == nil || found.Typeflag != tar.TypeSymlink:
			at = next
		case hops == maxLinkHops:
			return "", nil, failed("%.200q runs into a loop of symbolic links", name)
		default:
			if hops, rest = hops+1, found.Linkname+"/"+rest; path.IsAbs(rest) {
				at = "/"
			}
		}
	}
	found, err = v.at(at)
	return at, found, err
}

// readFile returns nil if there is no such regular file.
func (v *view) readFile(name string, mostBytes int64) ([]byte, error) {
	_, found, err := v.resolve(name)
	if found == nil || found.Typeflag != tar.TypeReg || found.entry == nil {
		return nil, err
	}
	if found.Size > mostBytes {
		return nil, api.Errorf(api.CodeTooLarge, "%.200q has %d bytes; the limit is %d", name, found.Size, mostBytes)
	}
	file, err := found.entry.Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// maxMatches also bounds the directories on the way, which links can multiply.
const maxMatches = 1 << 18

// glob returns the paths, as they are spelt, that match a clean absolute pattern. If deep, ** is any number of directories.
func (v *view) glob(pattern string, deep bool) ([]string, error) {
	matches := []string{"/"}
	for part := range strings.SplitSeq(pattern[1:], "/") {
		var next []string
		descends := deep && part == "**"
		for i := 0; i < len(matches); i++ {
			at, dir, err := v.resolve(matches[i])
			names := []string{part}
			if err == nil && dir.isDir() && isPattern(part) {
				names, err = dir.entry.Names()
			}
			switch {
			case err != nil:
				return nil, err
			case !dir.isDir():
				continue
			case descends:
				next = append(next, matches[i])
			}
			for _, name := range names {
				if matched, err := path.Match(part, name); err != nil && isPattern(part) {
					return nil, refused("%.200q is a malformed pattern", pattern[1:])
				} else if !matched && isPattern(part) {
					continue
				}
				switch found, err := v.at(path.Join(at, name)); {
				case err != nil:
					return nil, err
				case descends && found.isDir():
					matches = append(matches, path.Join(matches[i], name))
				case !descends && found != nil:
					next = append(next, path.Join(matches[i], name))
				}
			}
			if len(next)+len(matches) > maxMatches {
				return nil, api.Errorf(api.CodeTooLarge, "%.200q matches more than %d paths", pattern[1:], maxMatches)
			}
		}
		matches = next
	}
	return matches, nil
}

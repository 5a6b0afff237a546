package protect

import (
	"archive/tar"
	"cmp"
	"io"
	"path"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// view reads a root by path, and remembers the first error.
type view struct {
	treeAt func(name string) *delta.Tree
	err    error
}

func viewOf(tree *delta.Tree) *view { return &view{treeAt: func(string) *delta.Tree { return tree }} }

// at follows no link.
func (v *view) at(name string) *delta.Entry {
	entry, err := v.treeAt(name).At(name)
	v.err = cmp.Or(v.err, err)
	return entry
}

func (v *view) has(name string) bool { return v.at(name) != nil }

func (v *view) is(name string, kind byte) bool {
	entry := v.at(name)
	return entry != nil && entry.Typeflag == kind
}

// maxLinks is the kernel's bound on one lookup.
const maxLinks = 40

// resolve follows links, and goes on by name past what is missing. It calls step, unless that is nil, with each path on the way.
func (v *view) resolve(name string, step func(at string, isLink bool)) string {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0 && links <= maxLinks && len(at) < maxResolvedBytes; {
		next := path.Join(at, rest[0])
		if rest = rest[1:]; next == at {
			continue
		}
		var entry *delta.Entry
		if len(next) < maxResolvedBytes && len(path.Base(next)) <= maxNameBytes {
			entry = v.at(next)
		}
		isLink := entry != nil && entry.Typeflag == tar.TypeSymlink
		if step != nil {
			step(next, isLink)
		}
		if !isLink {
			at = next
			continue
		}
		if rest, links = append(strings.Split(entry.Linkname, "/"), rest...), links+1; path.IsAbs(entry.Linkname) {
			at = "/"
		}
	}
	return at
}

const maxResolvedBytes, maxNameBytes = 4095, 255

func (v *view) list(dir string) []string {
	entry := v.at(dir)
	if entry == nil || entry.Typeflag != tar.TypeDir {
		return nil
	}
	names, err := entry.Names()
	v.err = cmp.Or(v.err, err)
	return names
}

// glob returns the directories that match an absolute pattern, resolved.
func (v *view) glob(pattern string) []string {
	found := []string{"/"}
	for part := range strings.SplitSeq(pattern[1:], "/") {
		var next []string
		for _, dir := range found {
			names := []string{part}
			if strings.Contains(part, "*") {
				names = v.list(dir)
			}
			for _, name := range names {
				if matches, _ := path.Match(part, name); matches {
					if at := v.resolve(path.Join(dir, name), nil); v.is(at, tar.TypeDir) {
						next = append(next, at)
					}
				}
			}
		}
		found = next
	}
	return found
}

const maxReadBytes = 1 << 20

// read returns false for what is not a small regular file.
func (v *view) read(name string) (string, bool) {
	entry := v.at(name)
	if entry == nil || entry.Typeflag != tar.TypeReg || entry.Size > maxReadBytes {
		return "", false
	}
	file, err := entry.Open()
	var data []byte
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(file)
	}
	v.err = cmp.Or(v.err, err)
	return string(data), err == nil
}

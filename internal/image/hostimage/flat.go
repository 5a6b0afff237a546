//go:build linux

package hostimage

import (
	"io"
	"path"
	"slices"
	"strings"
)

// WriteFlat writes the layer as a plain root filesystem, for a runtime that has no overlay and mounts the rest.
func (p *Plan) WriteFlat(w io.Writer) error {
	flat := *p
	flat.entries = nil
	places := map[string]int{} // Docker refuses a name that comes twice
	for _, e := range p.entries {
		name := path.Clean(e.Name)
		if at, seen := places[name]; seen {
			flat.entries[at] = e
		} else if !strings.HasPrefix(path.Base(name), ".wh.") {
			places[name], flat.entries = len(flat.entries), append(flat.entries, e)
		}
	}
	return flat.pack(w)
}

// Mounts returns the host's directories that such a root shows, and the places within them that it hides.
func (p *Plan) Mounts() (shown, hidden []string) {
	for _, name := range p.moved {
		shown = append(shown, "/usr/"+name)
	}
	for _, e := range p.entries {
		dir, name := path.Split("/" + e.Name)
		name, isMask := strings.CutPrefix(name, ".wh.")
		if !isMask || !slices.ContainsFunc(shown, func(top string) bool { return strings.HasPrefix(dir, top+"/") }) {
			continue
		}
		if name == ".wh..opq" {
			name = ""
		}
		hidden = append(hidden, path.Join(dir, name))
	}
	slices.Sort(hidden)
	return shown, slices.Compact(hidden)
}

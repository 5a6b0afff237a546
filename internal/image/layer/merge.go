//go:build linux

package layer

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// PlanMerge is PlanPatch for a layer that was made with no knowledge of the lower ones. Its
// directories are then implied wherever they would undo something that they could not know of:
//
//   - one that meets a symbolic link, such as bin where /usr is merged;
//   - an ordinary one that meets a directory, such as tmp.
//
// This goes by what the layer holds and not by its tar, so it is the same after a push and a pull.
func PlanMerge(ctx context.Context, lower []string, dir string, facts Facts) (*Patch, error) {
	below := newView(lower)
	m := &merger{ctx: ctx, dir: dir, lower: &planner{below: below, stacked: below}}
	if err := m.walk(&object{layerDir: dir}, ""); err != nil {
		return nil, err
	}
	p := &planner{dir: dir, below: below, stacked: newView(append(slices.Clip(lower), dir)), implied: map[string]bool{}, planned: map[string]*object{}}
	for _, own := range m.implied {
		p.implied[own.path] = true
	}
	for _, own := range m.implied {
		if err := p.giveWay(own); err != nil {
			return nil, entryError(own.path, err)
		}
	}
	for _, link := range facts.LowerLinks {
		if err := p.link(string(link.Path), string(link.Target)); err != nil {
			return nil, entryError(string(link.Path), err)
		}
	}
	if len(p.patch.steps) == 0 {
		return nil, nil
	}
	return &p.patch, nil
}

// giveWay is inherit for a directory that may not be quite plain itself.
func (p *planner) giveWay(own *object) error {
	if err := p.inherit(own.path); err != nil || own.attrs.isPlainDirectory() || p.planned[own.path] != nil {
		return err
	}
	found, err := p.intended(own.path)
	if err != nil || !found.is(unix.S_IFDIR) || found.layerDir == p.dir {
		return err
	}
	return p.put(own.path, found, false)
}

// merger visits only the directories that the layer and the lower ones both have.
type merger struct {
	ctx     context.Context
	dir     string
	lower   *planner  // sees the lower layers alone
	implied []*object // parents first
}

// walk takes a directory of the layer, and the lower one that gets its entries.
func (m *merger) walk(dir *object, destination string) error {
	names, err := dir.subdirectories()
	for i := 0; err == nil && i < len(names); i++ {
		if err = context.Cause(m.ctx); err == nil {
			err = m.visit(path.Join(dir.path, names[i]), path.Join(destination, names[i]))
		}
	}
	return err
}

func (m *merger) visit(at, destination string) error {
	met, err := m.lower.intended(destination)
	if err != nil || !met.is(unix.S_IFDIR) && !met.is(unix.S_IFLNK) {
		return err
	}
	own, err := readObject(m.dir, at)
	if err != nil || own == nil || own.opaque {
		return err
	}
	if met.is(unix.S_IFLNK) {
		var leads bool
		if destination, leads, err = m.lower.resolve(destination); err != nil || !leads {
			return err
		}
	}
	if met.is(unix.S_IFLNK) || own.attrs.isOrdinaryDirectory() {
		m.implied = append(m.implied, own)
	}
	return m.walk(own, destination)
}

// isOrdinaryDirectory is true of what root's mkdir makes, under either of the usual umasks.
func (a attributes) isOrdinaryDirectory() bool {
	a.mode &^= unix.S_IWGRP
	return a.isPlainDirectory()
}

func (o *object) subdirectories() (names []string, _ error) {
	dir, err := o.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(0)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

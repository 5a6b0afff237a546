package access

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

var projectName = pattern.Lazy(`^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$`)

// SetProject makes a project, or replaces its settings. What it has already stays.
func (d *Directory) SetProject(p api.Project) (*api.Project, error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	projects := d.contents().Projects
	_, exists := projects[p.Name]
	switch q := p.Quota; {
	case !IsProjectName(p.Name):
		return nil, invalid("a project's name is up to 32 lower-case letters, digits and inner hyphens, not %.64q", p.Name)
	case min(q.Sandboxes, q.Snapshots) < 0 || min(q.MemoryMB, q.DiskMB) < 0 || q.CPUs < 0:
		return nil, invalid("a quota cannot be negative")
	case !exists && len(projects) >= maxProjects:
		return nil, api.Errorf(api.CodeTooLarge, "there may be %d projects", maxProjects)
	case d.store == nil:
		return nil, errNoServer
	}
	var err error
	p.ID, err = d.store.PutProject(p)
	return &p, err
}

// Projects returns them in order of name.
func (d *Directory) Projects() (*api.ProjectList, error) {
	if d.store == nil {
		return nil, errNoServer
	}
	all := slices.AppendSeq([]api.Project{}, maps.Values(d.contents().Projects))
	slices.SortFunc(all, func(a, b api.Project) int { return strings.Compare(a.Name, b.Name) })
	return &api.ProjectList{Projects: all}, nil
}

// DeleteProject revokes its keys too. An unknown name is no error.
func (d *Directory) DeleteProject(name string) error {
	if d.store == nil {
		return errNoServer
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	return d.store.DeleteProject(name)
}

// ProjectID returns the ID of the project that has the name now, or else the name.
func (d *Directory) ProjectID(name string) string {
	return cmp.Or(d.contents().Projects[name].ID, name)
}

// IsProjectName reports whether a project could have the name.
func IsProjectName(name string) bool { return projectName().MatchString(name) }

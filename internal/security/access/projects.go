package access

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

var projectName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$`)

// SetProject makes a project, or replaces its settings. What it has already stays.
func (d *Directory) SetProject(p api.Project) (*api.Project, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, exists := d.stored.Projects[p.Name]
	switch q := p.Quota; {
	case !projectName.MatchString(p.Name):
		return nil, invalid("a project's name is up to 32 lower-case letters, digits and inner hyphens, not %.64q", p.Name)
	case min(q.Sandboxes, q.Snapshots) < 0 || min(q.MemoryMB, q.DiskMB) < 0 || q.CPUs < 0:
		return nil, invalid("a quota cannot be negative")
	case !exists && len(d.stored.Projects) >= maxProjects:
		return nil, api.Errorf(api.CodeTooLarge, "there may be %d projects", maxProjects)
	}
	p.ID = d.projectID(p.Name)
	return &p, d.change(func(s *stored) { s.Projects[p.Name] = p })
}

// Projects returns them in order of name.
func (d *Directory) Projects() (*api.ProjectList, error) {
	if d.dir == "" {
		return nil, errNoServer
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	all := slices.AppendSeq([]api.Project{}, maps.Values(d.stored.Projects))
	for i := range all {
		all[i].ID = d.projectID(all[i].Name) // an older file has none
	}
	slices.SortFunc(all, func(a, b api.Project) int { return strings.Compare(a.Name, b.Name) })
	return &api.ProjectList{Projects: all}, nil
}

// DeleteProject revokes its keys too. An unknown name is no error.
func (d *Directory) DeleteProject(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, exists := d.stored.Projects[name]
	id := d.projectID(name)
	if err := d.revoke(name, func(key storedKey) bool { return key.Project == name }); err != nil || !exists {
		return err
	}
	return os.RemoveAll(string(d.claimsOf(id)))
}

// ProjectID returns the ID of the project that has the name now, or else the name.
func (d *Directory) ProjectID(name string) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if _, exists := d.stored.Projects[name]; !exists {
		return name
	}
	return d.projectID(name)
}

// projectID is never used twice, so a project finds nothing that a former one of its name has left. The caller holds d.mu.
func (d *Directory) projectID(name string) string {
	if count := d.stored.Deleted[name]; count > 0 {
		return fmt.Sprintf("%s.%d", name, count+1)
	}
	return name
}

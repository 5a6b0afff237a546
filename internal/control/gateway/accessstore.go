package gateway

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

// The kinds of entry, each with its format's version. The ID of the first two is JSON.
const (
	projectKind catalog.Kind = "project-1" // by name
	keyKind     catalog.Kind = "key-1"     // by ID
	claimKind   catalog.Kind = "claim-1"   // by the project's ID, a slash and the claim
)

// storedProject stays in the entry of a project that has gone, so that the next of its name gets another ID.
type storedProject struct {
	api.Project
	Generation int `json:"generation"`
}

// accessStore is an access.Store on the nodes.
type accessStore struct{ accessCopy }

// AccessStore returns the projects and keys of a cluster without Kubernetes. Call it once, after SetNodes.
func (g *Gateway) AccessStore() access.Store {
	return &accessStore{accessCopy{g: g, table: catalog.New()}}
}

func (s *accessStore) Follow(update func(access.Contents)) {
	s.changed = func(news []catalog.Entry) {
		if slices.ContainsFunc(news, func(e catalog.Entry) bool { return e.Kind != claimKind }) {
			update(s.contents())
		}
	}
	update(s.contents())
	s.start()
}

// IsRead reports whether any node has answered yet.
func (s *accessStore) IsRead() bool { return s.isRead.Load() }

func (s *accessStore) standing() []catalog.Entry {
	all, _ := s.table.Since(catalog.State{})
	return slices.DeleteFunc(all, func(e catalog.Entry) bool { return !e.Stands() })
}

func (s *accessStore) contents() access.Contents {
	now := access.Contents{Projects: map[string]api.Project{}, Keys: map[string]access.StoredKey{}}
	for _, e := range s.standing() {
		switch e.Kind {
		case projectKind:
			now.Projects[e.Name] = decoded[storedProject](e).Project
		case keyKind:
			now.Keys[e.Name] = decoded[access.StoredKey](e)
		}
	}
	return now
}

// decoded returns the zero value where there is no entry.
func decoded[T any](e catalog.Entry) (value T) {
	_ = json.Unmarshal([]byte(e.ID), &value) // only put has written it
	return value
}

func (s *accessStore) put(kind catalog.Kind, name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.write(catalog.Entry{Key: catalog.Key{Kind: kind, Name: name}, ID: string(text)})
}

// write refuses to act on a table that is empty only because it has not been read.
func (s *accessStore) write(entries ...catalog.Entry) error {
	if !s.IsRead() {
		return errNoNodes
	} else if len(entries) == 0 {
		return nil
	}
	return s.change(entries...)
}

// remove writes again what has gone already, since the caller may be repeating a removal that reached too few nodes.
func (s *accessStore) remove(entries ...catalog.Entry) error {
	entries = slices.DeleteFunc(entries, func(e catalog.Entry) bool { return e.Stamp == 0 })
	for i := range entries {
		if entries[i].Gone = true; entries[i].Kind != projectKind {
			entries[i].ID = ""
		}
	}
	return s.write(entries...)
}

// PutProject gives one ID on replicas that make a project at once, and none that a project of a single node has.
func (s *accessStore) PutProject(p api.Project) (id string, _ error) {
	last := s.table.Get(projectKind, p.Name)
	generation := decoded[storedProject](last).Generation
	if !last.Stands() {
		generation++
	}
	p.ID = fmt.Sprintf("%s.c%d", p.Name, generation)
	return p.ID, s.put(projectKind, p.Name, storedProject{p, generation})
}

func (s *accessStore) DeleteProject(name string) error {
	project := s.table.Get(projectKind, name)
	id := decoded[storedProject](project).ID
	return s.remove(append(slices.DeleteFunc(s.standing(), func(e catalog.Entry) bool {
		isOwn := e.Kind == keyKind && decoded[access.StoredKey](e).ProjectID == id || e.Kind == claimKind && strings.HasPrefix(e.Name, id+"/")
		return id == "" || !isOwn
	}), project)...)
}

func (s *accessStore) PutKey(key access.StoredKey) error { return s.put(keyKind, key.ID, key) }

func (s *accessStore) DeleteKey(id string) error { return s.remove(s.table.Get(keyKind, id)) }

func (s *accessStore) HasClaim(projectID, claim string) (bool, error) {
	return s.table.Get(claimKind, projectID+"/"+claim).Stands(), nil
}

func (s *accessStore) AddClaim(projectID, claim string) error {
	key := catalog.Key{Kind: claimKind, Name: projectID + "/" + claim}
	if s.table.Get(key.Kind, key.Name).Stands() {
		return nil
	}
	return s.write(catalog.Entry{Key: key})
}

func (s *accessStore) DropClaim(projectID, claim string) error {
	return s.remove(s.table.Get(claimKind, projectID+"/"+claim))
}

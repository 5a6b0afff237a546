package access

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

const formatVersion = 1

// files is a Store in a folder: one file of projects and keys, and an empty file for each claim.
// Its Directory changes projects and keys one at a time.
type files struct {
	dir    string
	stored accessFile
	update func(Contents)
}

type accessFile struct {
	Version int `json:"version"`
	Contents
	// Deleted counts the former projects of each name.
	Deleted map[string]int `json:"deleted,omitempty"`
}

func openFiles(dir string) (*files, error) {
	f := &files{dir: dir, stored: accessFile{formatVersion, Contents{map[string]api.Project{}, map[string]StoredKey{}}, map[string]int{}}}
	data, err := os.ReadFile(f.path())
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err == nil {
		err = json.Unmarshal(data, &f.stored)
	}
	if err == nil && f.stored.Version != formatVersion {
		err = fmt.Errorf("it has format %d, from another Sandlot", f.stored.Version)
	}
	// An older file has no IDs of projects.
	for name, project := range f.stored.Projects {
		project.ID = f.projectID(name)
		f.stored.Projects[name] = project
	}
	for id, key := range f.stored.Keys {
		key.ProjectID = f.projectID(key.Project)
		f.stored.Keys[id] = key
	}
	return f, err
}

func (f *files) path() string { return filepath.Join(f.dir, "access.json") }

// projectID is never used twice, so a project finds nothing that a former one of its name has left.
func (f *files) projectID(name string) string {
	if count := f.stored.Deleted[name]; count > 0 {
		return fmt.Sprintf("%s.%d", name, count+1)
	}
	return name
}

func (f *files) Follow(update func(Contents)) {
	f.update = update
	update(f.stored.Contents)
}

// change returns once the edit would survive a power cut.
func (f *files) change(edit func(*accessFile)) error {
	next := accessFile{formatVersion, Contents{maps.Clone(f.stored.Projects), maps.Clone(f.stored.Keys)}, maps.Clone(f.stored.Deleted)}
	edit(&next)
	data, err := json.Marshal(next)
	if err == nil {
		err = writeSynced(f.path()+".new", os.O_TRUNC, data)
	}
	if err == nil {
		err = os.Rename(f.path()+".new", f.path())
	}
	if err != nil {
		return fmt.Errorf("store the projects and keys: %w", err)
	}
	f.stored = next
	f.update(next.Contents)
	return durable.Sync(f.dir)
}

func writeSynced(path string, flag int, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

func (f *files) PutProject(p api.Project) (string, error) {
	p.ID = f.projectID(p.Name)
	return p.ID, f.change(func(s *accessFile) { s.Projects[p.Name] = p })
}

func (f *files) DeleteProject(name string) error {
	project, exists := f.stored.Projects[name]
	if !exists {
		return nil
	}
	if err := f.change(func(s *accessFile) {
		delete(s.Projects, name)
		s.Deleted[name]++
		maps.DeleteFunc(s.Keys, func(_ string, key StoredKey) bool { return key.Project == name })
	}); err != nil {
		return err
	}
	return os.RemoveAll(f.claimsDir(project.ID))
}

func (f *files) PutKey(key StoredKey) error {
	return f.change(func(s *accessFile) { s.Keys[key.ID] = key })
}

func (f *files) DeleteKey(id string) error {
	return f.change(func(s *accessFile) { delete(s.Keys, id) })
}

func (f *files) claimsDir(projectID string) string { return filepath.Join(f.dir, "images", projectID) }

func (f *files) HasClaim(projectID, claim string) (bool, error) {
	_, err := os.Lstat(filepath.Join(f.claimsDir(projectID), claim))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (f *files) AddClaim(projectID, claim string) error {
	dir := f.claimsDir(projectID)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(writeSynced(filepath.Join(dir, claim), 0, nil), durable.Sync(dir), durable.Sync(dir+"/.."), durable.Sync(f.dir))
}

func (f *files) DropClaim(projectID, claim string) error {
	dir := f.claimsDir(projectID)
	if err := os.Remove(filepath.Join(dir, claim)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.Sync(dir)
}

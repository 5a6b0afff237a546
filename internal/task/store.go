package task

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	idPrefix    = "task-"
	draftPrefix = "draft-"
	recordFile  = "task.json"
)

var idPattern = pattern.Lazy(`^` + idPrefix + `[0-9a-f]{24}$`)

// Store has a directory for each task, which is whole or absent after a power cut. Its time is the task's last use.
type Store struct {
	dir    string
	recent *lru.Cache[string, *Record]
	mu     sync.Mutex // orders the changes to directories, and what recent learns of them
}

// Open clears what a crash has left half made.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	recent, _ := lru.New[string, *Record](1024) // the size is valid
	return &Store{dir: dir, recent: recent}, err
}

// Files are a task's parts.
type Files struct{ dir string }

// Open returns a part's tar.
func (f Files) Open(part Part) (*os.File, error) {
	file, err := os.Open(partPath(f.dir, part))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNotFound(filepath.Base(f.dir))
	}
	return file, err
}

// Files returns those of a stored task.
func (s *Store) Files(r *Record) Files { return Files{filepath.Join(s.dir, r.ID)} }

// Draft is an upload that is not yet stored. The caller must Close it.
type Draft struct {
	Files
	Record *Record
}

// Close drops the draft, unless it has been committed.
func (d *Draft) Close() { _ = os.RemoveAll(d.dir) } // the next Open tries again

// Read takes a task's directory as a tar.
func (s *Store) Read(r io.Reader, project string, opts api.TaskOptions) (_ *Draft, err error) {
	d := new(Draft)
	if d.dir, err = os.MkdirTemp(s.dir, draftPrefix); err != nil {
		return nil, typeDiskError(err)
	}
	defer func() {
		if err != nil {
			d.Close()
			err = typeDiskError(err)
		}
	}()
	spooled, err := os.Create(filepath.Join(d.dir, "upload"))
	if err != nil {
		return nil, err
	}
	defer spooled.Close()
	buffered := bufio.NewWriterSize(spooled, 64<<10)
	root, err := spool(r, buffered)
	if err := cmp.Or(err, buffered.Flush(), os.Remove(spooled.Name())); err != nil {
		return nil, err
	}
	u, err := split(spooled, root, d.dir)
	if err != nil {
		return nil, err
	}
	d.Record, err = u.record(project, opts)
	return d, err
}

// Commit stores a draft. A task that is there already keeps its files, which are the same.
func (s *Store) Commit(d *Draft) error {
	if _, err := s.Get(d.Record.ID, d.Record.Project); err == nil {
		return s.Update(d.Record)
	}
	var syncs errgroup.Group
	syncs.Go(func() error { return writeRecord(filepath.Join(d.dir, recordFile), d.Record) })
	for _, part := range allParts {
		syncs.Go(func() error { return durable.Sync(partPath(d.dir, part)) })
	}
	if err := cmp.Or(syncs.Wait(), durable.Sync(d.dir)); err != nil {
		return typeDiskError(err)
	}
	s.mu.Lock()
	err := os.Rename(d.dir, s.Files(d.Record).dir)
	s.mu.Unlock()
	if err != nil && !errors.Is(err, fs.ErrExist) { // another upload was quicker
		return typeDiskError(err)
	}
	return durable.Sync(s.dir)
}

// Update replaces a stored task's record.
func (s *Store) Update(r *Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := filepath.Join(s.Files(r).dir, recordFile)
	if old, found := s.recent.Get(r.ID); found && equalSetups(old.Setup, r.Setup) {
		s.Touch(r)
		return nil
	}
	err := writeRecord(path+".new", r)
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if s.recent.Remove(r.ID); errors.Is(err, fs.ErrNotExist) {
		return errNotFound(r.ID)
	}
	return typeDiskError(err)
}

func equalSetups(a, b Setup) bool { return fmt.Sprint(a) == fmt.Sprint(b) }

// Touch notes a use.
func (s *Store) Touch(r *Record) {
	_ = os.Chtimes(s.Files(r).dir, time.Time{}, time.Now()) // it may just have been deleted
}

// Get finds a project's task. With no project it finds any.
func (s *Store) Get(id, project string) (*Record, error) {
	r, found := s.recent.Get(id)
	if !found {
		s.mu.Lock()
		defer s.mu.Unlock()
		var err error
		if r, err = s.load(id); err != nil {
			return nil, err
		}
		s.recent.Add(id, r)
	}
	if project != "" && r.Project != project {
		return nil, errNotFound(id)
	}
	return r, nil
}

func (s *Store) load(id string) (*Record, error) {
	if !idPattern().MatchString(id) {
		return nil, errNotFound(id)
	}
	data, err := os.ReadFile(filepath.Join(s.dir, id, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNotFound(id)
	}
	var head struct{ Version int }
	if err == nil && json.Unmarshal(data, &head) == nil && head.Version > recordVersion {
		return nil, api.Errorf(api.CodeHostUnsupported, "task %s has format %d, from a newer Sandlot", id, head.Version)
	}
	r := new(Record)
	if err := cmp.Or(err, json.Unmarshal(data, r)); err != nil {
		return nil, fmt.Errorf("read task %s: %w", id, err)
	}
	return r, nil
}

// Each visits the tasks that were last used before a time.
func (s *Store) Each(usedBefore time.Time, visit func(*Record) error) error {
	entries, err := os.ReadDir(s.dir)
	for i := 0; err == nil && i < len(entries); i++ {
		if info, errInfo := entries[i].Info(); errInfo != nil || !info.ModTime().Before(usedBefore) {
			continue
		}
		var r *Record
		if r, err = s.load(entries[i].Name()); err == nil {
			err = visit(r)
		} else if api.CodeOf(err) == api.CodeTaskNotFound {
			err = nil
		}
	}
	return err
}

// List returns a project's tasks, or with no project all.
func (s *Store) List(project string) (*api.TaskList, error) {
	list := &api.TaskList{Tasks: []api.Task{}}
	err := s.Each(time.Now().AddDate(100, 0, 0), func(r *Record) error {
		if view := r.View(); project == "" || r.Project == project {
			view.Instruction, view.Metadata = "", nil
			list.Tasks = append(list.Tasks, *view)
		}
		return nil
	})
	slices.SortStableFunc(list.Tasks, func(a, b api.Task) int { return strings.Compare(a.Name, b.Name) })
	return list, err
}

// Delete may be repeated.
func (s *Store) Delete(r *Record) error {
	doomed := filepath.Join(s.dir, fmt.Sprint(draftPrefix, r.ID, time.Now().UnixNano()))
	s.mu.Lock()
	err := os.Rename(s.Files(r).dir, doomed)
	s.recent.Remove(r.ID)
	s.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(err, durable.Sync(s.dir), os.RemoveAll(doomed))
}

func writeRecord(path string, r *Record) error {
	data, err := json.Marshal(r)
	if err == nil {
		err = os.WriteFile(path, data, 0o600)
	}
	if err != nil {
		return err
	}
	return durable.Sync(path)
}

func typeDiskError(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return api.Errorf(api.CodeNodeDiskFull, "the node's disk is full: %w", err)
	}
	return err
}

func errNotFound(id string) error {
	return api.Errorf(api.CodeTaskNotFound, "there is no task %.64q: it was deleted, has long been unused or was never uploaded", id)
}

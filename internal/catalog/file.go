package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

// bucket has the format's version in its name.
const bucket = "entries-1"

// file is guarded by Table.writing.
type file struct {
	path   string
	db     *bbolt.DB // nil until there is an entry
	closed bool
}

// Open returns a node's table, whose every change survives a power cut. The file is made for the first.
func Open(path, nodeID string) (*Table, error) {
	t := New()
	t.author, t.file = nodeID, &file{path: path}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	entries, err := t.file.load()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("read the cluster's names in %s: %w", path, err), t.Close())
	}
	t.take(entries)
	return t, nil
}

// Close fails later changes.
func (t *Table) Close() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if t.file.closed = true; t.file.db == nil {
		return nil
	}
	return t.file.db.Close()
}

func (f *file) open() (err error) {
	if f.closed {
		return api.Errorf(api.CodeUnavailable, "the node is stopping")
	} else if f.db != nil {
		return nil
	}
	var opened *os.File
	options := *bbolt.DefaultOptions
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		opened, err = os.OpenFile(name, flag, mode)
		return opened, err
	}
	if f.db, err = bbolt.Open(f.path, 0o600, &options); err != nil {
		return err
	}
	// The data directory's lock is enough. This one would last while a half-made blank shares a killed node's memory.
	return errors.Join(unix.Flock(int(opened.Fd()), unix.LOCK_UN), durable.Sync(filepath.Dir(f.path)))
}

func (f *file) load() (entries []Entry, _ error) {
	if err := f.open(); err != nil {
		return nil, err
	}
	err := f.db.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			if string(name) != bucket {
				return api.Errorf(api.CodeHostUnsupported, "it has the format %.40q and this release reads %q: use a newer release", name, bucket)
			}
			return b.ForEach(func(_, value []byte) error {
				entries = append(entries, Entry{})
				return json.Unmarshal(value, &entries[len(entries)-1])
			})
		})
	})
	return entries, err
}

func (f *file) save(entries []Entry) error {
	if err := f.open(); err != nil {
		return err
	}
	return f.db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		for i := 0; err == nil && i < len(entries); i++ {
			value, _ := json.Marshal(entries[i]) // it has only plain fields
			err = b.Put([]byte(entries[i].String()), value)
		}
		return err
	})
}

// Package part keeps the directories that snapshots are made of: layers and dumps.
//
// An encrypted part is a small filesystem in a file, under a key of its own that is stored beside it
// under the node's.
package part

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/image/tier"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/disk"
	"github.com/sandlot-rl/sandlot/internal/seal"
)

// The directories have their format's version in their names. A part is finished if a record names it.
const (
	plainDir, vaultsDir = "plain-1", "vaults-1"
	vaultFile, keyFile  = "vault", "key"
	keyPurpose          = "snapshot part"
)

// Store is safe for concurrent use.
type Store struct {
	dir   string
	key   *seal.Key
	shelf *tier.Shelf
	log   *slog.Logger
	found map[string]*Part // by Open, until Collect

	mu       sync.Mutex
	deleting map[string]chan struct{}
	turns    chan struct{}
}

// Open loads a store, making it if need be. With a key, new parts are encrypted.
func Open(dir string, key *seal.Key, shelf *tier.Shelf, log *slog.Logger) (*Store, error) {
	s := &Store{dir: dir, key: key, shelf: shelf, log: log, found: map[string]*Part{}, deleting: map[string]chan struct{}{}, turns: make(chan struct{}, 4)}
	for _, kind := range [...]string{plainDir, vaultsDir} {
		entries, err := os.ReadDir(s.path(kind))
		if errors.Is(err, fs.ErrNotExist) {
			err = s.makeDir(kind)
		}
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			s.found[entry.Name()] = s.newPart(entry.Name(), kind == vaultsDir)
		}
	}
	return s, s.findAway()
}

func (s *Store) makeDir(kind string) error {
	// Layers hold setuid programs, which the host's users must not reach.
	if err := os.MkdirAll(s.path(kind), 0o700); err != nil {
		return err
	}
	_ = unix.Removexattr(s.path(kind), "system.posix_acl_default") // every file would inherit one, if there is any
	return onFile(s.dir, unix.Fsync)
}

func (s *Store) path(names ...string) string { return filepath.Join(s.dir, filepath.Join(names...)) }

// newPart returns a part with one hold.
func (s *Store) newPart(id string, encrypted bool) *Part {
	p := &Part{store: s, id: id}
	p.moving = make(chan struct{}, 1)
	if p.Hold(); encrypted {
		p.vault = &disk.Vault{Path: s.path(vaultsDir, id, vaultFile)}
	}
	return p
}

// Hold returns a part that Open found, or nil. Only one goroutine may call it, and only before Collect.
func (s *Store) Hold(id string) *Part {
	p := s.found[id]
	if p != nil {
		p.Hold()
	}
	return p
}

// Collect deletes the parts that Open found and nothing holds.
func (s *Store) Collect() {
	for _, p := range s.found {
		p.Release()
	}
	s.found = nil
}

func (s *Store) deleteLater(path string) {
	done := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleting[path] = done
	go func() {
		s.turns <- struct{}{}
		s.delete(path)
		<-s.turns
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.deleting, path)
		close(done)
	}()
}

// delete only logs a failure, since the next Collect tries again.
func (s *Store) delete(path string) {
	var err error
	if filepath.Dir(path) == s.path(vaultsDir) {
		err = wipe(filepath.Join(path, keyFile))
	}
	if err = errors.Join(err, os.RemoveAll(path)); err != nil {
		s.log.Warn("could not delete a part of a snapshot", "error", err)
	}
}

// wipe overwrites a key where it lies, which removing it would not.
func wipe(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 512))
	return errors.Join(err, file.Sync(), file.Close())
}

// Wait returns once the deletions that have begun are over.
func (s *Store) Wait() {
	s.mu.Lock()
	var waits []chan struct{}
	for _, done := range s.deleting {
		waits = append(waits, done)
	}
	s.mu.Unlock()
	for _, done := range waits {
		<-done
	}
}

// Draft is a part that is being written.
type Draft struct {
	part *Part // nil once it is committed or aborted
	disk *disk.Disk
}

// Begin makes an empty draft. An encrypted one can hold at most maxBytes.
func (s *Store) Begin(maxBytes int64) (_ *Draft, err error) {
	d := &Draft{part: s.newPart(strings.ToLower(rand.Text()), s.key != nil)}
	if err = os.Mkdir(d.part.path(), 0o700); err == nil && s.key != nil {
		key := disk.NewKey()
		defer clear(key[:])
		if err = os.WriteFile(filepath.Join(d.part.path(), keyFile), s.key.Seal(keyPurpose, key[:]), 0o600); err == nil {
			d.disk, err = disk.NewVault(d.part.vault.Path, maxBytes, key)
		}
	}
	if err != nil {
		d.Abort()
		return nil, err
	}
	return d, nil
}

// Dir is where to write, for this process and its children.
func (d *Draft) Dir() string {
	if d.disk != nil {
		return inVault(d.disk.Mount)
	}
	return d.part.path()
}

// Commit returns the part with one hold. It survives the node's death, and after Sync a power cut.
func (d *Draft) Commit() (*Part, error) {
	if d.disk != nil {
		if err := d.disk.Finish(); errors.Is(err, unix.EIO) { // all that a loop device says of a full disk
			return nil, fmt.Errorf("write an encrypted snapshot: %w", unix.ENOSPC)
		} else if err != nil {
			return nil, fmt.Errorf("write an encrypted snapshot: %w", err)
		}
	}
	p := d.part
	d.part = nil
	return p, nil
}

// Abort returns once nothing is left. After Commit it does nothing.
func (d *Draft) Abort() {
	if d.part == nil {
		return
	}
	if d.disk != nil {
		disk.Discard(d.disk.Mount)
		d.disk.Close()
	}
	d.part.store.delete(d.part.path())
	d.part = nil
}

// Package access says who is calling and what they may see: projects, keys, signatures and the audit log.
package access

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
)

const (
	formatVersion        = 1
	maxProjects, maxKeys = 10000, 100000
)

// KeyPrefix and hexadecimal digits are the only form of key that the E2B SDKs send.
const KeyPrefix = "e2b_"

// stored is the file of projects and keys. Nothing in it lets a reader act as a key.
type stored struct {
	Version  int                    `json:"version"`
	Projects map[string]api.Project `json:"projects"`
	Keys     map[string]storedKey   `json:"keys"` // by ID
	// Deleted counts the former projects of each name.
	Deleted map[string]int `json:"deleted,omitempty"`
}

type storedKey struct {
	api.Key
	SHA256 string            `json:"sha256"`
	Public ed25519.PublicKey `json:"public_key"`
}

func describeKey(secret string, key api.Key) storedKey {
	private, id := api.SigningKey(secret)
	key.ID = id
	return storedKey{key, hashOf(secret), private.Public().(ed25519.PublicKey)}
}

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Caller is a key in use.
type Caller struct {
	storedKey
	projectID string // as it was while the key stood
	// Revoked ends when the key is.
	Revoked context.Context
	revoke  context.CancelFunc
}

// May reports whether the key has a scope.
func (c *Caller) May(scope api.Scope) bool {
	return scope == api.ScopeRead || slices.Contains(c.Scopes, scope) || slices.Contains(c.Scopes, api.ScopeAdmin)
}

// IsAudited reports whether the key's changes in a scope go to the audit log. A project's own images are no matter
// for the operator, and could crowd it.
func (c *Caller) IsAudited(scope api.Scope) bool {
	return scope == api.ScopeAdmin || scope == api.ScopeImages && c.Project == ""
}

// Directory is safe for concurrent use.
type Directory struct {
	dir    string
	nonces nonces
	// salt makes a repeat of a call give the same key, for as long as this process lives.
	salt      string
	ticketKey func() []byte

	mu     sync.RWMutex
	stored stored
	byID   map[string]*Caller
	byHash map[string]*Caller

	auditing sync.Mutex
	lastSeq  int64
}

// New returns a directory that has the admin key alone, and can keep no other.
func New(adminKey string) *Directory {
	d := &Directory{
		salt: rand.Text(), ticketKey: ticketKeyOf(adminKey), byID: map[string]*Caller{}, byHash: map[string]*Caller{}, nonces: nonces{since: time.Now().Unix()},
		stored: stored{Version: formatVersion, Projects: map[string]api.Project{}, Keys: map[string]storedKey{}, Deleted: map[string]int{}},
	}
	d.admit(describeKey(adminKey, api.Key{Scopes: []api.Scope{api.ScopeAdmin}}))
	return d
}

// Open adds what is kept in dir, which the caller keeps other processes out of.
func Open(dir, adminKey string) (*Directory, error) {
	d := New(adminKey)
	d.dir = dir
	data, err := os.ReadFile(d.path())
	if err == nil {
		err = json.Unmarshal(data, &d.stored)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil && d.stored.Version != formatVersion {
		err = fmt.Errorf("it has format %d, from another Sandlot", d.stored.Version)
	}
	if err == nil {
		err = d.eachEntry(func(entry api.AuditEntry) bool { d.lastSeq = entry.Seq; return true })
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", d.dir, err)
	}
	for _, key := range d.stored.Keys {
		d.admit(key)
	}
	return d, nil
}

func (d *Directory) path() string { return filepath.Join(d.dir, "access.json") }

func (d *Directory) admit(key storedKey) {
	c := &Caller{storedKey: key, projectID: d.projectID(key.Project)}
	c.Revoked, c.revoke = context.WithCancel(context.Background())
	d.byID[key.ID], d.byHash[key.SHA256] = c, c
}

// Bearer returns the caller whose key that is, or nil. Only a hash is looked up, so the time tells nothing of any key.
func (d *Directory) Bearer(secret string) *Caller {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byHash[hashOf(secret)]
}

var errNoServer = api.Errorf(api.CodeHostUnsupported, "projects, keys and the audit log are kept by a server: run `sandlot serve`, and set SANDLOT_URL")

// change returns once the edit would survive a power cut. The caller holds d.mu.
func (d *Directory) change(edit func(*stored)) error {
	if d.dir == "" {
		return errNoServer
	}
	next := stored{formatVersion, maps.Clone(d.stored.Projects), maps.Clone(d.stored.Keys), maps.Clone(d.stored.Deleted)}
	edit(&next)
	data, err := json.Marshal(next)
	if err == nil {
		err = writeSynced(d.path()+".new", os.O_TRUNC, data)
	}
	if err == nil {
		err = os.Rename(d.path()+".new", d.path())
	}
	if err != nil {
		return fmt.Errorf("store the projects and keys: %w", err)
	}
	d.stored = next
	return durable.Sync(d.dir)
}

func writeSynced(path string, flag int, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

// CreateKey returns a key with its secret. A repeat under one idempotency key gets the same.
func (d *Directory) CreateKey(ctx context.Context, req api.KeyRequest) (*api.Key, error) {
	if d.dir == "" {
		return nil, errNoServer // and not that its project is missing
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(req.Scopes) == 0 {
		req.Scopes = []api.Scope{api.ScopeRun, api.ScopeImages}
	}
	for _, scope := range req.Scopes {
		if !slices.Contains([]api.Scope{api.ScopeRead, api.ScopeRun, api.ScopeImages, api.ScopePeer, api.ScopeAdmin}, scope) {
			return nil, invalid("a scope is read, run, images, peer or admin, not %.64q", scope)
		}
	}
	switch _, exists := d.stored.Projects[req.Project]; {
	case req.Project != "" && !exists:
		return nil, invalid("there is no project %.64q: make it first", req.Project)
	case req.Project != "" && (slices.Contains(req.Scopes, api.ScopeAdmin) || slices.Contains(req.Scopes, api.ScopePeer)):
		return nil, invalid("a project's key cannot have the scope admin or peer")
	case len(req.Name) > api.MaxNameBytes || len(d.stored.Keys) >= maxKeys:
		return nil, api.Errorf(api.CodeTooLarge, "there may be %d keys, with %d bytes in a name", maxKeys, api.MaxNameBytes)
	}
	mac := hmac.New(sha256.New, []byte(d.salt))
	fmt.Fprintf(mac, "%q %q", cmp.Or(api.IdempotencyKey(ctx), rand.Text()), req)
	secret := KeyPrefix + hex.EncodeToString(mac.Sum(nil)[:24])
	key := describeKey(secret, api.Key{Name: req.Name, Project: req.Project, Scopes: req.Scopes, CreatedAt: time.Now().UTC()})
	if made, repeat := d.stored.Keys[key.ID]; repeat {
		key = made
	} else if err := d.change(func(s *stored) { s.Keys[key.ID] = key }); err != nil {
		return nil, err
	} else {
		d.admit(key)
	}
	key.Secret = secret
	return &key.Key, nil
}

// Keys returns them oldest first, without the admin key that the server was started with.
func (d *Directory) Keys() (*api.KeyList, error) {
	if d.dir == "" {
		return nil, errNoServer
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	list := &api.KeyList{Keys: []api.Key{}}
	for _, key := range d.stored.Keys {
		list.Keys = append(list.Keys, key.Key)
	}
	slices.SortFunc(list.Keys, func(a, b api.Key) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list, nil
}

// RevokeKey also ends its calls. An unknown ID is no error.
func (d *Directory) RevokeKey(id string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, isStored := d.stored.Keys[id]; !isStored && d.byID[id] != nil {
		return invalid("that is the server's own admin key: start the server with another")
	}
	return d.revoke("", func(key storedKey) bool { return key.ID == id })
}

// revoke deletes a project, if there is one, and some keys. The caller holds d.mu.
func (d *Directory) revoke(project string, which func(storedKey) bool) error {
	before := d.stored.Keys
	err := d.change(func(s *stored) {
		if _, exists := s.Projects[project]; exists {
			delete(s.Projects, project)
			s.Deleted[project]++
		}
		maps.DeleteFunc(s.Keys, func(_ string, key storedKey) bool { return which(key) })
	})
	d.salt = rand.Text() // or a repeat of its create would bring a key back
	for id, key := range before {
		if _, kept := d.stored.Keys[id]; !kept {
			d.byID[id].revoke()
			delete(d.byID, id)
			delete(d.byHash, key.SHA256)
		}
	}
	return err
}

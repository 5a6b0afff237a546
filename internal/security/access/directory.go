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
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/signing"
)

const maxProjects, maxKeys = 10000, 100000

// KeyPrefix and hexadecimal digits are the only form of key that the E2B SDKs send.
const KeyPrefix = "e2b_"

func describeKey(secret string, key api.Key) StoredKey {
	private, id := signing.Key(secret)
	key.ID = id
	return StoredKey{Key: key, SHA256: hashOf(secret), Public: private.Public().(ed25519.PublicKey)}
}

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Caller is a key in use.
type Caller struct {
	StoredKey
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

// Directory answers from memory, whatever becomes of its store. It is safe for concurrent use.
type Directory struct {
	store     Store
	audit     auditStore
	cluster   Cluster // nil for a node's
	adminID   string
	nonces    nonces
	ticketKey func() []byte

	// changing is held while the store is asked, so that mu need not be.
	changing sync.Mutex

	mu sync.RWMutex
	// salt makes a repeat of a call give the same key, for as long as this process lives.
	salt   string
	stored Contents
	byID   map[string]*Caller
	byHash map[string]*Caller

	auditing sync.Mutex
	lastSeq  int64
}

// New returns a directory that has the admin key alone, and can keep no other.
func New(adminKey string) *Directory {
	admin := describeKey(adminKey, api.Key{Scopes: []api.Scope{api.ScopeAdmin}})
	d := &Directory{
		adminID: admin.ID, salt: rand.Text(), ticketKey: ticketKeyOf(adminKey),
		byID: map[string]*Caller{}, byHash: map[string]*Caller{}, nonces: nonces{since: time.Now().Unix()},
	}
	d.admit(admin)
	return d
}

// Open adds what is kept in dir, which the caller keeps other processes out of.
func Open(dir, adminKey string) (*Directory, error) {
	d, log := New(adminKey), &AuditFile{Dir: dir}
	store, err := openFiles(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		err = log.each(func(entry api.AuditEntry) bool { d.lastSeq = entry.Seq; return true })
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", dir, err)
	}
	d.store, d.audit = store, log
	store.Follow(d.follow)
	return d, nil
}

// Bearer returns the caller whose key that is, or nil. Only a hash is looked up, so the time tells nothing of any key.
func (d *Directory) Bearer(secret string) *Caller {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.byHash[hashOf(secret)]
}

var errNoServer = api.Errorf(api.CodeHostUnsupported, "projects, keys and the audit log are kept by a server: run `sandlot serve`, and set SANDLOT_URL")

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

// CreateKey returns a key with its secret. A repeat under one idempotency key gets the same.
func (d *Directory) CreateKey(ctx context.Context, req api.KeyRequest) (*api.Key, error) {
	if d.store == nil {
		return nil, errNoServer // and not that its project is missing
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	d.mu.RLock()
	stored, salt := d.stored, d.salt
	d.mu.RUnlock()
	if len(req.Scopes) == 0 {
		req.Scopes = []api.Scope{api.ScopeRun, api.ScopeImages}
	}
	for _, scope := range req.Scopes {
		if !slices.Contains([]api.Scope{api.ScopeRead, api.ScopeRun, api.ScopeImages, api.ScopePeer, api.ScopeAdmin}, scope) {
			return nil, invalid("a scope is read, run, images, peer or admin, not %.64q", scope)
		}
	}
	project, exists := stored.Projects[req.Project]
	switch {
	case req.Project != "" && !exists:
		return nil, invalid("there is no project %.64q: make it first", req.Project)
	case req.Project != "" && (slices.Contains(req.Scopes, api.ScopeAdmin) || slices.Contains(req.Scopes, api.ScopePeer)):
		return nil, invalid("a project's key cannot have the scope admin or peer")
	case len(req.Name) > api.MaxNameBytes || len(stored.Keys) >= maxKeys:
		return nil, api.Errorf(api.CodeTooLarge, "there may be %d keys, with %d bytes in a name", maxKeys, api.MaxNameBytes)
	}
	mac := hmac.New(sha256.New, []byte(salt))
	fmt.Fprintf(mac, "%q %q", cmp.Or(api.IdempotencyKey(ctx), rand.Text()), req)
	secret := KeyPrefix + hex.EncodeToString(mac.Sum(nil)[:24])
	key := describeKey(secret, api.Key{Name: req.Name, Project: req.Project, Scopes: req.Scopes, CreatedAt: time.Now().UTC()})
	key.ProjectID = project.ID
	if made, repeat := stored.Keys[key.ID]; repeat {
		key = made
	} else if err := d.store.PutKey(key); err != nil {
		return nil, err
	}
	key.Secret = secret
	return &key.Key, nil
}

// Keys returns them oldest first, without the admin key that the server was started with.
func (d *Directory) Keys() (*api.KeyList, error) {
	if d.store == nil {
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
	if id == d.adminID {
		return invalid("that is the server's own admin key: start the server with another")
	} else if d.store == nil {
		return errNoServer
	}
	d.changing.Lock()
	defer d.changing.Unlock()
	return d.store.DeleteKey(id)
}

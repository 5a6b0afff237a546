package access

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"

	"github.com/sandlot-rl/sandlot/api"
)

// Store keeps projects, keys and image claims. Others may change it too. A change returns once it is durable and
// the follower has been told. Removing what is absent is no error.
type Store interface {
	// Follow calls update with the contents, at once and after each change. Nobody alters what it passes.
	Follow(update func(Contents))
	// PutProject gives a new project an ID that no other has had, and returns the project's ID.
	PutProject(api.Project) (id string, err error)
	// DeleteProject deletes its keys and claims too.
	DeleteProject(name string) error
	PutKey(StoredKey) error
	DeleteKey(id string) error

	// A claim is a digest of a name that a project has given an image. HasClaim waits for no other machine.
	HasClaim(projectID, claim string) (bool, error)
	AddClaim(projectID, claim string) error
	DropClaim(projectID, claim string) error
}

// Contents holds nothing that lets a reader act as a key.
type Contents struct {
	Projects map[string]api.Project `json:"projects"` // by name
	Keys     map[string]StoredKey   `json:"keys"`     // by ID
}

// StoredKey is a key without its secret.
type StoredKey struct {
	api.Key
	// ProjectID ties it to one of the projects that have had its project's name.
	ProjectID string            `json:"project_id,omitempty"`
	SHA256    string            `json:"sha256"`
	Public    ed25519.PublicKey `json:"public_key"`
}

// follow takes up the store's contents, and ends the calls of each key that has gone.
func (d *Directory) follow(now Contents) {
	keys := make(map[string]StoredKey, len(now.Keys))
	for id, key := range now.Keys {
		project, exists := now.Projects[key.Project]
		if (key.Project == "" || exists && project.ID == key.ProjectID) && id != d.adminID {
			keys[id] = key
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, key := range d.stored.Keys {
		if _, kept := keys[id]; !kept {
			d.salt = rand.Text() // or a repeat of its create would bring the key back
			d.byID[id].revoke()
			delete(d.byID, id)
			delete(d.byHash, key.SHA256)
		}
	}
	for id, key := range keys {
		if d.byID[id] == nil {
			d.admit(key)
		}
	}
	d.stored = Contents{now.Projects, keys}
}

func (d *Directory) admit(key StoredKey) {
	c := &Caller{StoredKey: key}
	c.Revoked, c.revoke = context.WithCancel(context.Background())
	d.byID[key.ID], d.byHash[key.SHA256] = c, c
}

// contents returns maps that are never altered.
func (d *Directory) contents() Contents {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.stored
}

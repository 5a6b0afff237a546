package kube

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

const (
	// keyField names the format of a key's Secret.
	keyField  = "key-v1.json"
	keyPrefix = "sandlot-"
)

// keyID keeps a caller from naming any other Secret.
var keyID = pattern.Lazy(`^key-[0-9a-f]+$`)

type project struct {
	header
	Spec projectSpec `json:"spec"`
}

type projectSpec struct {
	Quota               quota `json:"quota,omitzero"`
	RegistryCredentials bool  `json:"registryCredentials,omitempty"`
}

// quota is api.Quota, spelt as Kubernetes spells.
type quota struct {
	Sandboxes int     `json:"sandboxes,omitempty"`
	CPUs      float64 `json:"cpus,omitempty"`
	MemoryMB  int64   `json:"memoryMB,omitempty"`
	DiskMB    int64   `json:"diskMB,omitempty"`
	Snapshots int     `json:"snapshots,omitempty"`
}

// id differs for each project that has had the name, however the last one was deleted.
func (p project) id() string { return fmt.Sprintf("%s.%.8s", p.Metadata.Name, p.Metadata.UID) }

type secret struct {
	header
	Immutable bool              `json:"immutable"`
	Data      map[string][]byte `json:"data"`
}

// accessStore is an access.Store. A project owns its keys and claims, so Kubernetes deletes those after it; they are void at once.
type accessStore struct {
	cluster  *Cluster
	projects *mirror[project]
	keys     *mirror[secret]
	claims   *mirror[header]

	telling sync.Mutex
	update  func(access.Contents)
}

// Access returns the projects, keys and image claims, once it has read them.
func (c *Cluster) Access(ctx context.Context) (_ access.Store, err error) {
	s := &accessStore{cluster: c}
	if s.projects, err = follow[project](ctx, c, projects, ""); err != nil {
		return nil, err
	}
	if s.keys, err = follow[secret](ctx, c, secrets, "key"); err != nil {
		return nil, err
	}
	if s.claims, err = follow[header](ctx, c, imageClaims, ""); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *accessStore) Follow(update func(access.Contents)) {
	s.update = update
	projectsChanged, keysChanged := s.tell()
	s.cluster.busy.Go(func() {
		for ; ; projectsChanged, keysChanged = s.tell() {
			select {
			case <-s.cluster.closing.Done():
				return
			case <-projectsChanged:
			case <-keysChanged:
			}
		}
	})
}

// tell passes the present contents to the follower.
func (s *accessStore) tell() (projectsChanged, keysChanged <-chan struct{}) {
	s.telling.Lock()
	defer s.telling.Unlock()
	now := access.Contents{Projects: map[string]api.Project{}, Keys: map[string]access.StoredKey{}}
	allProjects, projectsChanged := s.projects.all()
	for name, p := range allProjects {
		if p.Metadata.DeletionTimestamp == nil {
			now.Projects[name] = api.Project{ID: p.id(), Name: name, Quota: api.Quota(p.Spec.Quota), RegistryCredentials: p.Spec.RegistryCredentials}
		}
	}
	allKeys, keysChanged := s.keys.all()
	for name, stored := range allKeys {
		var key access.StoredKey
		isWhole := json.Unmarshal(stored.Data[keyField], &key) == nil && name == keyPrefix+key.ID && len(key.Public) == ed25519.PublicKeySize
		if isWhole && stored.Metadata.DeletionTimestamp == nil {
			now.Keys[key.ID] = key
		}
	}
	s.update(now)
	return projectsChanged, keysChanged
}

func (s *accessStore) changed(what string, err error) error {
	s.tell()
	return explain(what, err)
}

func (s *accessStore) PutProject(p api.Project) (id string, _ error) {
	c, stored := s.cluster, project{}
	spec := projectSpec{quota(p.Quota), p.RegistryCredentials}
	err := c.create(c.closing, projects, project{projects.header(p.Name), spec})
	if err == nil || apierrors.IsAlreadyExists(err) {
		err = c.replace(c.closing, projects, p.Name, "spec", spec, &stored)
	}
	if err == nil {
		err = s.projects.await(p.Name, func(seen project, _ bool) bool {
			return seen.Metadata.UID == stored.Metadata.UID && seen.Metadata.Generation >= stored.Metadata.Generation
		})
	}
	return stored.id(), s.changed("store the project", err)
}

func (s *accessStore) DeleteProject(name string) error {
	if !access.IsProjectName(name) {
		return nil
	}
	return s.changed("delete the project", s.projects.remove(name))
}

// ownerOf fails if the project has just been deleted.
func (s *accessStore) ownerOf(projectID string) ([]meta.OwnerReference, error) {
	name, _, _ := strings.Cut(projectID, ".")
	if p, exists := s.projects.get(name); exists && p.id() == projectID {
		return projects.owner(p.header), nil
	}
	return nil, api.Errorf(api.CodeInvalidRequest, "the project %q has been deleted", name)
}

func (s *accessStore) PutKey(key access.StoredKey) error {
	data, err := json.Marshal(key)
	stored := secret{secrets.header(keyPrefix + key.ID), true, map[string][]byte{keyField: data}}
	stored.Metadata.Labels = map[string]string{roleLabel: "key"}
	if err == nil && key.Project != "" {
		stored.Metadata.OwnerReferences, err = s.ownerOf(key.ProjectID)
	}
	if err != nil {
		return err
	}
	return s.changed("store the key", s.keys.add(stored))
}

func (s *accessStore) DeleteKey(id string) error {
	if !keyID().MatchString(id) {
		return nil
	}
	return s.changed("revoke the key", s.keys.remove(keyPrefix+id))
}

func claimName(projectID, claim string) string { return projectID + "." + claim }

func (s *accessStore) HasClaim(projectID, claim string) (bool, error) {
	_, exists := s.claims.get(claimName(projectID, claim))
	return exists, nil
}

func (s *accessStore) AddClaim(projectID, claim string) (err error) {
	stored := imageClaims.header(claimName(projectID, claim))
	if _, exists := s.claims.get(stored.Metadata.Name); exists {
		return nil
	}
	if stored.Metadata.OwnerReferences, err = s.ownerOf(projectID); err != nil {
		return err
	}
	return explain("store the claim", s.claims.add(stored))
}

func (s *accessStore) DropClaim(projectID, claim string) error {
	return explain("release the image's name", s.claims.remove(claimName(projectID, claim)))
}

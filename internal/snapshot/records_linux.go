package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/image"
)

const recordVersion = 1

// Record is a snapshot's form on disk.
type Record struct {
	Version      int `json:"version"`
	api.Snapshot `json:"snapshot"`
	// ChosenTTL says that ExpiresAt was asked for, and so outlasts a naming.
	ChosenTTL bool `json:"chosen_ttl,omitempty"`
	// Replaced is the ID of the snapshot whose name it took, which a crash may have left listed.
	Replaced string `json:"replaced,omitempty"`
	// Settings is what the node needs to start a sandbox like the source.
	Settings []byte `json:"settings"`
	// Origin is the call that took it.
	Origin []byte `json:"origin,omitempty"`
	// Keeper is the ID of the node that keeps it, if this is only a copy.
	Keeper string `json:"keeper,omitempty"`

	ImageLayers []string `json:"image_layers"`
	Stack       pieces   `json:"layers"`
	Dumps       pieces   `json:"dumps,omitempty"`

	Parts []image.Part `json:"image_parts,omitempty"`
}

// recordFiles is a directory with a file for each snapshot. Its suffix says whether the snapshot is
// listed, as a rename needs no room on a full disk.
type recordFiles string

const (
	listedSuffix = ".json"
	hiddenSuffix = ".held"
	draftSuffix  = ".new"
)

func (f recordFiles) path(id, suffix string) string { return filepath.Join(string(f), id+suffix) }

// write replaces a record whole. If lasting, the old or the new one survives a power cut.
func (f recordFiles) write(r *Record, suffix string, lasting bool) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	draft := f.path(r.ID, draftSuffix)
	if err = os.WriteFile(draft, data, 0o600); err == nil && lasting {
		err = durable.Sync(draft)
	}
	if err == nil {
		err = os.Rename(draft, f.path(r.ID, suffix))
	}
	if err != nil {
		os.Remove(draft)
	}
	return err
}

func (f recordFiles) hide(id string) error {
	return os.Rename(f.path(id, listedSuffix), f.path(id, hiddenSuffix))
}

func (f recordFiles) remove(id string) error {
	if err := os.Remove(f.path(id, hiddenSuffix)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f recordFiles) sync() error { return durable.Sync(string(f)) }

// errTorn marks a snapshot that a power cut interrupted, and that was therefore never acknowledged.
var errTorn = errors.New("it was not finished")

func readRecord(path string) (*Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var head struct{ Version int }
	if filepath.Ext(path) == draftSuffix || json.Unmarshal(data, &head) != nil {
		return nil, errTorn
	}
	if head.Version > recordVersion {
		return nil, fmt.Errorf("%s has format %d, from a newer Sandlot; this one reads up to %d", path, head.Version, recordVersion)
	}
	r := new(Record)
	if err := json.Unmarshal(data, r); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return r, nil
}

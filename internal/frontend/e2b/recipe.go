package e2b

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/sandlot-rl/sandlot/api"
)

// recipe is what a built template's snapshot keeps in its labels, for creates and for builds that start from it.
type recipe struct {
	size
	User string `json:"user"`
	// HasWorkdir is false while commands start in their user's home.
	HasWorkdir bool    `json:"has_workdir,omitempty"`
	Startup    startup `json:"startup,omitzero"`
}

type size struct {
	CPUs     int   `json:"cpus"`
	MemoryMB int64 `json:"memory_mb"`
	DiskMB   int64 `json:"disk_mb"`
}

type startup struct {
	// Bytes, so that no escaping takes them past the room in the labels.
	Start []byte `json:"start,omitempty"`
	Ready []byte `json:"ready,omitempty"`
	User  string `json:"user"`
}

const maxStartupBytes = 16 << 10

func (r *recipe) putInto(labels map[string]string) {
	text, _ := json.Marshal(r) // which always encodes
	pieces := slices.Collect(slices.Chunk(base64.StdEncoding.AppendEncode(nil, text), api.MaxLabelBytes))
	for i, piece := range pieces {
		labels[labelRecipe+strconv.Itoa(i)] = string(piece)
	}
}

// recipeOf has no user for a snapshot that no build made.
func recipeOf(snap *api.Snapshot) (r recipe) {
	var encoded []byte
	for i := 0; snap.Labels[labelRecipe+strconv.Itoa(i)] != ""; i++ {
		encoded = append(encoded, snap.Labels[labelRecipe+strconv.Itoa(i)]...)
	}
	// The REST API can write these labels too.
	if text, err := base64.StdEncoding.AppendDecode(nil, encoded); err != nil || json.Unmarshal(text, &r) != nil || !accountForm().MatchString(r.User) {
		return recipe{}
	}
	return r
}

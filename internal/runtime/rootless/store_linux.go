package rootless

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

// makeOwn refuses a directory in which another user of a shared host could have put a key or a layer.
func makeOwn(dataDir string) error {
	var st unix.Stat_t
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	} else if err := unix.Stat(dataDir, &st); err != nil {
		return fmt.Errorf("stat %s: %w", dataDir, err)
	}
	if st.Uid != 0 && int(st.Uid) != os.Geteuid() || st.Mode&unix.S_IWOTH != 0 {
		return api.Errorf(api.CodeInvalidRequest, "%s is another user's, or everybody can write to it: choose a data directory of your own", dataDir)
	}
	return nil
}

const ownersVersion = 1

// owners says what the IDs of a data directory's files mean. Root's has no such record.
type owners struct {
	Version int    `json:"version"`
	UIDs    string `json:"uid_map"`
	GIDs    string `json:"gid_map"`
}

// ClaimStore refuses a data directory whose layers were written under other IDs, as they would show wrong owners
// and deleted files. The caller holds the directory's lock.
func ClaimStore(dataDir string) error {
	path, tidy := filepath.Join(dataDir, "owners.json"), func(idMap string) string { return strings.Join(strings.Fields(idMap), " ") }
	ours := owners{ownersVersion, tidy(userns.Own().UIDs), tidy(userns.Own().GIDs)}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if !userns.Rootless() {
			return nil
		}
		return ours.start(dataDir, path)
	}
	var found owners
	if err == nil {
		err = json.Unmarshal(text, &found)
	}
	switch {
	case err != nil:
		return fmt.Errorf("read %s: %w", path, err)
	case found.Version > ownersVersion:
		return fmt.Errorf("%s has format %d, from a newer Sandlot", path, found.Version)
	case found == ours:
		return nil
	case !userns.Rootless():
		return api.Errorf(api.CodeHostUnsupported, "%s is a rootless node's: run as its owner with the native runtime, or choose another data directory", dataDir)
	}
	return api.Errorf(api.CodeHostUnsupported, "%s was written under other IDs (users %q, and now %q): go back to those, which `--waive users` changes, or choose another data directory",
		dataDir, found.UIDs, ours.UIDs)
}

func (o owners) start(dataDir, path string) error {
	if hasLayers(dataDir) {
		return api.Errorf(api.CodeHostUnsupported, "%s has layers that root unpacked: choose another data directory", dataDir)
	}
	text, err := json.Marshal(o)
	if err := errors.Join(err, os.WriteFile(path+".new", text, 0o600)); err != nil {
		return err
	}
	defer os.Remove(path + ".new")
	// Without these, overlayfs mounts all the same, and then cannot replace a directory.
	if err := unix.Setxattr(path+".new", userns.Mark("opaque"), []byte("y"), 0); err != nil {
		return api.Errorf(api.CodeHostUnsupported, "the filesystem of %s has no user attributes (%w): set SANDLOT_DATA to a directory on a local disk, as in /var/tmp", dataDir, err)
	}
	if err := durable.Sync(path + ".new"); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func hasLayers(dataDir string) bool {
	layers, _ := os.ReadDir(filepath.Join(dataDir, "images", "layers")) // a new one has no such directory
	return len(layers) > 0
}

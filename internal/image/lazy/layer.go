//go:build linux

package lazy

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/image/fetch"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

// maxSources bounds the repositories that are tried for a layer.
const maxSources = 8

// Layer is one lazy layer. Its directory is among the store's layers only while it is armed.
type Layer struct {
	host *Host
	id   string
	// grow is asked before the files take that much more disk.
	grow    func(bytes int64) error
	sources atomic.Pointer[[]fetch.Blob]
	failure atomic.Pointer[failure]
	// preferred is the source that worked last.
	preferred atomic.Int32
	// fetching counts the chunks on their way, and heardAt is when the last came or the first was asked for.
	fetching atomic.Int32
	heardAt  atomic.Pointer[time.Time]

	mu       sync.Mutex
	contents *contents // nil unless it is armed
}

type failure struct {
	at  time.Time
	err error
}

// storedIndex is kept as a gob, which is read many times faster than JSON.
type storedIndex struct {
	Files []seekable.File
	Hot   int
}

// Draft writes into an empty directory what Adopt takes, but for the hollow files: it returns the place for those.
func Draft(dir string, index *seekable.Index, source fetch.Blob) (root string, bytes int64, err error) {
	file, err := os.Create(filepath.Join(dir, "index"))
	if err != nil {
		return "", 0, err
	}
	buffered := bufio.NewWriter(file)
	err = errors.Join(gob.NewEncoder(buffered).Encode(storedIndex{index.Files, index.Hot}), buffered.Flush())
	bytes, _ = file.Seek(0, io.SeekCurrent) // for the budget alone
	root = filepath.Join(dir, "root")
	return root, bytes, errors.Join(err, file.Close(), writeSources(filepath.Join(dir, "sources"), []fetch.Blob{source}),
		os.WriteFile(filepath.Join(dir, "state"), make([]byte, stateHeaderBytes+len(index.Files)), 0o600), os.Mkdir(root, 0o700))
}

func writeSources(path string, sources []fetch.Blob) error {
	data, err := json.Marshal(sources)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// Adopt moves a draft into place.
func (h *Host) Adopt(draft, id string, grow func(int64) error) (*Layer, error) {
	if err := os.Rename(draft, h.path("lazy", id)); err != nil {
		return nil, err
	}
	l, _, err := h.Load(id, grow)
	return l, err
}

// IDs lists the layers on disk.
func (h *Host) IDs() (ids []string, err error) {
	entries, err := os.ReadDir(h.path("lazy"))
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids, err
}

// Load returns a layer and the disk that its files take. One that an earlier run had armed is so
// again if the relay has lived. Even with an error, the layer can be retired.
func (h *Host) Load(id string, grow func(int64) error) (_ *Layer, filledBytes int64, _ error) {
	l := &Layer{host: h, id: id, grow: grow}
	_, err := os.Lstat(l.armedRoot())
	wasArmed := err == nil
	h.linking.Lock()
	watched := h.link != nil
	h.linking.Unlock()
	if wasArmed && !watched {
		if err := os.WriteFile(h.path("interrupted"), nil, 0o600); err != nil {
			return l, 0, err
		} else if err := os.Rename(l.armedRoot(), l.path("root")); err != nil {
			return l, 0, err
		}
	}
	var sources []fetch.Blob
	text, err := os.ReadFile(l.path("sources"))
	if err != nil {
		return l, 0, err
	}
	state, err := os.ReadFile(l.path("state"))
	if err != nil {
		return l, 0, err
	} else if json.Unmarshal(text, &sources) != nil || len(sources) == 0 || len(state) < stateHeaderBytes {
		return l, 0, fmt.Errorf("%s: %w", l.path(""), ErrDamaged)
	}
	if l.sources.Store(&sources); wasArmed && watched {
		err = l.Arm()
	}
	return l, int64(binary.LittleEndian.Uint64(state)), err
}

// ErrDamaged is for a layer whose own files make no sense.
var ErrDamaged = errors.New("the lazy layer is damaged")

func (l *Layer) path(name string) string { return l.host.path("lazy", l.id, name) }

func (l *Layer) armedRoot() string { return filepath.Join(l.host.opts.Layers, l.id) }

// Sources returns the repositories that have the blob. The caller must not change them.
func (l *Layer) Sources() []fetch.Blob { return *l.sources.Load() }

// AddSource notes another repository that has the blob. The first sources stay, so that later ones cannot crowd them out.
func (l *Layer) AddSource(source fetch.Blob) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	sources := slices.Clone(*l.sources.Load())
	if slices.Contains(sources, source) {
		return nil
	}
	if sources = append(sources, source); len(sources) > maxSources {
		sources = slices.Delete(sources, maxSources/2, maxSources/2+1)
	}
	draft := l.path("sources.new")
	if err := errors.Join(writeSources(draft, sources), durable.Sync(draft)); err != nil {
		return err
	}
	l.sources.Store(&sources)
	return os.Rename(draft, l.path("sources"))
}

// Arm readies the layer's directory for readers. It does no I/O if that has been done.
func (l *Layer) Arm() error {
	_, err := l.armed()
	return err
}

func (l *Layer) armed() (*contents, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.contents != nil {
		return l.contents, nil
	}
	if err := l.host.ensureRelay(); err != nil {
		return nil, err
	}
	root := l.path("root")
	if _, err := os.Lstat(root); errors.Is(err, fs.ErrNotExist) {
		root = l.armedRoot()
	}
	c, err := openContents(l, root)
	if err != nil {
		return nil, err
	}
	if err := unix.Rename(root, l.armedRoot()); err != nil { // which may be where it is
		c.close()
		return nil, os.NewSyscallError("rename", err)
	}
	l.contents = c
	return c, nil
}

// IsArmed reports whether the layer takes memory.
func (l *Layer) IsArmed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.contents != nil
}

// Disarm frees what Arm took, if idle says so. No Arm returns between that answer and the end.
func (l *Layer) Disarm(idle func() bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.contents
	if c == nil || !idle() {
		return nil
	}
	if err := os.Rename(l.armedRoot(), l.path("root")); err != nil {
		return err
	}
	l.contents = nil
	defer c.close()
	return c.unwatch()
}

// Close frees the layer's descriptors, after its Host has closed. With park, its directory moves out of readers' reach.
func (l *Layer) Close(park bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.contents == nil {
		return nil
	}
	l.contents.close()
	if l.contents = nil; !park {
		return nil
	}
	return os.Rename(l.armedRoot(), l.path("root"))
}

// Retire returns the one directory that now has all of the layer, for deletion. Its marks go with it.
func (l *Layer) Retire() string {
	_ = l.Close(false) // which cannot fail
	if err := os.Rename(l.armedRoot(), l.path("retired")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		_ = os.RemoveAll(l.armedRoot()) // a full disk may have no room for the name; the next start tries again
	}
	return l.path("")
}

// stallLimit is far more than a working registry takes between two chunks.
const stallLimit = 2 * time.Second

// Stalled reports whether chunks are wanted, and none has come for a while.
func (l *Layer) Stalled() bool {
	heard := l.heardAt.Load()
	return l.fetching.Load() > 0 && heard != nil && time.Since(*heard) > stallLimit
}

// FailureSince returns why a file could not be filled, if that has happened since then.
func (l *Layer) FailureSince(then time.Time) error {
	if last := l.failure.Load(); last != nil && !last.at.Before(then) {
		return last.err
	}
	return nil
}

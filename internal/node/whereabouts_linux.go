package node

import (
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

	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/durable"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	whereaboutsVersion = 1
	// whereaboutsLife is twice the longest TTL.
	whereaboutsLife = 2 * keptFor
)

var sandboxIDPattern = pattern.Lazy(`^[a-z0-9]{22}$`)

// whereabouts is what a node knows of a sandbox that has changed nodes.
type whereabouts struct {
	Version int `json:"version"`
	link.Whereabouts
	// AskAt is the address of Node, if this node has offered it the sandbox and may not have heard the answer.
	AskAt string    `json:"ask_at,omitempty"`
	Since time.Time `json:"since"`
}

// addressBook keeps whereabouts through a reboot, a file for each: a drained node still forwards, and a fence still holds.
type addressBook struct {
	dir string

	writing sync.Mutex // before mu
	mu      sync.RWMutex
	byID    map[string]whereabouts
	fences  map[string]int // by the node that they are against
}

func (b *addressBook) open(dir string) error {
	b.dir, b.byID, b.fences = dir, map[string]whereabouts{}, map[string]int{}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !sandboxIDPattern().MatchString(entry.Name()) {
			continue
		}
		var w whereabouts
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err := firstError(err, json.Unmarshal(data, &w)); err != nil {
			return fmt.Errorf("read the whereabouts of sandbox %s in %s: %w", entry.Name(), dir, err)
		} else if w.Version > whereaboutsVersion {
			return fmt.Errorf("the whereabouts of sandbox %s have format %d, from a newer Sandlot", entry.Name(), w.Version)
		}
		b.set(entry.Name(), w)
	}
	return err
}

func (b *addressBook) get(id string) whereabouts {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byID[id]
}

// set forgets a sandbox for the zero whereabouts.
func (b *addressBook) set(id string, w whereabouts) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, node := range b.byID[id].Against {
		if b.fences[node]--; b.fences[node] == 0 {
			delete(b.fences, node)
		}
	}
	for _, node := range w.Against {
		b.fences[node]++
	}
	if b.byID[id] = w; w.Term == 0 {
		delete(b.byID, id)
	}
}

// change stores what edit makes of a sandbox's whereabouts, unless it returns false.
func (b *addressBook) change(id string, edit func(*whereabouts) bool) error {
	if !sandboxIDPattern().MatchString(id) {
		return invalid("%.64q is no sandbox's ID", id)
	}
	b.writing.Lock()
	defer b.writing.Unlock()
	w := b.get(id)
	if !edit(&w) {
		return nil
	}
	w.Version, w.SandboxID, w.Since = whereaboutsVersion, id, time.Now().UTC()
	if err := b.write(w); err != nil {
		return typeStoreError(fmt.Errorf("store the whereabouts of sandbox %s: %w", id, err))
	}
	b.set(id, w)
	return nil
}

func (b *addressBook) write(w whereabouts) error {
	data, _ := json.Marshal(w) // it has only plain fields
	draft := filepath.Join(b.dir, "new")
	err := os.Mkdir(b.dir, 0o700)
	if err == nil {
		err = durable.Sync(filepath.Dir(b.dir))
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = os.WriteFile(draft, data, 0o600)
	}
	if err := firstError(err, durable.Sync(draft)); err != nil {
		return err
	}
	return firstError(os.Rename(draft, filepath.Join(b.dir, w.SandboxID)), durable.Sync(b.dir))
}

// put takes news of the same term or a later one. A fence stays until its node has learnt of it.
func (b *addressBook) put(news link.Whereabouts, askAt string) error {
	return b.change(news.SandboxID, func(w *whereabouts) bool {
		if news.Term < w.Term {
			return false
		}
		news.Against = slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.Against, news.Against))))
		w.Whereabouts, w.AskAt = news, askAt
		return true
	})
}

func (b *addressBook) unfence(req link.Unfence) (err error) {
	for _, learnt := range req.Learnt {
		err = errors.Join(err, b.change(learnt.SandboxID, func(w *whereabouts) bool {
			fenced := slices.Contains(w.Against, req.Node) && w.Term <= learnt.Term
			w.Against = slices.DeleteFunc(slices.Clone(w.Against), func(node string) bool { return node == req.Node })
			return fenced
		}))
	}
	return err
}

// fenced returns the IDs of the nodes that have something to learn.
func (b *addressBook) fenced() []string {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Sorted(maps.Keys(b.fences))
}

func (b *addressBook) matching(keep func(whereabouts) bool) (found []link.Whereabouts) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, w := range b.byID {
		if keep(w) {
			found = append(found, w.Whereabouts)
		}
	}
	return found
}

func (b *addressBook) expire() (errs error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	for _, w := range b.matching(func(w whereabouts) bool { return time.Since(w.Since) > whereaboutsLife }) {
		errs = errors.Join(errs, os.Remove(filepath.Join(b.dir, w.SandboxID)))
		b.set(w.SandboxID, whereabouts{})
	}
	return errs
}

// Package catalog is what the names of images, pins and tasks mean in a cluster.
//
// A second table of the same sort has the gateways' projects and keys.
//
// Every node and gateway has the whole of it. For each key the entry with the latest stamp wins, a removal
// included, so tables that have exchanged their entries agree, in whatever order they did so.
package catalog

import (
	"cmp"
	"container/list"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"
	"time"
)

// Kind is what a name is of.
type Kind string

// The kinds. An entry of TaskUse says only when the task was last wanted.
const (
	Image   Kind = "image"
	Pin     Kind = "pin"
	Task    Kind = "task"
	TaskUse Kind = "task-use"
)

// Key is an image's name as listings spell it, or a task's ID.
type Key struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

func (k Key) String() string { return string(k.Kind) + "/" + k.Name }

// Entry is the last word on a key. It is stored and sent as JSON.
type Entry struct {
	Key
	// Stamp is in Unix nanoseconds, and later than that of the entry which its author replaced, whatever the clocks say.
	Stamp int64 `json:"stamp"`
	// Author is the ID of the node that wrote it.
	Author string `json:"author"`
	Gone   bool   `json:"gone,omitempty"`
	// ID is an image's, or a digest of a task's setup.
	ID string `json:"id,omitempty"`
	// Digest is that of a pulled image's manifest. Any other image has none.
	Digest string `json:"digest,omitempty"`
}

// Stands reports whether there is an entry, and that is no removal.
func (e Entry) Stands() bool { return e.Stamp != 0 && !e.Gone }

// IsMade reports whether it stands for an image or a task that only nodes have, and no registry.
func (e Entry) IsMade() bool { return e.Stands() && e.ID != "" && e.Digest == "" }

func (e Entry) replaces(old Entry) bool {
	return cmp.Or(cmp.Compare(e.Stamp, old.Stamp), cmp.Compare(e.Author, old.Author)) > 0
}

func (e Entry) hash() uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", e.Key, e.Stamp, e.Author))
	return binary.BigEndian.Uint64(sum[:])
}

// State is how far a table is.
type State struct {
	// Run tells this table's Seq from that of an earlier process.
	Run string `json:"run,omitempty"`
	// Seq counts the changes.
	Seq int64 `json:"seq,omitempty"`
	// Digest is the same for tables with the same entries.
	Digest uint64 `json:"digest,omitempty"`
}

// Table is safe for concurrent use.
type Table struct {
	author string
	file   *file // nil for a gateway's

	// writing orders the changes, and is held while they are saved. Take it before mu.
	writing sync.Mutex

	mu     sync.RWMutex
	state  State
	shared bool
	byKey  map[Key]*list.Element
	order  list.List // of change, oldest first
}

type change struct {
	Entry
	seq int64
}

// New returns an empty table that is kept in memory alone.
func New() *Table {
	return &Table{state: State{Run: rand.Text()[:8]}, byKey: map[Key]*list.Element{}}
}

// Get returns an entry with no stamp if there is none.
func (t *Table) Get(kind Kind, name string) Entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if at := t.byKey[Key{kind, name}]; at != nil {
		return at.Value.(change).Entry
	}
	return Entry{Key: Key{kind, name}}
}

// State changes with each entry.
func (t *Table) State() State {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.state
}

// IsShared reports whether the table has ever been part of a cluster.
func (t *Table) IsShared() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.shared
}

// Since returns the entries that have changed after a state, oldest first. After one of another run, that is all.
func (t *Table) Since(then State) (entries []Entry, now State) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	first := t.order.Front()
	if then.Run == t.state.Run {
		first = nil
		for at := t.order.Back(); at != nil && at.Value.(change).seq > then.Seq; at = at.Prev() {
			first = at
		}
	}
	for at := first; at != nil; at = at.Next() {
		entries = append(entries, at.Value.(change).Entry)
	}
	return entries, t.state
}

// Set stamps entries as this node's word. Outside a cluster it does nothing.
func (t *Table) Set(entries ...Entry) error {
	if !t.IsShared() {
		return nil
	}
	t.writing.Lock()
	defer t.writing.Unlock()
	for i, e := range entries {
		entries[i].Author, entries[i].Stamp = t.author, max(time.Now().UnixNano(), t.Get(e.Kind, e.Name).Stamp+1)
	}
	return t.store(entries)
}

// Merge takes those of another table's entries that win, and returns them. It makes the table part of a cluster.
func (t *Table) Merge(entries []Entry) (won []Entry, _ error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	for _, e := range entries {
		if e.replaces(t.Get(e.Kind, e.Name)) {
			won = append(won, e)
		}
	}
	if err := t.store(won); err != nil {
		return nil, err
	}
	return won, nil
}

// store needs t.writing.
func (t *Table) store(entries []Entry) error {
	if t.file != nil && len(entries) > 0 {
		if err := t.file.save(entries); err != nil {
			return fmt.Errorf("record the cluster's names: %w", err)
		}
	}
	t.take(entries)
	return nil
}

func (t *Table) take(entries []Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.shared = true
	for _, e := range entries {
		if old := t.byKey[e.Key]; old != nil {
			t.state.Digest -= t.order.Remove(old).(change).hash()
		}
		t.state.Seq++
		t.state.Digest += e.hash()
		t.byKey[e.Key] = t.order.PushBack(change{e, t.state.Seq})
	}
}

package logs

import (
	"slices"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

const recentLines = 10_000

// Recent keeps the latest lines in memory, for a process that has no disk. The zero value is ready.
type Recent struct {
	mu sync.Mutex
	// Debug lines are kept apart, or the creates that an outage fails would push out the line about its cause.
	debug, others ring
}

type ring struct {
	entries []api.LogEntry
	oldest  int
}

func (r *ring) add(entry api.LogEntry) {
	if len(r.entries) < recentLines {
		r.entries = append(r.entries, entry)
		return
	}
	r.entries[r.oldest], r.oldest = entry, (r.oldest+1)%recentLines
}

// Add is a Sink.
func (r *Recent) Add(entry api.LogEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry.Level == api.LogDebug {
		r.debug.add(entry)
	} else {
		r.others.add(entry)
	}
}

// Search returns one page. It matches a copy, so that a search for a text holds up no caller that logs.
func (r *Recent) Search(q *Query) *api.LogList {
	r.mu.Lock()
	entries := slices.Concat(r.debug.entries, r.others.entries)
	r.mu.Unlock()
	return q.Merge(&api.LogList{Entries: slices.DeleteFunc(entries, func(e api.LogEntry) bool { return !q.matches(&e) })})
}

package logs

import (
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

const recentLines = 10_000

// Recent keeps the latest lines in memory, for a process that has no disk. The zero value is ready.
type Recent struct {
	mu      sync.Mutex
	entries []api.LogEntry
	oldest  int
}

// Add is a Sink.
func (r *Recent) Add(entry api.LogEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries) < recentLines {
		r.entries = append(r.entries, entry)
		return
	}
	r.entries[r.oldest], r.oldest = entry, (r.oldest+1)%recentLines
}

// Search returns one page.
func (r *Recent) Search(q *Query) *api.LogList {
	var found api.LogList
	r.mu.Lock()
	for i := range r.entries {
		if q.matches(&r.entries[i]) {
			found.Entries = append(found.Entries, r.entries[i])
		}
	}
	r.mu.Unlock()
	return q.Merge(&found)
}

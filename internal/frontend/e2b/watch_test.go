package e2b

import (
	"strconv"
	"testing"
)

func TestEndedWatchersGiveWayOldestFirst(t *testing.T) {
	const count, fitting = 100, maxEndedBytes / maxUnreadBytes
	var all watchers
	keyOf := func(i int) watcherKey { return watcherKey{"sandbox", strconv.Itoa(i)} }
	for i := range count {
		all.Store(keyOf(i), new(watcher))
		all.keepEnded(keyOf(i), maxUnreadBytes)
	}
	for i := range count {
		if _, kept := all.Load(keyOf(i)); kept != (i >= count-fitting) {
			t.Errorf("watcher %d of %d, with room for %d: kept is %v", i, count, fitting, kept)
		}
	}
}

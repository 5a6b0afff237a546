// Package userns says what a node's own user namespace leaves it: which IDs, and which marks on its layers.
package userns

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

// Nobody stands for an owner that a sandbox's IDs do not reach. Fewer IDs than would hold it count as one.
const Nobody = 65534

// Space is the IDs of a user namespace.
type Space struct {
	// UIDs and GIDs are its maps, as the kernel prints them. Both are empty for the host's root.
	UIDs, GIDs string
	// Count is how many IDs, from 0 up, a sandbox has.
	Count int
}

// Own returns this process's.
var Own = sync.OnceValue(func() Space {
	uids, _ := os.ReadFile("/proc/self/uid_map") // a kernel without it has no user namespaces
	if text := strings.Join(strings.Fields(string(uids)), " "); text == "" || text == "0 0 4294967295" || os.Geteuid() != 0 {
		return Space{Count: api.MaxID + 1}
	}
	gids, _ := os.ReadFile("/proc/self/gid_map")
	return spaceOf(string(uids), string(gids))
})

func spaceOf(uids, gids string) Space {
	_, users := mirror(uids, api.MaxID+1)
	_, groups := mirror(gids, api.MaxID+1)
	if min(users, groups) <= Nobody {
		return Space{uids, gids, 1}
	}
	return Space{uids, gids, min(users, groups)}
}

// Rootless reports whether this process is root in a user namespace only.
func Rootless() bool { return Own().UIDs != "" }

// Unprivileged reports whether this process is anyone but the host's root.
func Unprivileged() bool { return os.Geteuid() != 0 || Rootless() }

// Mirrors returns the maps under which a namespace within this one has the same IDs.
func (s Space) Mirrors() (uids, gids string) {
	uids, _ = mirror(s.UIDs, s.Count)
	gids, _ = mirror(s.GIDs, s.Count)
	return uids, gids
}

// mirror maps to themselves the IDs from 0 to the first gap, or to most. The kernel takes no line that spans two of the parent's.
func mirror(idMap string, most int) (lines string, count int) {
	lengths := map[int]int{}
	for line := range strings.Lines(idMap) {
		var inside, outside, length int
		if _, err := fmt.Sscan(line, &inside, &outside, &length); err == nil {
			lengths[inside] = length
		}
	}
	for count < most && lengths[count] > 0 {
		length := min(lengths[count], most-count)
		lines += fmt.Sprintf("%d %d %d\n", count, count, length)
		count += length
	}
	return lines, count
}

// Owner returns the ID under which a file of that user or group is kept.
func Owner(id int) int {
	switch count := Own().Count; {
	case id >= 0 && id < count:
		return id
	case count == 1:
		return 0
	}
	return Nobody
}

// The names of overlayfs's attributes start with the first for root, and with the second for anyone else.
const (
	TrustedMarks = "trusted.overlay."
	UserMarks    = "user.overlay."
)

// Mark returns the name of one of overlayfs's attributes, such as opaque, on this node's layers.
func Mark(name string) string {
	if Rootless() {
		return UserMarks + name
	}
	return TrustedMarks + name
}

package guest

import (
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// idCount is how many user and group IDs the sandbox has. A rootless node gives fewer, and maybe one. It is set at the start.
var idCount uint32 = api.MaxID + 1

// keptAs returns the ID that an uploaded file gets for its owner or group.
func keptAs(id int64) int {
	const nobody = 65534
	switch {
	case id < int64(idCount):
		return int(id)
	case idCount == 1:
		return 0
	}
	return nobody
}

// withinIDs refuses a user that the sandbox has no ID for, and drops such further groups.
func (u *user) withinIDs() (*user, error) {
	switch {
	case max(u.uid, u.gid) < idCount:
		u.groups = slices.DeleteFunc(u.groups, func(gid uint32) bool { return gid >= idCount })
		return u, nil
	case idCount == 1:
		return nil, api.Errorf(api.CodeHostUnsupported, "this node waives users, so nothing can run as %d:%d: ask for the user root, or see `sandlot doctor`", u.uid, u.gid)
	}
	return nil, api.Errorf(api.CodeHostUnsupported, "this rootless node has the IDs up to %d, so nothing can run as %d:%d", idCount-1, u.uid, u.gid)
}

package userns

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestASandboxGetsTheIDsUpToTheFirstGap(t *testing.T) {
	const usual = "         0       1000          1\n         1     100000      65536\n"
	for _, c := range []struct {
		uids, gids, mirrored string
		count                int
	}{
		{usual, usual, "0 0 1\n1 1 65536\n", 65537},
		{"1 100000 65536\n0 1000 1\n70000 5 9\n", usual, "0 0 1\n1 1 65536\n", 65537},
		{usual, "0 1000 1\n", "0 0 1\n", 1},
		{"0 1000 1\n1 100000 1000\n", usual, "0 0 1\n", 1},
		{"0 100000 999999\n", "0 100000 999999\n", "0 0 262144\n", api.MaxID + 1},
	} {
		space := spaceOf(c.uids, c.gids)
		if mirrored, _ := space.Mirrors(); mirrored != c.mirrored || space.Count != c.count {
			t.Errorf("%q and %q: %d IDs, as %q", c.uids, c.gids, space.Count, mirrored)
		}
	}
}

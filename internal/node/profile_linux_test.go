package node_test

import (
	"encoding/json"
	"os"
	"testing"

	docker "github.com/moby/profiles/seccomp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// liberties prints those that a command has.
const liberties = `
try() { name=$1; shift; ("$@") >/dev/null 2>&1 && echo -n "$name "; }
try tmp touch /tmp/f; try work mkdir -p /work/a; try etc touch /etc/f; try usr touch /usr/bin/f; try chroot chroot / true
try trace strace true; try privileges grep -q 'NoNewPrivs:.0' /proc/self/status; try link sh -c 'mv /bin /moved && /moved/mv /moved /bin'; true`

func TestTheStrictProfileHoldsThroughForksAndResets(t *testing.T) {
	image := testenv.DebianImage(t)
	testenv.CRIU(t)
	n := nodetest.Open(t)
	must(n.ImportImage(t.Context(), "debian", must(os.Open(image))))
	want(t, sh(t, n, create(t, n, api.CreateRequest{Image: "debian"}), liberties), "tmp work etc usr chroot trace privileges link")
	for _, image := range []string{"debian", api.HostImage} {
		id := create(t, n, api.CreateRequest{Image: image, Profile: api.ProfileStrict})
		want(t, inShell(t, n, id, liberties), "tmp work ")
		fork, snap := forkOf(t, n, id, true), snapshotOf(t, n, id, api.SnapshotRequest{Memory: true})
		want(t, inShell(t, n, fork, liberties), "tmp work ")
		must(n.Reset(t.Context(), id, api.ResetRequest{}))
		for _, id := range []string{id, fork, create(t, n, api.CreateRequest{Snapshot: snap, FilesOnly: true})} {
			want(t, sh(t, n, id, liberties), "tmp work")
		}
		wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Snapshot: snap, Profile: api.ProfileDefault})), api.CodeInvalidRequest, api.BlameClient)
	}
}

func TestACustomProfileNarrowsTheFilter(t *testing.T) {
	n := nodetest.Open(t)
	want(t, sh(t, n, create(t, n, api.CreateRequest{Seccomp: must(json.Marshal(docker.DefaultProfile()))}), "python3 -c 'print(1)'; grep filters /proc/self/status"), "1\nSeccomp_filters:\t2")

	// Each comparison is tried on an offset below, at and above a value whose two halves both matter.
	const seek = `python3 -c '
import os
fd = os.open("/dev/zero", 0)
for offset in 9, (1 << 32) + 4, (1 << 32) + 5, (1 << 32) + 6, 2 << 32:
    try: os.lseek(fd, offset, os.SEEK_HOLE); print(end=".")
    except OSError as error: print(end=str(error.errno))'; unshare -U true 2>/dev/null || echo " refused"`
	for op, refused := range map[string]string{"EQ": "..7..", "NE": "77.77", "LT": "77...", "LE": "777..", "GT": "...77", "GE": "..777"} {
		profile := `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["lseek", "vm86"], "action": "SCMP_ACT_ERRNO", "errnoRet": 7,
			"args": [{"index": 1, "op": "SCMP_CMP_` + op + `", "value": 4294967301}, {"index": 2, "op": "SCMP_CMP_MASKED_EQ", "value": 4, "valueTwo": 4}]}]}`
		want(t, sh(t, n, create(t, n, api.CreateRequest{Seccomp: []byte(profile)}), seek), refused+" refused")
	}
	for _, bad := range []string{`{}`, `[]`, `{"defaultAction": "SCMP_ACT_NOTIFY"}`, `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [null]}`,
		`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["read"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 6, "op": "SCMP_CMP_EQ"}]}]}`} {
		wantError(t, errorOf(n.Create(t.Context(), api.CreateRequest{Seccomp: []byte(bad)})), api.CodeInvalidRequest, api.BlameClient)
	}
}

package rootless_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/demo"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/testenv/ordinary"
)

func TestCommandsWithoutRoot(t *testing.T) {
	for _, kind := range []string{"NoCgroup", "Nothing"} {
		t.Run(kind, func(t *testing.T) {
			a := newAccount(t, everyKind[kind])
			defer func() { _, _ = a.try("sandlot ls -q | xargs -r sandlot rm") }() // after a failure
			a.checkWaivers()
			a.checkUnsafeSettings()
			a.want("echo in | sandlot run -- sh -c 'cat; id -u; uname -n; exit 3' || echo $?", "in\n0\nsandlot\n3")
			a.want(`mkdir -p .config/sandlot; echo "node: {waive: [$SANDLOT_WAIVE]}" > .config/sandlot/config.yaml
				SANDLOT_WAIVE= sandlot run -- grep CapEff /proc/self/status; rm -r .config`, "CapEff:\t00000000a80405fb")
			a.checkSandboxLivesOn()
			a.checkImage()
			if a.subordinates {
				a.want("sandlot run --user user -- id -u", "1000")
				a.refused("SANDLOT_WAIVE=$SANDLOT_WAIVE,users sandlot ls", "written under other IDs")
				a.refused("rm -r .local", "Permission denied")
			} else {
				a.refused("sandlot run --user user -- true", "waives users")
			}
			a.want("sandlot unshare -- rm -r .local; ls -A", "")
		})
	}
}

func (a *account) checkWaivers() {
	line := "export SANDLOT_WAIVE=" + strings.Join(a.waivers(), ",")
	a.refused("SANDLOT_WAIVE= sandlot run true", line)
	a.refused("SANDLOT_WAIVE=${SANDLOT_WAIVE%,*} sandlot serve --listen 127.0.0.1:0", "hard link parts it", line)
	a.refused("sandlot serve --listen 127.0.0.1:0 --runtimes gvisor", "a rootless node has no gvisor")
	remedies := []string{line, "systemd-run --user --scope -p Delegate=yes"}
	if !a.subordinates {
		remedies = append(remedies, "sudo usermod --add-subuids 100000-165535")
	}
	a.refused("SANDLOT_WAIVE= sandlot doctor", remedies...)
	a.want("sandlot doctor | grep -c '^ok .*a real sandbox'; ls -A .local/state", "1\nsandlot")
}

func (a *account) checkUnsafeSettings() {
	a.refused("echo 'node: {require-signatures: true}' | timeout 60 sandlot serve --listen 127.0.0.1:0 --config /dev/stdin", "must be a regular file")
	open, theirs := a.Dir+"/open", a.Dir+"/theirs"
	check(a.T, errors.Join(os.Mkdir(open, 0o777), os.Chmod(open, 0o777), os.Mkdir(theirs, 0o770), os.Chmod(theirs, 0o770), os.Chown(theirs, ordinary.ID+1, ordinary.ID)))
	for _, dir := range []string{open, theirs} {
		a.refused("SANDLOT_DATA='"+dir+"' sandlot ls", "a data directory of your own")
	}
}

// checkSandboxLivesOn has a node of its own for each command, and no process in the namespace between them.
func (a *account) checkSandboxLivesOn() {
	var made struct {
		ID      string
		Waivers []string
	}
	check(a.T, json.Unmarshal([]byte(a.sh("sandlot create --json")), &made))
	if !slices.Equal(made.Waivers, a.waivers()) {
		a.Errorf("its record has the waivers %q", made.Waivers)
	}
	a.want("id="+made.ID+`
		sandlot exec $id -c 'echo kept > /tmp/f; rm -r /var; mkdir /var; sleep 900 >/dev/null 2>&1 &'
		sandlot exec $id -c 'mkdir -p /a/in /b; touch /a/in/1 /b/2'; sandlot snapshot create $id >/dev/null
		sandlot exec $id -c 'mv /a /c; mv /b /a'
		sandlot pause $id >/dev/null; sandlot resume $id >/dev/null
		sandlot exec $id -c 'ps -o state= -C sleep | tr RD SS'
		sandlot exec $(sandlot fork $id) -c 'cat /tmp/f; ls /var; find /[abc] -type f'`, "S\nkept\n/a/2\n/c/in/1")
	a.refused("sandlot snapshot create --memory "+made.ID, "a rootless node has no memory snapshots")
	a.want("sandlot rm $(sandlot ls -q) >/dev/null; sandlot ls -q; ls .local/state/sandlot/runtime/disks", "")
}

func (a *account) checkImage() {
	a.Put("image.tar", string(it.OCIArchive(a, it.Tagged{Tag: "layered", Image: it.Image{Layers: [][]byte{
		it.Tar(a, it.Dir("d"), it.File("d/old", ""), it.File("gone", ""), it.Dir("theirs").WithOwner(42, 43), it.File("theirs/high", "").WithOwner(70000, 7).WithMode(0)),
		it.Tar(a, it.Whiteout("gone"), it.Dir("d"), it.Opaque("d"), it.File("d/new", "").WithRecord("SCHILY.acl.access", "user::rw-,user:70000:r--,group::r--,mask::r--,other::---")),
	}}})))
	owners := "0/0 0/0"
	if a.subordinates {
		owners = "42/43 65534/7"
	}
	a.want(fmt.Sprintf(`sandlot image import '%s/image.tar' layered >/dev/null; id=$(sandlot create --image layered)
		sandlot cp $id:/ - > root.tar; sandlot rm $id >/dev/null
		tar tf root.tar | grep -e /d/. -e gone; tar tvf root.tar --numeric-owner | awk '/theirs/ { print $2 }' | xargs; rm root.tar`, a.Dir), "./d/new\n"+owners)
}

func TestDemoWithoutRoot(t *testing.T) {
	for kind, g := range everyKind {
		t.Run(kind, func(t *testing.T) {
			a := newAccount(t, g)
			var report demo.Report
			check(t, json.Unmarshal([]byte(a.sh("SANDLOT_WAIVE= sandlot demo --json --programs 12")), &report))
			var stated, untried []string
			for _, w := range report.Waivers {
				stated = append(stated, w.Name)
			}
			for _, m := range report.Mischief {
				if !m.Contained {
					untried = append(untried, m.Name)
				}
			}
			want := []string{"memory hog", "disk filler"}
			if g.cgroup {
				want = want[1:]
			}
			if !report.OK || len(report.Tasks) != 5 || !slices.Equal(untried, want) || !slices.Equal(stated, append(g.waivers(), "verdict-guard")) {
				t.Errorf("got %+v", report)
			}
			a.want("ls -A", "")
		})
	}
}

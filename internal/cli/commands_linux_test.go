package cli_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func TestSandboxLivesBetweenCommands(t *testing.T) {
	u := newUser(t)
	id := u.ok("create", "--label", "note=a\tb\n\x1b[2J", "--label", "task=x", "--memory-mb", "128")
	other := parse[api.Sandbox](t, u.ok("create", "--json")).ID

	u.ok("exec", id, "-c", "echo kept > /tmp/f; sleep 900 &")
	equal(t, "flags before the ID", u.ok("exec", "--cwd", "/tmp", id, "--", "cat", "f"), "kept")
	equal(t, "flags after the ID", u.ok("exec", id, "--cwd", "/tmp", "--", "cat", "--", "f"), "kept")
	u.ok("exec", id, "-c", "grep -qsx sleep /proc/*/comm")

	equal(t, "by label", u.ok("ls", "-q", "-l", "task=x"), id)
	if table := u.ok("ls"); strings.Count(table, "\n") != 2 || !strings.Contains(table, `note=a\tb\n\x1b[2J,task=x`) {
		t.Errorf("the table is\n%s", table)
	}
	s := parse[api.Sandbox](t, u.ok("ttl", "--json", id, "48h"))
	equal(t, "life", s.ExpiresAt.Sub(s.CreatedAt).Round(time.Hour), 48*time.Hour)
	equal(t, "info", parse[api.NodeInfo](t, u.ok("info", "--json")).Sandboxes, 2)

	equal(t, "rm", u.ok("rm", "--json", id, other), `{"removed":["`+id+`","`+other+`"]}`)
	equal(t, "ls", u.ok("ls", "--json"), `{"sandboxes":[],"next":""}`)
}

func TestCopy(t *testing.T) {
	equal(t, "output", newUser(t).script(`
		id=$($sandlot create)
		mkdir src; echo one > src/f; chmod 4755 src/f
		$sandlot cp src $id:/work
		tar -c src | $sandlot cp - $id:/work/streamed
		$sandlot cp $id:/work/streamed - | tar -xO
		$sandlot cp $id:/work/f plain
		$sandlot cp --keep-privileged $id:/work/f privileged
		stat -c %a plain privileged`), "one\n755\n4755\n")
}

func TestImages(t *testing.T) {
	u := newUser(t)
	equal(t, "output", u.script(`
		echo tiny > mark; tar -czf root.tgz mark
		$sandlot image import root.tgz first > /dev/null
		tar -c mark root.tgz | $sandlot image import - second > /dev/null
		id=$($sandlot create --image second)
		$sandlot cp $id:/mark - | tar -xO
		$sandlot image rm first second 2> /dev/null || echo refused
		$sandlot image ls | cut -d ' ' -f 1 | grep -v host`), "tiny\nrefused\nNAME\nsecond\n")
}

func TestPullAndPushDrawABarOnlyOnATerminal(t *testing.T) {
	registry := imagetest.StartRegistry(t)
	u := newUser(t).with("SANDLOT_NO_PULL=0", "SANDLOT_DEFAULT_REGISTRY="+registry.Host)
	for _, name := range []string{"piped", "watched"} {
		registry.Push(t, name, imagetest.Image{Layers: [][]byte{imagetest.Tar(t, imagetest.File("mark", name))}})
	}
	equal(t, "source", parse[api.Image](t, u.ok("image", "pull", "--json", "piped")).Source, "registry")

	for _, args := range [][]string{{"image", "pull", "watched"}, {"image", "push", "piped", "watched:again"}} {
		screen, device := openTerminal(t)
		cmd := u.command(args...)
		cmd.Stderr = device
		check(t, cmd.Run())
		device.Close()
		drawn, _ := io.ReadAll(screen) // a terminal ends with an error
		if !strings.Contains(string(drawn), "watched") || !strings.Contains(string(drawn), "%") {
			t.Errorf("%s drew %q", args[1], drawn)
		}
	}
}

package e2b_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

func TestBaseGivesAnImageTheAccount(t *testing.T) {
	r := newRig(t)
	baseOf := func(name string, entries ...it.Entry) *sandbox {
		image := imageWithoutBash(t)
		image.Config.Env, image.Layers = []string{"PATH=/opt/bin:/usr/local/bin:/bin"}, append(image.Layers, it.Tar(t, entries...))
		must(r.node.ImportImage(t.Context(), name, bytes.NewReader(it.DockerArchive(t, it.Tagged{Tag: name + ":latest", Image: image}))))
		return r.restarted(func(o *e2b.Options) { o.BaseImage = name }).from("base")
	}
	const root = "root:x:0:0::/root:/bin/sh\n"

	s := baseOf("taken",
		it.File("etc/passwd", root+"node:x:1000:1000::/:/bin/sh"), it.File("etc/group", "root:x:0:\nstaff:x:1001:"), it.File("etc/shadow", "root:*:::::::"),
		it.File("etc/skel/.rc", ""), it.File("etc/profile", "PATH=/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n"))
	r.equal("a new account", s.sh("id; id -u node; stat -c %U ~ ~/.rc; sudo cut -d: -f1 /etc/shadow; touch /code/f"),
		"uid=1002(user) gid=1002(user) groups=1002(user)\n1000\nuser\nuser\nroot\nuser\n")
	r.equal("a login shell's PATH", s.sh(`sh -lc 'echo $PATH'`), "/opt/bin:/usr/local/bin:/bin\n")

	s = baseOf("equipped",
		it.File("etc/passwd", root+"user:x:7:7::/tmp:/bin/sh\n"), it.File("etc/sudoers", "@includedir /etc/sudoers.d\n"),
		it.File("bin/sudo", "#!/bin/sh\necho its own\n").WithMode(0o755))
	r.equal("an account that it has", s.sh("echo $(id -u) ~; sudo; stat -c %a /etc/sudoers.d/user"), "7 /tmp\nits own\n440\n")

	r.restarted(func(o *e2b.Options) { o.BaseImage = "absent" }).fails(404, "POST /sandboxes", "", `the template base of the image "absent"`)
}

func TestTheGuestServesAsSudo(t *testing.T) {
	s := newRig(t).from("base")
	for command, want := range map[string]string{
		"command -v sudo": "/usr/local/bin/sudo",
		"sudo -n -S -p ask -- sh -c 'id -ru; id -G'":          "0 0",
		"sudo -u nobody id -un; sudo --user=#65534 id -u":     "nobody 65534",
		"sudo -uuser -g root id -gn":                          "root",
		"sudo printenv HOME USER SUDO_USER":                   "/root root user",
		"A=1 B=2 sudo C=3 sh -c 'echo $A$B$C'":                "3",
		"A=1 B=2 sudo --preserve-env=B sh -c 'echo $A$B'":     "2",
		"A=1 sudo -E printenv A HOME; sudo -EH printenv HOME": "1 /home/user /root",
		"cd /tmp; sudo pwd; sudo -i pwd; echo pwd | sudo -s":  "/tmp /root /tmp",
		"sudo -s echo 'a;b'; sudo -v && sudo -k":              "a;b",
		"sudo sh -c 'exit 7'; echo $?":                        "7",
	} {
		s.equal(command, strings.Join(strings.Fields(s.sh(command)), " "), want)
	}
	for command, cause := range map[string]string{
		"sudo": "give a command", "sudo -u": "needs a value", "sudo -l": "-l is not among", "sudo --edit f": "--edit is not among",
		"sudo -u ghost true": "ghost", "sudo absent": "absent: command not found", "sudo -u nobody sudo true": "only root and user",
	} {
		if result := must(s.node.Exec(t.Context(), s.id, api.ExecRequest{Command: command})); result.OK() || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: got %+v, want a failure with %q", command, result, cause)
		}
	}
}

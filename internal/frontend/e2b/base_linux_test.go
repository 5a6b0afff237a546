package e2b_test

import (
	"bytes"
	"testing"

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

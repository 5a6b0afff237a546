package runtimetest

import (
	"os"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func importDebian(t *trial) {
	file, err := os.Open(testenv.DebianImage(t))
	t.ok(err)
	defer file.Close()
	_, err = t.svc.ImportImage(t.Context(), "debian", file)
	t.ok(err)
}

// debian returns a sandbox that has a user dev who may use sudo.
func (t *trial) debian() *box {
	b := t.create(api.CreateRequest{Image: "debian", MemoryMB: 2048})
	b.sh("useradd -m -G sudo dev && echo '%sudo ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/dev")
	return b
}

func asDev(text string) api.ExecRequest {
	return api.ExecRequest{Command: text, User: "dev", Cwd: "/home/dev"}
}

var debianChecks = []check{
	{"SudoAndSuWork", func(t *trial) {
		b := t.debian()
		if result := b.exec(asDev("id -Gn; sudo id -un; sudo -u nobody id -un")); result.Stdout != "dev sudo\nroot\nnobody\n" || result.Stderr != "" {
			t.Errorf("got %+v", result)
		}
		b.want("su - dev -c pwd; runuser -u dev -- id -un", "/home/dev\ndev")
	}},
	{"AptInstallsAndRemoves", func(t *trial) {
		b := t.debian()
		b.sh(`set -e; mkdir -p /repo /p/DEBIAN /p/usr/bin; cd /repo
			printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n' > /p/DEBIAN/control
			printf '#!/bin/sh\nuseradd --system greeter\n' > /p/DEBIAN/postinst; printf '#!/bin/sh\necho hello\n' > /p/usr/bin/greet
			chmod +x /p/DEBIAN/postinst /p/usr/bin/greet; dpkg-deb -b /p greet.deb; dpkg-scanpackages . > Packages
			rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*; echo 'deb [trusted=yes] http://127.0.0.1:8000 ./' > /etc/apt/sources.list
			python3 -m http.server 8000 --bind 127.0.0.1 &
			until (: </dev/tcp/127.0.0.1/8000); do sleep 0.05; done`)
		b.wantOf(asDev("(sudo apt-get update && sudo apt-get install -y greet && sudo apt-get purge -y strace) >&2; greet; id -un greeter; command -v strace; true"), "hello\ngreeter")
	}},
	{"CompilersAndDebuggersWork", func(t *trial) {
		b := t.debian()
		t.ok(t.svc.WriteFile(t.Context(), b.id, "/home/dev/main.c", strings.NewReader(`#include <pthread.h>
			#include <stdio.h>
			void *work(void *answer) { printf("%ld\n", (long)answer); return 0; }
			int main(void) { pthread_t t; pthread_create(&t, 0, work, (void *)42); return pthread_join(t, 0); }`), api.FileOptions{User: "dev"}))
		b.wantOf(asDev("make -s main CFLAGS=-g && ./main && cc -fsanitize=address -o checked main.c && ./checked"), "42\n42")
		for _, user := range []string{"dev", "root"} {
			req := asDev("strace -f -e trace=write ./main 2>&1 | grep -c 'write(1, \"42'; gdb -batch -ex 'break work' -ex run -ex 'print/d answer' ./main 2>&1 | grep '^\\$1'")
			req.User = user
			b.wantOf(req, "1\n$1 = 42")
		}
	}},
	{"AddressesCanBeFixed", func(t *trial) { t.debian().want("setarch -R cat /proc/self/personality", "00040000") }},
	{"ToolsSetOwnersAndAttributes", func(t *trial) {
		t.debian().want(`cd /tmp; cp /bin/true f; chown 70000:70001 f; setcap cap_chown=ep f; setfattr -n user.a -v b f
			tar --xattrs --xattrs-include='*' -cf t.tar f; rm f; tar --xattrs --xattrs-include='*' -xf t.tar
			stat -c %u:%g f; getcap f; getfattr --only-values -n user.a f`, "70000:70001\nf cap_chown=ep\nb")
	}},
	{"ChromiumRendersAPage", func(t *trial) {
		t.debian().want(`echo '<body><script>document.body.textContent = 6 * 7</script>' > /tmp/page.html
			chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update --no-first-run \
				--screenshot=/tmp/page.png --dump-dom file:///tmp/page.html 2>/dev/null | grep -o '<body>42'; head -c 4 /tmp/page.png | tail -c 3`, "<body>42\nPNG")
	}},
}

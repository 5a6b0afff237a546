package installtest

import (
	"os"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestUnderSystemd(t *testing.T) {
	if os.Getenv("SANDLOT_TEST_DISPOSABLE_MACHINE") != "1" {
		t.Skip("it installs into /, so only make test-systemd runs it, in a VM")
	}
	s := newShell(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.run(`journalctl -n 60 --no-pager; systemd-cgls --no-pager`))
		}
	})
	s.run(`dpkg --install $built/sandlot_1_*.deb`)
	s.want(`systemctl is-enabled sandlot; systemctl is-active sandlot`, "enabled\nactive")
	s.want(`systemd-analyze verify --man=no sandlot.service sandlot-sandboxes.service 2>&1`, "")
	s = s.with("SANDLOT_URL=http://127.0.0.1:7070", "SANDLOT_API_KEY="+s.run(`cat /var/lib/sandlot/api-key`))
	// The idle one has an empty cgroup, such as systemd prunes.
	s = s.with("busy="+s.run(`sandlot create`), "idle="+s.run(`sandlot create --memory-mb 64`))
	s.run(`sandlot exec $busy -c 'sleep 9000 >/dev/null 2>&1 & echo $! >/tmp/pid'`)
	s.run(`grep -q ':/sandlot-sandboxes.service/sandlot-' /proc/$(pgrep -fx 'sleep 9000')/cgroup`)
	s.run(`echo '  pool: 1' >>/etc/sandlot/config.yaml`)

	const mainPID = `systemctl show --property MainPID --value sandlot`
	for _, upset := range []string{
		`systemctl restart sandlot`,
		`systemctl stop sandlot; systemctl daemon-reload; systemctl daemon-reexec; systemctl start sandlot`,
		`kill -KILL $(` + mainPID + `)`,
		`dpkg --install $built/sandlot_2_*.deb`,
	} {
		before := s.run(mainPID)
		s.run(upset)
		testenv.Eventually(t, "a new node runs after "+upset, func() bool {
			now := s.run(mainPID)
			return now != before && now != "0" && s.run(`systemctl is-active sandlot || true`) == "active"
		})
		s.want(`sandlot exec $busy -c 'cat /proc/$(cat /tmp/pid)/comm'; sandlot exec $idle -- echo awake`, "sleep\nawake")
	}
	s.want(`readlink /proc/$(`+mainPID+`)/exe; sandlot info | grep -o 'of . ready'; sandlot run -- echo new`, "/usr/bin/sandlot\nof 1 ready\nnew")
	s.wantFailure(`sandlot exec $idle -- python3 -c 'b"x" * (128 << 20)'`, "memory")
	s.wantFailure(`systemctl restart sandlot-sandboxes`, "refused")
	s.want(`journalctl --sync; journalctl -u sandlot | grep -c 'listening on'`, "5")

	s.run(`dpkg --purge sandlot`)
	testenv.Eventually(t, "the sandboxes are gone", func() bool {
		return s.run(`pgrep -f '^sleep 9000|^sandlot|^/usr/bin/sandlot' || true; find /sys/fs/cgroup -path '*/sandlot-*/cgroup.procs' -exec cat {} + || true`) == ""
	})
	s.want(`find /etc -name '*sandlot*'; ls /var/lib/sandlot/api-key`, "/var/lib/sandlot/api-key")
}

package installtest

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/testenv"
	"github.com/sandlot-rl/sandlot/internal/version"
)

func TestInstallFromAnArchive(t *testing.T) {
	needsCheckout(t)
	t.Parallel()
	s := newShell(t).withPrivateNode()
	s.run(`"$checkout/scripts/package" archive ` + platform + ` "$built" dist; tar -xzf dist/*.tar.gz`)
	s = s.with("home=sandlot-" + version.Release + "-" + strings.ReplaceAll(platform, "/", "-"))
	s.want(`ln -s $home/sandlot . && ./sandlot run -- echo through a link`, "through a link")
	s.want(`source $home/completions/sandlot.bash; complete -p sandlot | grep -c __start_sandlot`, "1")
	s.want(`cd $home/docs && grep -o '\.\./deploy/[^)]*' alerts.md | xargs ls`, "../deploy/grafana/sandlot.json\n../deploy/prometheus/alerts.yaml")
}

// TestInstallFromTheDebianPackage has dpkg work on a private root, and does systemd's part itself. TestUnderSystemd has the real one.
func TestInstallFromTheDebianPackage(t *testing.T) {
	needsCheckout(t)
	t.Parallel()
	testenv.Program(t, "deb-systemd-helper")
	if !testenv.InOwnNamespaces(t) {
		return
	}
	// Not even a faulty script of the package can then reach this machine's services.
	check(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	for _, dir := range []string{"/etc", "/var/lib"} {
		check(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
		check(t, unix.Mount("", dir, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
	s := newShell(t)
	s = s.with("SANDLOT_CONFIG=root/etc/sandlot/config.yaml", "PATH="+s.dir+"/root/usr/bin:"+os.Getenv("PATH")+":/usr/sbin:/sbin")
	const dpkg = `dpkg --root "$PWD/root" --log dpkg.log --force-script-chrootless `
	const enabled = `root/etc/systemd/system/multi-user.target.wants/sandlot.service`
	s.run(`"$checkout/scripts/package" deb ` + platform + ` "$built" dist; mkdir -p root/var/lib/dpkg; ` + dpkg + `--install dist/*.deb`)
	s.want(`readlink `+enabled, "/usr/lib/systemd/system/sandlot.service")
	s.want(`command -v sandlot`, s.dir+"/root/usr/bin/sandlot")

	s.run(`printf '  pool: 1\n  data: %s\n' "$PWD/data" >>$SANDLOT_CONFIG`)
	stop := s.startService()
	s = s.with("id=" + s.run(`sandlot create`))
	t.Cleanup(func() { s.withPrivateNode().run(`"$SANDLOT" rm $id`) })
	s.run(`sandlot exec $id -c 'sleep 900 >/dev/null 2>&1 & echo $! >/tmp/pid'`)

	s.run(`rm ` + enabled + `; ` + dpkg + `--install dist/*.deb`)
	s.want(`sandlot run -- echo the replaced program serves on`, "the replaced program serves on")
	stop()
	stop = s.startService()
	s.want(`sandlot exec $id -c 'cat /proc/$(cat /tmp/pid)/comm'`, "sleep")
	s.want(`sandlot info | grep -o 'of . ready'`, "of 1 ready")
	s.want(`test -L `+enabled+` || echo still disabled`, "still disabled")
	s.run(`sandlot rm $id`)
	stop()

	s.want(dpkg+`--purge sandlot >/dev/null; find root ! -type d ! -path 'root/var/lib/dpkg/*'; ls data/api-key`, "data/api-key")
}

// startService runs a server until it says that it is ready, as Type=notify does.
func (s *shell) startService() (stop func()) {
	s.t.Helper()
	socket, err := net.ListenPacket("unixgram", "@sandlot-notify")
	check(s.t, err)
	defer socket.Close()
	cmd := s.with("NOTIFY_SOCKET=@sandlot-notify").command(`exec sandlot serve`)
	cmd.Stderr = os.Stderr
	check(s.t, cmd.Start())
	news := make([]byte, 100)
	check(s.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	if n, _, err := socket.ReadFrom(news); string(news[:n]) != "READY=1" {
		s.t.Fatalf("the server said %q; %v", news[:n], err)
	}
	return func() {
		check(s.t, cmd.Process.Signal(syscall.SIGTERM))
		check(s.t, cmd.Wait())
	}
}

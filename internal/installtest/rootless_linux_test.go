package installtest

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// remedy returns the command that doctor gives for one of its checks.
func (s *shell) remedy(doctor, name string) string {
	s.t.Helper()
	var report struct {
		Checks []struct{ Name, Status, Remedy string }
	}
	check(s.t, json.Unmarshal([]byte(s.run(doctor+" --json || true")), &report))
	for _, c := range report.Checks {
		if parts := strings.Split(c.Remedy, "`"); c.Name == name && c.Status == "failed" && len(parts) > 2 {
			return parts[1]
		}
	}
	s.t.Fatalf("no command for %s in %+v", name, report)
	return ""
}

func TestDoctorsRemediesServeAUserUnderSystemd(t *testing.T) {
	if os.Getenv("SANDLOT_TEST_DISPOSABLE_MACHINE") != "1" {
		t.Skip("it adds a user, so only make test-systemd runs it, in a VM")
	}
	s := newShell(t).with("SANDLOT_WAIVE=disk-quota,disjoint-ids,directory-rename,snapshot-links")
	s.run(`useradd --create-home --uid 1000 -K SUB_UID_COUNT=0 -K SUB_GID_COUNT=0 ada; sysctl -w user.max_user_namespaces=0
		mkdir -p /etc/systemd/system/user@.service.d
		printf '[Service]\nDelegate=\nDelegate=pids memory\n' >/etc/systemd/system/user@.service.d/before-252.conf
		systemctl daemon-reload; systemctl start user@1000`)
	t.Cleanup(func() { s.run(`systemctl stop user@1000; rm -f /etc/sysctl.d/60-sandlot.conf`) })
	const ada = `cd /; setpriv --reuid ada --regid ada --init-groups env HOME=/home/ada XDG_RUNTIME_DIR=/run/user/1000 PATH=$built:$PATH `

	s.wantFailure(ada+`sandlot run true`, "user.max_user_namespaces is 0")
	s.run(s.remedy(ada+"sandlot doctor", "user namespaces"))
	s.run(s.remedy(ada+"sandlot doctor", "subordinate IDs"))
	delegated := ada + strings.TrimSuffix(s.remedy(ada+"sandlot doctor", "delegated cgroup"), "...")
	s.run(s.remedy(delegated+"doctor", "cpu controller") + `; systemctl restart user@1000`)
	s.want(delegated+`doctor | tail -n 1`, "Sandboxes can run here.")

	s = s.with("id=" + s.run(delegated+`create --cpus 0.5 --memory-mb 64`))
	s.run(ada + `systemctl --user daemon-reload`) // at which it may prune cgroups and controllers
	s.want(delegated+`exec $id --user user -c 'id -u; cat /sys/fs/cgroup/cpu.max'`, "1000\n50000 100000")
	s.wantFailure(delegated+`exec $id -- dd if=/dev/zero of=/dev/null bs=128M count=1`, "memory")
	s.run(delegated + `rm $id`)
}

package dockernode

import (
	"context"
	"slices"
	"strconv"
)

// powers let the node make namespaces, mounts, cgroups and loop devices. They are --privileged spelt out, which
// some engines cannot give where root lacks a capability. The node is made to do without CAP_SYS_RESOURCE.
var powers = []string{
	"--cap-add", "ALL", "--cap-drop", "SYS_RESOURCE", "--cgroupns", "private",
	"--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined", "--security-opt", "label=disable", "--security-opt", "systempaths=unconfined",
	// Loop devices, their control and TUN.
	"--device-cgroup-rule", "b 7:* rwm", "--device-cgroup-rule", "c 10:237 rwm", "--device-cgroup-rule", "c 10:200 rwm",
}

// prelude does what Docker has no flag for: it makes the container's own cgroups writable, and adds two devices.
const prelude = `
while read -r _ dir type _; do
	case $type in cgroup | cgroup2) mount -o remount,bind,rw "$dir" "$dir" ;; esac
done </proc/mounts
mkdir -p /dev/net
[ -e /dev/net/tun ] || mknod /dev/net/tun c 10 200
[ -e /dev/loop-control ] || mknod /dev/loop-control c 10 237
exec /usr/local/bin/sandlot "$@"`

func create(ctx context.Context, s *Settings, label string) error {
	if err := buildImage(ctx, s); err != nil {
		return err
	}
	port := ""
	if s.Port != 0 {
		port = strconv.Itoa(int(s.Port))
	}
	_, err := docker(ctx, nil, slices.Concat([]string{"create"}, powers, []string{
		"--name", name, "--label", settingsLabel + "=" + label, "--init",
		"--publish", "127.0.0.1:" + port + ":" + innerPort, "--volume", name + ":" + dataDir,
		"--entrypoint", "/bin/sh", name, "-ec", prelude, "sh",
		"serve", "--listen", ":" + innerPort, "--data", dataDir, "--copy-usr",
	}, s.Flags)...)
	return err
}

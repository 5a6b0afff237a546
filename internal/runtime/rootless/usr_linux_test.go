package rootless_test

import (
	"errors"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestTheHostImageHasNoneOfTheHostsSockets(t *testing.T) {
	testenv.Program(t, "/usr/bin/python3")
	if !testenv.InOwnNamespaces(t) {
		return
	}
	check(t, unix.Mount("overlay", "/usr", "overlay", 0, "lowerdir=/usr,upperdir="+t.TempDir()+",workdir="+t.TempDir()))
	defer func() { check(t, unix.Unmount("/usr", unix.MNT_DETACH)) }()
	listener, err := net.Listen("unix", "/usr/share/server")
	check(t, err)
	defer listener.Close()
	check(t, errors.Join(os.Chmod("/usr", 0o755), os.Chmod("/usr/share/server", 0o777),
		os.MkdirAll("/usr/src/secret", 0o755), os.Mkdir("/usr/share/mounted", 0o755), os.Mkdir("/usr/share/closed", 0o700)))
	const connect = `/usr/bin/python3 -c 'import socket; print(socket.socket(socket.AF_UNIX).connect_ex("/usr/share/server"))'`
	const look = `sandlot run -- sh -c 'find /usr/src /usr/share/mounted -mindepth 1; stat -c %a /usr/share/closed; touch /usr/new 2>&1 | grep -o Read-only'`
	const warning = "; sandlot logs | grep -o 'can reach the sockets' | uniq"
	a := newAccount(t, everyKind["Nothing"])
	a.want(connect, "0")
	a.want("sandlot run -- "+connect, "111") // ECONNREFUSED
	a.want(look+warning, "700\nRead-only")

	check(t, errors.Join(unix.Mount("tmpfs", "/usr/share/mounted", "tmpfs", 0, ""), os.Mkdir("/usr/share/mounted/secret", 0o755)))
	a.want(look+warning, "700\nRead-only\ncan reach the sockets")
}

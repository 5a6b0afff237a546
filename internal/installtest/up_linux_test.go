package installtest

import (
	"context"
	"os"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestUpRunsANodeInDocker(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "dockerd")
	testenv.Program(t, "busybox")
	if !testenv.InOwnNamespaces(t) {
		return
	}
	s := newShell(t)
	engine, err := peer.StartBridgedDocker(context.WithoutCancel(t.Context()), s.dir+"/docker")
	check(t, err)
	t.Cleanup(func() { check(t, engine.Stop()) })
	s = s.with("DOCKER_HOST="+engine.Host(), "DOCKER_CONFIG="+s.dir+"/client", "DOCKER_BUILDKIT=0", "PATH="+s.run(`echo $built`)+":"+os.Getenv("PATH"))
	s.run(`
		mkdir -p base/usr/bin base/etc && ln -s usr/bin base/bin && cp "$(command -v busybox)" base/usr/bin
		for name in sh cat echo head mkdir mknod mount tail; do ln -s busybox base/usr/bin/$name; done
		tar -cf base.tar -C base . && docker import base.tar base`)
	const up = `sandlot up --base base --packages '' `

	s.wantFailure(`PATH=/nowhere "$SANDLOT" up`, "there is no docker on PATH")
	s.wantFailure(up+`-- --data /srv`, "--data is not for a node in Docker")
	s.wantFailure(up+`-- --pol 1`, "unknown flag: --pol")
	s.want(`docker ps --all --quiet`, "")

	exports := s.run(up + `-- --pool 1 --no-pull`)
	s = s.with("exports=" + exports)
	const reach = `eval "$exports"; `
	s.want(reach+`echo $SANDLOT_URL; sandlot info | grep -E -o 'of . ready|waivers +none' | tr -s ' '`, "http://127.0.0.1:7070\nof 1 ready\nwaivers none")
	s.want(`docker port sandlot-node`, "7070/tcp -> 127.0.0.1:7070")
	s = s.with("id=" + s.run(reach+`sandlot image import base.tar kept >/dev/null; sandlot create --memory-mb 32 --disk-mb 16`))
	s.wantFailure(reach+`sandlot exec $id -c 'head -c 64000000 /dev/zero | tail -c 64000000 >/dev/null'`, "memory")
	s.wantFailure(reach+`sandlot exec $id -c 'head -c 32000000 /dev/zero | cat >/tmp/big'`, "No space left")

	// Loopback and the device of its network.
	s.want(reach+`sandlot run --allow example.test -- cat /proc/net/dev | grep -c :`, "2")

	s.want(`sandlot up`, exports)
	s.wantFailure(`sandlot up --port 7071`, "first run sandlot down")
	s.want(reach+`sandlot exec $id -- echo untouched`, "untouched")

	s.want(`docker kill sandlot-node >/dev/null; docker wait sandlot-node >/dev/null; sandlot up`, exports)
	s.wantFailure(reach+`sandlot exec $id -- echo`, "lost")
	s.want(`sandlot down --json; `+up+`-- --pool 0 --no-pull`, `{"removed":true}`+"\n"+exports)
	s.want(reach+`sandlot run --image kept -- echo the image stays`, "the image stays")
	s.want(`sandlot down --purge; sandlot down --purge --json; docker ps -aq; docker volume ls -q; docker images -q sandlot-node`, `{"removed":false}`)

	s.run(`docker create --name sandlot-node base sh`)
	s.wantFailure(`sandlot down`, "that sandlot up did not make")
}

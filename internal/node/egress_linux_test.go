package node_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// world is a node whose host is joined to one other. That has a resolver, echoes on ports 7 and 8, and files on port 80.
type world struct {
	cfg   node.Config
	files string
	asked sync.Map // the names that reached the resolver
	open  atomic.Int32
}

var names = map[string]string{
	"files.example.": testenv.PublicAddress, "a.cdn.example.": testenv.PublicAddress, "other.example.": testenv.PublicAddress,
	"rebound.example.": testenv.PrivateAddress, "mirror.example.": testenv.PrivateAddress, "host.example.": testenv.HostAddress,
}

func newWorld(t *testing.T) *world {
	w := &world{files: t.TempDir()}
	testenv.Outside(t)(func() {
		w.echo(must(net.Listen("tcp", ":7")))
		w.echo(must(net.Listen("tcp", ":8")))
		web, resolver, datagrams := must(net.Listen("tcp", ":80")), must(net.ListenPacket("udp", testenv.PublicAddress+":53")), must(net.ListenPacket("udp", testenv.PublicAddress+":7"))
		go func() { _ = http.Serve(web, http.FileServer(http.Dir(w.files))) }()
		go testenv.ServeNames(resolver, w.resolve)
		go echoEach(datagrams)
	})
	w.echo(must(net.Listen("tcp", testenv.HostAddress+":7")))
	w.cfg = nodetest.Config(t, func(cfg *node.Config) {
		cfg.EgressResolver, cfg.EgressOpen = testenv.PublicAddress, []string{"mirror.example:7"}
	})
	return w
}

func (w *world) echo(l net.Listener) {
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			w.open.Add(1)
			go func() {
				_, _ = io.Copy(conn, conn)
				conn.Close()
				w.open.Add(-1)
			}()
		}
	}()
}

func echoEach(conn net.PacketConn) {
	buf := make([]byte, 1<<16)
	for size, from, err := conn.ReadFrom(buf); err == nil; size, from, err = conn.ReadFrom(buf) {
		_, _ = conn.WriteTo(buf[:size], from)
	}
}

func (w *world) resolve(name string) string {
	w.asked.Store(name, true)
	return names[name]
}

// reach says what came of an echo at each HOST:PORT, or udp:HOST:PORT.
func reach(t *testing.T, n *node.Node, id string, targets ...string) string {
	t.Helper()
	return sh(t, n, id, `python3 - `+strings.Join(targets, " ")+` <<'END'
import errno, socket, sys
for target in sys.argv[1:]:
    *udp, host, port = target.split(":")
    try:
        s = socket.socket(type=socket.SOCK_DGRAM if udp else socket.SOCK_STREAM); s.settimeout(60); s.connect((host, int(port)))
        s.send(b"echo"); print(s.recv(9).decode(), end=" ")
    except socket.gaierror: print("unknown", end=" ")
    except TimeoutError: print("silence", end=" ")
    except OSError as error: print(errno.errorcode[error.errno], end=" ")
END`)
}

func allowing(rules ...string) api.CreateRequest {
	return api.CreateRequest{Network: &api.Network{Allow: rules}}
}

func eventsOf(t *testing.T, n *node.Node, id string, kind api.EventType) []api.Event {
	events := must(n.Events(t.Context(), id, api.EventsRequest{Limit: api.MaxPageSize})).Events
	return slices.DeleteFunc(events, func(e api.Event) bool { return e.Type != kind })
}

func TestEgressAllowsOnlyWhatBothListsName(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	w := newWorld(t)
	n := nodetest.Start(t, w.cfg)
	const public, private, host = testenv.PublicAddress, testenv.PrivateAddress, testenv.HostAddress
	want(t, reach(t, n, create(t, n, api.CreateRequest{}), public+":7", "files.example:7"), "ENETUNREACH unknown")

	named := create(t, n, allowing("files.example:7", "*.cdn.example:7", "rebound.example", "host.example"))
	want(t, reach(t, n, named, "files.example:7", "udp:files.example:7", "a.cdn.example:7", "files.example:8", "udp:files.example:8"), "echo echo echo ECONNREFUSED ECONNREFUSED")
	want(t, reach(t, n, named, "other.example:7", "rebound.example:7", "host.example:7", private+":7", host+":7"), "unknown unknown unknown ECONNREFUSED ECONNREFUSED")
	if _, leaked := w.asked.Load("other.example."); leaked {
		t.Error("a name that is not allowed reached the resolver")
	}
	var denied []string
	for _, e := range eventsOf(t, n, named, api.EventNetworkDenied) {
		denied = append(denied, e.Activity.Address)
	}
	want(t, denied, []string{public + ":8", public + ":8", "other.example", "rebound.example", "host.example", private + ":7", host + ":7"})

	everywhere := []string{public + ":8", private + ":7", host + ":7", "mirror.example:7", "mirror.example:8"}
	want(t, reach(t, n, create(t, n, allowing("*")), everywhere...), "echo ECONNREFUSED ECONNREFUSED unknown unknown")
	want(t, reach(t, n, create(t, n, allowing("0.0.0.0/0")), everywhere...), "echo ECONNREFUSED ECONNREFUSED unknown unknown")
	want(t, reach(t, n, create(t, n, allowing("mirror.example")), everywhere...), "ECONNREFUSED echo ECONNREFUSED echo ECONNREFUSED")
}

// holder keeps a connection open, and then says in /ended how it ended.
const holder = `
import socket
s = socket.create_connection(("files.example", 7)); s.send(b"x"); s.recv(1); open("/held", "w")
try: how = repr(s.recv(1))
except OSError as error: how = type(error).__name__
open("/how", "w").write(how); open("/ended", "w")`

func TestEgressConnectionsEndCleanlyAndNewOnesSucceed(t *testing.T) {
	if testenv.CRIU(t); !testenv.InOwnNamespaces(t) {
		return
	}
	w := newWorld(t)
	n := nodetest.Start(t, w.cfg)
	id, network := create(t, n, api.CreateRequest{}), api.Network{Allow: []string{"files.example"}}
	must(n.SetNetwork(t.Context(), id, network))
	hold := func() {
		sh(t, n, id, "rm -f /held /ended")
		must(n.StartProcess(t.Context(), id, api.ProcessRequest{Argv: []string{"python3", "-c", holder}}))
		awaitFile(t, n, id, "/held")
	}
	wantReset := func(id string) {
		t.Helper()
		awaitFile(t, n, id, "/ended")
		want(t, sh(t, n, id, "cat /how")+" "+reach(t, n, id, testenv.PublicAddress+":7"), "ConnectionResetError echo")
	}

	hold()
	wantReset(forkOf(t, n, id, true))
	must(n.SetNetwork(t.Context(), id, api.Network{Allow: []string{"*.example", "other.test"}}))
	want(t, sh(t, n, id, "ls /ended 2>/dev/null; true"), "")
	must(n.SetNetwork(t.Context(), id, api.Network{}))
	awaitFile(t, n, id, "/ended")
	want(t, reach(t, n, id, testenv.PublicAddress+":7"), "ECONNREFUSED")
	must(n.SetNetwork(t.Context(), id, network))
	wantReset(id)

	hold()
	must(n.Pause(t.Context(), id, api.PauseRequest{Hibernate: true}))
	testenv.Eventually(t, "the server has no connection", func() bool { return w.open.Load() == 0 })
	wantReset(id)

	hold()
	ok(t, n.Close())
	n = nodetest.Start(t, w.cfg)
	wantReset(id)
	must(n.Reset(t.Context(), id, api.ResetRequest{}))
	want(t, reach(t, n, id, "files.example:7"), "echo")
}

func TestEgressCarriesBytesExactlyAndWithinItsLimit(t *testing.T) {
	if !testenv.InOwnNamespaces(t) {
		return
	}
	n := nodetest.Start(t, newWorld(t).cfg)
	id := create(t, n, allowing("*"))
	transfer := func(bytes int) string {
		return sh(t, n, id, fmt.Sprintf(`python3 - <<'END'
import os, socket, threading, time
data, s, began = os.urandom(%d), socket.create_connection(("files.example", 7)), time.monotonic()
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
print(s.makefile("rb").read() == data, time.monotonic() - began > 0.8)
END`, bytes))
	}
	want(t, transfer(8 << 20)[:4], "True")
	must(n.SetNetwork(t.Context(), id, api.Network{Allow: []string{"*"}, MBps: 1}))
	want(t, transfer(1<<20), "True True") // no machine is slow enough to make this too quick
}

func TestEgressServesManyLookupsAndAPackageInstall(t *testing.T) {
	image := testenv.DebianImage(t)
	if !testenv.InOwnNamespaces(t) {
		return
	}
	w := newWorld(t)
	n := nodetest.Start(t, w.cfg)
	must(n.ImportImage(t.Context(), "debian", must(os.Open(image))))
	req := allowing("files.example:80")
	req.Image = "debian"
	var lookups sync.WaitGroup
	for _, sandbox := range must(n.CreateBatch(t.Context(), api.BatchRequest{Count: 50, Sandbox: req})).Sandboxes {
		lookups.Go(func() {
			const look = `import socket; print({socket.getaddrinfo("files.example", 80)[0][4][0] for _ in range(1000)})`
			if result, err := n.Exec(t.Context(), sandbox.ID, api.ExecRequest{Argv: []string{"python3", "-c", look}}); err != nil || result.Stdout != "{'"+testenv.PublicAddress+"'}\n" {
				t.Errorf("%+v, %v", result, err)
			}
		})
	}
	lookups.Wait()

	id := create(t, n, req)
	sh(t, n, id, `mkdir -p /p/DEBIAN /p/usr/share /repo; echo installed > /p/usr/share/fixture; cd /repo
		printf 'Package: fixture\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' > /p/DEBIAN/control
		dpkg-deb -b /p fixture.deb; dpkg-scanpackages . > Packages
		useradd -m agent; echo 'agent ALL=NOPASSWD: ALL' > /etc/sudoers.d/agent
		rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*prox*; echo 'deb [trusted=yes] http://files.example ./' > /etc/apt/sources.list`)
	for _, name := range []string{"fixture.deb", "Packages"} {
		ok(t, os.WriteFile(filepath.Join(w.files, name), must(io.ReadAll(must(n.ReadFile(t.Context(), id, "/repo/"+name)))), 0o644))
	}
	result := must(n.Exec(t.Context(), id, api.ExecRequest{User: "agent", Command: "sudo apt-get update >&2 && sudo apt-get install -y fixture >&2 && cat /usr/share/fixture"}))
	if result.Stdout != "installed\n" {
		t.Errorf("%+v", result)
	}
}

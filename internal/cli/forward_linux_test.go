package cli_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// echoServer returns once it listens. It first grants any upgrade to a WebSocket.
const echoServer = `import os, socket, threading
listener = socket.create_server(("127.0.0.1", 7000))
if os.fork(): os._exit(0)
def echo(c):
    while data := c.recv(65536):
        c.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n" if b"websocket" in data else data)
while True: threading.Thread(target=echo, args=listener.accept()[:1]).start()`

func dial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(hangLimit)))
	return conn.(*net.TCPConn)
}

func TestForward(t *testing.T) {
	u := newUser(t)
	id := u.ok("create")
	u.ok("exec", id, "python3", "-c", echoServer)
	for _, ports := range []string{"0", "65536", "web", "1:2:3", ":80", "0.0.0.0:80"} {
		if got := u.run(nil, "forward", id, ports); got.status != 1 || !strings.Contains(got.stderr, "LOCAL:PORT") {
			t.Errorf("%s: %+v", ports, got)
		}
	}
	forward := u.start("forward", id, "0:7000")
	address := forward.line()
	equal(t, "it is on loopback", strings.HasPrefix(address, "127.0.0.1:"), true)
	exchange := func() {
		conn := dial(t, address)
		fmt.Fprint(conn, "hello")
		check(t, conn.CloseWrite())
		got, err := io.ReadAll(conn)
		check(t, err)
		equal(t, "the echo", string(got), "hello")
		conn.Close()
	}
	held := func() int {
		files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", forward.Process.Pid))
		check(t, err)
		return len(files)
	}
	exchange()
	before := held()
	for range 20 {
		exchange()
	}
	testenv.Eventually(t, "the node and the forwarder have closed their sockets", func() bool { return held() <= before })

	open := dial(t, address)
	fmt.Fprint(open, "x")
	_, err := open.Read(make([]byte, 1))
	check(t, err)
	check(t, forward.Process.Signal(syscall.SIGINT))
	forward.wantStatus(130)
	if _, err := io.ReadAll(open); err == nil {
		t.Error("an interrupted connection ended cleanly")
	}
}

func TestAStoppingServerEndsStalledConnections(t *testing.T) {
	u := newUser(t).with("SANDLOT_API_KEY=given")
	server, started := u.serve()
	id := u.ok("create")
	u.ok("exec", id, "python3", "-c", echoServer)
	for route, protocol := range map[string]string{"ports": "tcp", "proxy": "websocket"} {
		conn := dial(t, strings.TrimPrefix(started["url"], "http://"))
		fmt.Fprintf(conn, "GET /v1/sandboxes/%s/%s/7000 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer given\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", id, route, protocol)
		status := make([]byte, len("HTTP/1.1 101"))
		_, err := io.ReadFull(conn, status)
		check(t, err)
		equal(t, route, string(status), fmt.Sprint("HTTP/1.1 ", http.StatusSwitchingProtocols))
		for chunk := make([]byte, 1<<20); err == nil; { // until every buffer is full
			check(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			_, err = conn.Write(chunk)
		}
	}
	server.stop()
}

func TestVolumeAndCLIFlags(t *testing.T) {
	u, rw, ro := newUser(t), t.TempDir(), t.TempDir()
	if got := u.run(nil, "run", "-v", rw+":/v", "true"); got.status != 125 || !strings.Contains(got.stderr, "--volume-root") {
		t.Errorf("with no root: %+v", got)
	}
	for _, volume := range []string{rw, rw + ":", ":/v", rw + ":/v:z"} {
		if got := u.run(nil, "create", "-v", volume); got.status != 1 || !strings.Contains(got.stderr, "HOST:PATH") {
			t.Errorf("%s: %+v", volume, got)
		}
	}
	got := u.with("SANDLOT_VOLUME_ROOTS=" + rw + ", " + ro + ":ro").
		script(`cd ` + rw + `; $sandlot run -v .:/v --with-cli -c '` + api.CLIPath + ` --help > /v/help'; head -n 1 help`)
	equal(t, "what the sandbox left", got, "Run programs in disposable Linux sandboxes.\n")

	server := u.start("serve", "--listen", "127.0.0.1:0", "--pool", "0", "--volume-root", rw, "--volume-root", ro+":ro")
	server.line()
	sandbox := parse[api.Sandbox](t, u.ok("create", "--json", "-v", rw+":/a", "-v", rw+":/b:ro", "--volume", ro+":/c:rw"))
	equal(t, "its volumes", fmt.Sprint(sandbox.Volumes), fmt.Sprintf("[{%s /a false } {%[1]s /b true } {%s /c true }]", rw, ro))
	server.stop()
}

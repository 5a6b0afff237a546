package rest_test

import (
	"bufio"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/signing"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// webServer answers with the request's head and body, after the status line and headers in its
// X-Reply, where | parts lines. With X-Echo it goes on to send back whatever comes.
const webServer = `
import os, re, socket, threading
listener = socket.create_server(("127.0.0.1", 8000))
if os.fork(): os._exit(0)
def serve(c):
    f = c.makefile("rb")
    head = b"".join(iter(lambda: f.readline() or b"\r\n", b"\r\n"))
    field = lambda name, default: (re.search(b"(?mi)^" + name + b": (.*)\r$", head) or [0, default])[1]
    c.sendall(field(b"X-Reply", b"HTTP/1.1 200 OK").replace(b"|", b"\r\n") + b"\r\n\r\n")
    if not field(b"X-Echo", None): return c.sendall(head + f.read(int(field(b"Content-Length", 0))))
    while data := f.read1(): c.sendall(data)
while True: threading.Thread(target=serve, args=listener.accept()[:1]).start()
`

func (s server) open(request string) (net.Conn, *bufio.Reader, *http.Response) {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprint(conn, strings.Replace(request, "\r\n", " HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer "+key+"\r\n", 1))
	incoming := bufio.NewReader(conn)
	response, err := http.ReadResponse(incoming, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	return conn, incoming, response
}

func wantEcho(t *testing.T, w io.Writer, r io.Reader) {
	t.Helper()
	for _, text := range []string{"ping", "pong"} {
		fmt.Fprint(w, text)
		got := make([]byte, len(text))
		if _, err := io.ReadFull(r, got); err != nil || string(got) != text {
			t.Fatalf("got %q, %v", got, err)
		}
	}
}

//nolint:bodyclose // open's connections end with the test
func TestReachingAServer(t *testing.T) {
	n := nodetest.Open(t)
	s := serve(t, n)
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	sandbox, err := n.Create(t.Context(), api.CreateRequest{IdleTimeoutSeconds: 2})
	if err != nil {
		t.Fatal(err)
	}
	busy, err := n.ReadFile(t.Context(), sandbox.ID, "/etc/hosts")
	if err != nil {
		t.Fatal(err)
	}
	if result, err := n.Exec(t.Context(), sandbox.ID, api.ExecRequest{Argv: []string{"python3", "-c", webServer}}); err != nil || !result.OK() {
		t.Fatal(result, err)
	}
	path := "/v1/sandboxes/" + sandbox.ID
	proxy := path + "/proxy/8000"

	t.Run("requests pass as they are, but for our credentials", func(t *testing.T) {
		body := strings.Repeat("\xff\x00", 2<<20)
		for _, target := range []string{"/", "/a/b/", "/a//b/../c", "/a%2Fb%20?x=1;y=%zz&x=2"} {
			got := s.call("PATCH "+proxy+target, body, "Cookie", "session="+key, "Content-Encoding", "br")
			if !strings.HasPrefix(got.body, "PATCH "+target+" HTTP/1.1\r\nHost: localhost:8000\r\n") || !strings.HasSuffix(got.body, "\r\n"+body) ||
				!strings.Contains(got.body, "Content-Encoding: br") || strings.Contains(got.body, key) {
				t.Errorf("%s arrived as %.400q", target, got.body)
			}
		}
	})
	t.Run("a signature stays outside", func(t *testing.T) {
		private, id := signing.Key(key)
		// A second ahead, as one from the second of the server's start is refused.
		parameters := fmt.Sprintf(`("@method" "@path" "@query");created=%d;keyid=%q;nonce="n"`, time.Now().Unix()+1, id)
		signature := ed25519.Sign(private, fmt.Appendf(nil, "\"@method\": GET\n\"@path\": %s/\n\"@query\": ?\n\"@signature-params\": %s", proxy, parameters))
		got := (server{s.Server, t}).call("GET "+proxy+"/", "", "Signature-Input", "a="+parameters, "Signature", "a=:"+base64.StdEncoding.EncodeToString(signature)+":")
		if !strings.HasPrefix(got.body, "GET / HTTP/1.1") || strings.Contains(got.body, "Signature") {
			t.Errorf("it arrived as %q", got.body)
		}
	})
	t.Run("replies are marked and confined", func(t *testing.T) {
		_, _, got := (server{s.Server, t}).open("GET " + proxy + "\r\nX-Reply: HTTP/1.1 103 Early|Set-Cookie: a=b||HTTP/1.1 410 Gone|Connection: Sandlot-Proxied|" +
			"Sandlot-Proxied: false|Set-Cookie: a=b|X-Accel-Redirect: /v1/info|Content-Security-Policy: sandbox allow-scripts|X-Own: kept\r\n\r\n")
		got.Header.Del("Date")
		if want := "map[Content-Security-Policy:[sandbox] Sandlot-Proxied:[true] X-Accel-Buffering:[no] X-Own:[kept]]"; got.StatusCode != http.StatusGone || fmt.Sprint(got.Header) != want {
			t.Errorf("got %d %v", got.StatusCode, got.Header)
		}
		for location, want := range map[string]string{
			"/login?next=1#top": proxy + "/login?next=1#top", "b/": proxy + "/a/b/", "../../../../../info": proxy + "/info", "http://localhost:8000": proxy + "/",
			"/%2e%2e/%2e%2e": "", s.URL + "/v1/info": "", "//example.invalid/": "",
		} {
			if got := s.call("GET "+proxy+"/a/x", "", "X-Reply", "HTTP/1.1 307 Moved|Location: "+location).header.Get("Location"); got != want {
				t.Errorf("a redirect to %s leads to %q, want %q", location, got, want)
			}
		}
	})
	t.Run("our own errors are not marked", func(t *testing.T) {
		for _, c := range []struct {
			got     reply
			code    api.Code
			mention string
		}{
			{s.call("GET "+path+"/proxy/9/", ""), api.CodePortClosed, "port 9"},
			{s.call("GET "+proxy, "", "X-Reply", "no HTTP"), api.CodePortClosed, "no valid HTTP reply"},
			{s.call("GET "+path+"/proxy/web/", ""), api.CodeInvalidRequest, `"web"`},
			{s.call("GET /v1/sandboxes/x/proxy/80/", ""), api.CodeSandboxNotFound, `"x"`},
			{s.call("GET "+path+"/ports/8000", ""), api.CodeInvalidRequest, "Upgrade: tcp"},
		} {
			if wantProblem(t, c.got, c.code, c.mention); c.got.header.Get(api.ProxiedHeader) != "" {
				t.Errorf("%s is marked as the sandbox's", c.code)
			}
		}
	})
	t.Run("a reply that is cut short breaks", func(t *testing.T) {
		if got, err := s.try("GET "+proxy, nil, "X-Reply", "HTTP/1.1 200 OK|Transfer-Encoding: chunked||fffff"); err == nil {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("bodies stream both ways", func(t *testing.T) {
		conn, _, got := (server{s.Server, t}).open("POST " + proxy + "\r\nX-Echo: 1\r\nTransfer-Encoding: chunked\r\n\r\n")
		for range 2 {
			fmt.Fprint(conn, "4\r\nping\r\n")
			echo := make([]byte, len("4\r\nping\r\n"))
			if _, err := io.ReadFull(got.Body, echo); err != nil || !strings.Contains(string(echo), "ping") {
				t.Fatalf("got %q, %v", echo, err)
			}
		}
	})
	t.Run("upgrades pass", func(t *testing.T) {
		conn, incoming, got := (server{s.Server, t}).open("GET " + proxy + "/ws\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nX-Echo: 1\r\n" +
			"X-Reply: HTTP/1.1 101 Switching|Connection: Upgrade|Upgrade: websocket|Set-Cookie: a=b\r\n\r\n")
		if got.StatusCode != http.StatusSwitchingProtocols || got.Header.Get(api.ProxiedHeader) != "true" || got.Header.Get("Set-Cookie") != "" {
			t.Fatalf("got %d %v", got.StatusCode, got.Header)
		}
		wantEcho(t, conn, incoming)
	})
	t.Run("the raw route takes bytes that did not wait for its reply", func(t *testing.T) {
		conn, incoming, got := (server{s.Server, t}).open("GET " + path + "/ports/8000\r\nConnection: keep-alive, upgrade\r\nUpgrade: TCP\r\n\r\nX-Echo: 1\r\nX-Reply: hi\r\n\r\n")
		if greeting, err := incoming.Peek(6); got.StatusCode != http.StatusSwitchingProtocols || string(greeting) != "hi\r\n\r\n" {
			t.Fatalf("got %d %q, %v", got.StatusCode, greeting, err)
		}
		_, _ = incoming.Discard(6)
		wantEcho(t, conn, incoming)
	})

	busy.Close()
	testenv.Eventually(t, "the sandbox has idled out, as no connection is left", func() bool { return s.call("GET "+path, "").status == http.StatusNotFound })
}

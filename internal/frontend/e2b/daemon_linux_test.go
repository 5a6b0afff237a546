package e2b_test

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// These cover what the Python SDK needs of the daemon, and the npm SDK never asks for.

const process, filesystem = "POST /process.Process/", "POST /filesystem.Filesystem/"

func frames(messages ...string) string {
	var all []byte
	for _, message := range messages {
		all = append(binary.BigEndian.AppendUint32(append(all, 0), uint32(len(message))), message...)
	}
	return string(all)
}

// stream returns a function that reads the next frame, as its flag and its JSON, or else the error.
func (r *rig) stream(request string, messages ...string) (next func() string) {
	r.Helper()
	response := r.with("Content-Type", "application/connect+json", "Connect-Protocol-Version", "1").open(request, frames(messages...))
	r.Cleanup(func() { response.Body.Close() })
	r.equal("a stream's head", fmt.Sprint(response.StatusCode, " ", response.Header.Get("Content-Type")), "200 application/connect+json")
	body := bufio.NewReader(response.Body)
	return func() string {
		var head [5]byte
		if _, err := io.ReadFull(body, head[:]); err != nil {
			return err.Error()
		}
		message := make([]byte, binary.BigEndian.Uint32(head[1:]))
		must(io.ReadFull(body, message))
		return fmt.Sprint(head[0], " ", string(message))
	}
}

// start returns the process's selector, and the rest of its stream.
func (r *rig) start(command, options string) (selector string, next func() string) {
	r.Helper()
	next = r.stream(process+"Start", fmt.Sprintf(`{"process": {"cmd": "/bin/sh", "args": ["-c", %q]}%s}`, command, options))
	var first struct {
		Event struct{ Start json.RawMessage }
	}
	if frame := next(); json.Unmarshal([]byte(frame[2:]), &first) != nil || first.Event.Start == nil {
		r.Fatalf("the stream began with %s", frame)
	}
	return `"process": ` + string(first.Event.Start), next
}

func (r *rig) rpcFails(status int, code, request, body string) {
	r.Helper()
	r.equal(request+" "+body, r.do(status, request, body).object("code:string message:string")["code"], code)
}

func (r *rig) streamFails(code string, next func() string) {
	r.Helper()
	if frame := next(); !strings.HasPrefix(frame, `2 {"error":{"code":"`+code+`","message":"`) {
		r.Errorf("got the frame %s, want the error %s", frame, code)
	}
}

func TestProcessStreams(t *testing.T) {
	r := newRig(t)
	s := r.create(onHost)
	cat, next := s.start("cat; exit 3", `, "tag": "a cat"`)
	s.equal("listed", s.do(200, process+"List", "{}").object("processes:array")["processes"].([]any)[0].(map[string]any)["tag"], "a cat")
	s.do(200, process+"SendInput", `{"process": {"tag": "a cat"}, "input": {"stdin": "/wA="}}`)
	s.equal("its output", next(), `0 {"event":{"data":{"stdout":"/wA="}}}`)
	input := s.stream(process+"StreamInput", `{"start": {`+cat+`}}`, `{"keepalive": {}}`, `{"data": {"input": {"stdin": "aGk="}}}`)
	s.equal("streamed input", []string{input(), input(), next()}, `[0 {} 2 {} 0 {"event":{"data":{"stdout":"aGk="}}}]`)
	s.do(200, process+"CloseStdin", "{"+cat+"}")
	const end = `0 {"event":{"end":{"exitCode":3,"exited":true,"status":"exit status 3","error":"exit status 3"}}}`
	s.equal("its end", []string{next(), next(), next()}, []string{end, "2 {}", "EOF"})
	late := s.stream(process+"Connect", "{"+cat+"}")
	late()
	s.equal("a late connect", late(), end)
	s.rpcFails(404, "not_found", process+"SendSignal", "{"+cat+`, "signal": "SIGNAL_SIGKILL"}`)

	sleeper, next := s.with("Keepalive-Ping-Interval", "1").start("exec sleep 900", `, "stdin": false`)
	s.rpcFails(500, "internal", process+"SendInput", "{"+sleeper+`, "input": {"stdin": "aGk="}}`)
	s.rpcFails(400, "invalid_argument", process+"SendSignal", "{"+sleeper+`, "signal": "SIGNAL_UNSPECIFIED"}`)
	const keepalive = `0 {"event":{"keepalive":{}}}`
	s.equal("in a silence", next(), keepalive)
	s.do(200, process+"SendSignal", "{"+sleeper+`, "signal": 15}`)
	last := next()
	for last == keepalive {
		last = next()
	}
	s.equal("a signal", last, `0 {"event":{"end":{"exitCode":-1,"status":"signal: terminated","error":"signal: terminated"}}}`)

	parent, next := s.start("sleep 900 &", "")
	testenv.Eventually(t, "a command that has left a child behind is killed", func() bool {
		s.open(process+"SendSignal", "{"+parent+`, "signal": 9}`).Body.Close()
		return string(s.do(200, process+"List", "{}").body) == "{}"
	})
	s.equal("its stream ends", strings.HasPrefix(next(), `0 {"event":{"end":`), true)

	s.streamFails("invalid_argument", s.stream(process+"Start", `{"process": {"cmd": "true", "cwd": "missing"}}`))
	s.streamFails("not_found", s.stream(process+"Connect", `{"process": {"pid": 99999}}`))
	s.streamFails("unauthenticated", s.with("Authorization", "Basic Z2hvc3Q6").stream(process+"Start", `{"process": {"cmd": "true"}}`))

	_, next = s.start("sleep 900", "")
	r.do(204, "DELETE "+s.path, "")
	s.equal("the stream of a sandbox that was killed", next(), "unexpected EOF")
	for _, request := range []string{"GET /health", "GET /files?path=x", process + "Start", filesystem + "Stat"} {
		s.equal(request, s.do(502, request, "{}").object("code:int"), object{"code": 502, "message": "The sandbox was not found", "sandboxId": s.id})
	}
}

func TestTheServerEndsAStreamAtItsDeadline(t *testing.T) {
	s := newRig(t).create(onHost)
	for request, message := range map[string]string{
		process + "Start": `{"process": {"cmd": "sleep", "args": ["900"]}}`, filesystem + "WatchDir": `{"path": "/tmp"}`,
	} {
		next := s.with("Connect-Timeout-Ms", "200").stream(request, message)
		frame := next()
		if strings.Contains(frame, "start") { // on a slow machine the deadline comes first
			frame = next()
		}
		s.streamFails("deadline_exceeded", func() string { return frame })
	}
	testenv.Eventually(t, "the process is dead", func() bool { return string(s.do(200, process+"List", "{}").body) == "{}" })
}

func TestFilesystemCallsAndPolledWatchers(t *testing.T) {
	s := newRig(t).create(onHost).with("Authorization", "Basic dXNlcjo=", "E2b-Sandbox-Id", "", "E2b-Sandbox-Port", "") // as an old SDK
	const fields = "name:string type:string path:string size:string mode:int permissions:string owner:string group:string modifiedTime:time"
	made := s.do(200, filesystem+"MakeDir", `{"path": "a/b"}`).object("entry:object").at("entry").require(t, fields)
	s.equal("a directory", []any{made["type"], made["path"], made["owner"], made["permissions"]}, "[FILE_TYPE_DIRECTORY /home/user/a/b user drwxr-xr-x]")
	s.rpcFails(409, "already_exists", filesystem+"MakeDir", `{"path": "~/a"}`)
	s.rpcFails(404, "not_found", filesystem+"Stat", `{"path": "missing"}`)
	s.rpcFails(404, "not_found", filesystem+"CreateWatcher", `{"path": "missing"}`)
	s.rpcFails(400, "invalid_argument", filesystem+"ListDir", `{"path": "/etc/passwd"}`)
	s.rpcFails(400, "invalid_argument", filesystem+"Remove", `{}`)
	s.rpcFails(400, "invalid_argument", filesystem+"Move", `{"destination": "/tmp/home"}`)

	watcher := string(s.do(200, filesystem+"CreateWatcher", `{"path": "a", "recursive": true}`).body)
	written := s.with("Content-Type", "application/octet-stream", "X-Metadata-Kind", "note").do(200, "POST /files?path=a/b/c&username=user", "text")
	s.equal("an upload", written.objects(""), "[map[metadata:map[kind:note] name:c path:/home/user/a/b/c type:file]]")
	var seen []any
	testenv.Eventually(t, "it is seen", func() bool {
		events, _ := s.do(200, filesystem+"GetWatcherEvents", watcher).object("")["events"].([]any)
		seen = append(seen, events...)
		return len(seen) >= 2
	})
	s.equal("the events", seen, "[map[name:b/c type:EVENT_TYPE_CREATE] map[name:b/c type:EVENT_TYPE_WRITE]]")
	s.do(200, filesystem+"RemoveWatcher", watcher)
	s.rpcFails(404, "not_found", filesystem+"GetWatcherEvents", watcher)

	s.fails(400, "GET /files?path=a", "", "directory")
	s.fails(404, "GET /files?path=missing", "", "missing")
	s.fails(401, "GET /files?path=a&username=ghost", "", "ghost")
	s.with("X-Access-Token", s.header.Get("X-Access-Token")+"0").fails(401, "GET /files?path=a/b/c", "", "token")
}

func TestAFullDiskIs507(t *testing.T) {
	r := newRig(t)
	small := must(r.node.Create(t.Context(), api.CreateRequest{DiskMB: 8}))
	s := r.enter(r.do(200, "POST /sandboxes/"+small.ID+"/connect", "").object(sandboxFields))
	s.fails(507, "POST /files?path=/big", strings.Repeat("x", 24<<20), "space")
	s.with("E2b-Sandbox-Port", "80").fails(403, "GET /", "", "private") // as its maker never asked for public ports
}

func TestASignedURLFindsItsSandbox(t *testing.T) {
	r := newRig(t).as("red")
	r.create(onHost)
	s := r.create(onHost)
	r.create(onHost)
	sign := func(operation, expiration string) string {
		sum := sha256.Sum256([]byte(strings.TrimSuffix("/tmp/a b:"+operation+":root:"+s.handle.text("envdAccessToken")+":"+expiration, ":")))
		query := url.Values{"path": {"/tmp/a b"}, "username": {"root"}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}}
		if expiration != "" {
			query.Set("signature_expiration", expiration)
		}
		return "/files?" + query.Encode()
	}
	anybody, later := r.with("X-API-Key", ""), fmt.Sprint(time.Now().Add(time.Hour).Unix())
	anybody.do(200, "POST "+sign("write", later), "<script>")
	got := anybody.restarted(func(*e2b.Options) {}).do(200, "GET "+sign("read", ""), "")
	r.equal("after a restart", []string{string(got.body), got.Header.Get("Content-Type")}, "[<script> application/octet-stream]")
	r.equal("in its sandbox", s.sh("cat /tmp/a*"), "<script>")

	s.sh("echo of root >/root/note; echo of user >/home/user/note")
	sum := sha256.Sum256([]byte("note:read::" + s.handle.text("envdAccessToken")))
	relative := "GET /files?path=note&signature=v1_" + url.QueryEscape(base64.RawStdEncoding.EncodeToString(sum[:]))
	r.equal("with a user that was not signed", string(anybody.with("Authorization", "Basic dXNlcjo=").do(200, relative, "").body), "of root\n")

	r.equal("an old one", anybody.do(401, "GET "+sign("read", "1"), "").object("")["message"], "signature is already expired")
	anybody.fails(401, "POST "+sign("read", ""), "x", "invalid signature")
	anybody.fails(401, "GET "+strings.Replace(sign("read", ""), "a+b", "other", 1), "", "invalid signature")
	anybody.fails(401, "GET /files?path=/etc/passwd", "", "sign the URL")
}

package gateway_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func TestCallsReachEveryNode(t *testing.T) {
	r := newLaunchRig(t, 0)
	g, c := r.Gateways[0], r.Gateways[1].Client

	r.part("InPages", func(r launchRig) {
		var made, listed []string
		for i := range 7 {
			req := onNode(i * i % 3)
			req.Labels = map[string]string{"odd": fmt.Sprint(i%2 == 1)}
			made = append(made, r.create(r.Context(), g, req).ID)
		}
		for req := (api.ListRequest{Limit: 2}); req.Cursor != "" || listed == nil; {
			page, err := r.Gateways[len(listed)/2%2].Client.List(r.Context(), req)
			r.ok(err)
			r.equal("a page's size", len(page.Sandboxes), min(2, len(made)-len(listed)))
			for _, s := range page.Sandboxes {
				listed = append(listed, s.ID)
			}
			req.Cursor = page.Next
		}
		r.equal("the list", listed, made)
		deleted, err := c.DestroyMatching(r.Context(), api.Selector{Labels: map[string]string{"odd": "true"}})
		r.ok(err)
		r.equal("deleted and left", []int{deleted.Count, r.total()}, []int{3, 4})
	})
	// Each half of a stream waits for the other to have arrived, so any buffering would hang.
	r.part("AsStreams", func(r launchRig) {
		ctx, id := r.Context(), r.create(r.Context(), g, onNode(2)).ID
		var output string
		_, err := c.ExecStream(ctx, id, api.ExecRequest{Command: "echo first; until [ -e /tmp/seen ]; do sleep 0.01; done; echo second"}, func(event api.ExecEvent) error {
			if output += event.Data; output == "first\n" {
				return g.WriteFile(ctx, id, "/tmp/seen", strings.NewReader(""), api.FileOptions{})
			}
			return nil
		})
		r.ok(err)
		r.equal("the output", output, "first\nsecond\n")

		content := bytes.Repeat([]byte(rand.Text()), 300_000)
		r.ok(c.WriteFile(ctx, id, "/tmp/large", io.MultiReader(bytes.NewReader(content)), api.FileOptions{}))
		file, err := c.ReadFile(ctx, id, "/tmp/large")
		r.ok(err)
		defer file.Close()
		read, err := io.ReadAll(file)
		r.ok(err)
		r.equal("the file is the same", bytes.Equal(read, content), true)

		r.ok(failureOf(c.StartProcess(ctx, id, api.ProcessRequest{Argv: []string{"python3", "-c", `import socket
c = socket.create_server(("127.0.0.1", 80)).accept()[0]
while data := c.recv(64): c.sendall(data.upper())`}})))
		var conn net.Conn
		r.eventually("the port is open", func() bool {
			conn, err = c.DialPort(ctx, id, 80)
			return err == nil
		})
		defer conn.Close()
		for replies, i := bufio.NewReader(conn), 0; i < 2; i++ {
			r.ok(failureOf(fmt.Fprintln(conn, "ping", i)))
			line, err := replies.ReadString('\n')
			r.ok(err)
			r.equal("the reply", line, fmt.Sprintln("PING", i))
		}
	})
	r.part("ThatAnswers", func(r launchRig) {
		n := r.Nodes[1]
		away, here := r.create(r.Context(), g, onNode(1)), r.create(r.Context(), g, onNode(0))
		n.Unplug()
		list, err := g.List(r.Context(), api.ListRequest{})
		r.ok(err)
		r.equal("listed", slices.ContainsFunc(list.Sandboxes, func(s api.Sandbox) bool { return s.ID == here.ID }), true)
		r.fails("its sandbox", failureOf(g.Get(r.Context(), away.ID)), api.CodeUnavailable)
		n.Plug()
		r.ok(failureOf(g.Get(r.Context(), away.ID)))
	})
	r.part("ThatIsListedAndHasTheKey", func(r launchRig) {
		own := r.gatewayWith(nil)
		r.ok(own.SetNodes([]string{"http://" + r.Nodes[1].Address, r.Nodes[1].Address}))
		r.ok(failureOf(own.CreateBatch(r.Context(), api.BatchRequest{Count: 3})))
		r.equal("sandboxes", r.counts(), []int{0, 3, 0})
		r.ok(own.SetNodes(r.Addresses()))
		r.create(r.Context(), own, onNode(2))
		r.fails("a bad address", own.SetNodes([]string{"no port"}), api.CodeInvalidRequest)

		stranger := r.gatewayWith(func(cfg *gateway.Config) { cfg.Identity, cfg.PollInterval = link.NewIdentity("another key"), time.Hour })
		r.fails("with another key", failureOf(stranger.Create(r.Context(), api.CreateRequest{})), api.CodeUnavailable)
	})
}

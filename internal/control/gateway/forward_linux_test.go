package gateway_test

import (
	"bufio"
	"bytes"
	"context"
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
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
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
	r.part("AndSayWhoCutAStream", func(r launchRig) {
		id := r.create(r.Context(), g, onNode(0)).ID
		for name, tc := range map[string]struct {
			command string
			cause   error // of the context's end; with none the gateway dies
			blame   api.Blame
		}{
			"the caller":        {"sleep 100", context.Canceled, api.BlameClient},
			"a gateway's stop":  {"sleep 100", api.Errorf(api.CodeUnavailable, "it is stopping"), api.BlamePlatform},
			"a gateway's death": {"sleep 100", nil, api.BlamePlatform},
			"that, amid output": {"yes", nil, api.BlamePlatform},
		} {
			doomed, req := r.gatewayWith(nil), api.ExecRequest{Command: tc.command}
			ctx, cancel := context.WithCancelCause(r.keyed(name))
			_, err := doomed.ExecStream(ctx, id, req, func(api.ExecEvent) error {
				if tc.cause == nil {
					doomed.Close()
				} else {
					cancel(tc.cause)
				}
				return nil
			})
			cancel(nil)
			r.equal(name+" fails the call", err != nil, true)
			result, err := g.ExecStream(r.keyed(name), id, req, func(api.ExecEvent) error { return nil })
			r.ok(err)
			r.equal("the repeat after "+name, []any{result.Outcome, result.Blame}, []any{api.OutcomeCancelled, tc.blame})
		}
	})
	r.part("OrBlameThePlatformForALostOne", func(r launchRig) {
		n, impatient := r.Nodes[2], r.gatewayWith(func(cfg *gateway.Config) { cfg.LostAfter = time.Nanosecond })
		ctx, door := r.Context(), site{T: r.T}.door(impatient)
		r.ok(failureOf(door.SetProject(ctx, api.Project{Name: "red"})))
		red := door.as(door.newKey("red").Secret)
		box, err := red.Create(ctx, onNode(2))
		r.ok(err)
		snap, err := red.CreateSnapshot(ctx, box.ID, api.SnapshotRequest{})
		r.ok(err)
		impatient.Refresh(ctx)
		n.Unplug()
		defer n.Plug()
		r.eventually("it is lost", func() bool { return len(impatient.Placement().Statuses()) == 2 })
		newcomer := r.gatewayWith(nil)
		for _, other := range r.Nodes[:2] {
			other.Break(string(link.ShippedEventsRoute), gatewaytest.LoseRequest)
			defer other.Break(string(link.ShippedEventsRoute), gatewaytest.NoFault)
		}
		for what, err := range map[string]error{
			"a create for its label":         failureOf(red.Create(ctx, onNode(2))),
			"that, where it was never seen":  failureOf(newcomer.Create(ctx, onNode(2))),
			"a project's snapshot":           failureOf(red.Create(ctx, api.CreateRequest{Snapshot: snap.ID})),
			"its sandbox, with no copy read": failureOf(red.Get(ctx, box.ID)),
		} {
			if err == nil || service.AsError(err).Blame != api.BlamePlatform {
				r.Errorf("%s: got %v, want a fault of the platform's", what, err)
			}
		}
		r.fails("a label of no node's", failureOf(red.Create(ctx, onNode(7))), api.CodeInvalidRequest)
		r.ok(red.DeleteSnapshot(ctx, snap.ID))
	})
	r.part("ThatAnswers", func(r launchRig) {
		n := r.Nodes[1]
		away, here := r.fill(n, 1, "split")[0], r.fill(r.Nodes[0], 1, "whole")[0]
		r.refresh()
		n.Unplug()
		list, err := g.List(r.Context(), api.ListRequest{})
		r.ok(err)
		r.equal("listed", slices.ContainsFunc(list.Sandboxes, func(s api.Sandbox) bool { return s.ID == here.ID }), true)
		r.fails("its sandbox", failureOf(g.Get(r.Context(), away.ID)), api.CodeUnavailable)
		r.fails("deleting its job's", failureOf(g.DestroyMatching(r.Context(), api.Selector{Job: "split"})), api.CodeUnavailable)
		r.ok(failureOf(g.DestroyMatching(r.Context(), api.Selector{Job: "whole"})))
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

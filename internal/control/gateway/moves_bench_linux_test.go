package gateway_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// BenchmarkBetweenNodes uses a sandbox with a shell and a file of 10 MiB.
func BenchmarkBetweenNodes(b *testing.B) {
	testenv.CRIU(b)
	c, ctx := gatewaytest.Start(b, gatewaytest.Options{Nodes: 2, Gateways: 1}), b.Context()
	check := func(b *testing.B, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	g := c.Gateways[0]
	box, err := c.Nodes[0].Create(ctx, api.CreateRequest{})
	check(b, err)
	_, err = g.Exec(ctx, box.ID, api.ExecRequest{Shell: "main", Command: "head -c 10M /dev/urandom >/data"})
	check(b, err)
	peer, err := gatewaytest.Identity.Peer(c.Nodes[0].Address)
	check(b, err)
	fork := func(svc service.Service) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				batch, err := svc.Fork(ctx, box.ID, api.ForkRequest{Count: 1})
				check(b, err)
				b.StopTimer()
				check(b, svc.Destroy(ctx, batch.Sandboxes[0].ID))
				b.StartTimer()
			}
		}
	}
	b.Run("ForkAtTheNode", fork(peer))
	b.Run("ForkThroughAGateway", fork(g))
	at := 0
	b.Run("Move", func(b *testing.B) {
		for b.Loop() {
			at = 1 - at
			check(b, g.MoveSandbox(ctx, box.ID, c.Nodes[at].ID, 0))
		}
	})
}

package gateway_test

import (
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/control/scaling"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// scaledCluster is also a scaling.Store, which holds the controller still between rounds. So only one of the two uses its fields at a time.
type scaledCluster struct {
	*gatewaytest.Cluster
	t       *testing.T
	elapsed atomic.Int64

	turns     chan struct{}
	term      context.Context
	pool      scaling.Pool
	state     []byte
	errSave   error
	published scaling.Report
}

func (c *scaledCluster) Pools() map[string]scaling.Pool {
	for range 2 { // the last round is over; the next may begin
		select {
		case c.turns <- struct{}{}:
		case <-c.term.Done():
		}
	}
	return map[string]scaling.Pool{scaling.DefaultPool: c.pool}
}

func (c *scaledCluster) Load(context.Context, string) ([]byte, error) { return c.state, nil }

func (c *scaledCluster) Save(ctx context.Context, _ string, state []byte) error {
	err := errors.Join(c.errSave, ctx.Err())
	if err == nil {
		c.state = state
	}
	return err
}

func (c *scaledCluster) Publish(_ context.Context, _ string, report scaling.Report) error {
	c.published = report
	return nil
}

func (c *scaledCluster) round(after time.Duration) {
	c.elapsed.Add(int64(after))
	<-c.turns
	<-c.turns
}

func (c *scaledCluster) roundsUntil(what string, done func() bool) {
	c.t.Helper()
	testenv.Eventually(c.t, what, func() bool {
		c.round(0)
		return done()
	})
}

// lead starts a replica that leads until resign.
func (c *scaledCluster) lead(store scaling.Store) (_ *gatewaytest.Gateway, resign func()) {
	g := c.AddGateway()
	g.Scale(gateway.ScaleConfig{Store: store, Interval: 10 * time.Millisecond, Now: func() time.Time { return time.Unix(1e9, c.elapsed.Load()) }})
	term, end := context.WithCancel(c.t.Context())
	var leading sync.WaitGroup
	c.term = term
	leading.Go(func() { g.Lead(term) })
	if store != nil {
		<-c.turns
	}
	return g, func() {
		end()
		leading.Wait()
	}
}

func (c *scaledCluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *scaledCluster) peer(n *gatewaytest.Node) *link.Peer {
	peer, err := gatewaytest.Identity.NewPeer(n.Address, n.ID)
	c.check(err)
	c.t.Cleanup(peer.Cut)
	return peer
}

func (c *scaledCluster) status(peer *link.Peer) *link.Status {
	status, err := link.StatusRoute.Call(c.t.Context(), peer, link.StatusRequest{})
	c.check(err)
	return status
}

// metric returns the default pool's value, or "".
func (c *scaledCluster) metric(g *gatewaytest.Gateway, name string) string {
	body, err := g.Metrics(c.t.Context(), api.MetricsRequest{})
	c.check(err)
	defer body.Close()
	text, err := io.ReadAll(body)
	c.check(err)
	if found := regexp.MustCompile(`sandlot_gateway_` + name + `{pool="default"} (.*)`).FindSubmatch(text); found != nil {
		return string(found[1])
	}
	return ""
}

func TestScaling(t *testing.T) {
	t.Parallel()
	c := &scaledCluster{t: t, turns: make(chan struct{}), pool: scaling.Pool{Max: 1, MaxWarm: 2}, Cluster: gatewaytest.Start(t, gatewaytest.Options{
		Nodes: 2, Gateway: func(cfg *gateway.Config) { cfg.OwnMetricsOnly = true },
	})}
	busy, spare := c.peer(c.Nodes[0]), c.peer(c.Nodes[1])
	first, resign := c.lead(c)
	c.round(0)

	// However two polls split these, one round sees a rate that asks for two blanks on each node.
	_, err := c.Nodes[0].CreateBatch(t.Context(), api.BatchRequest{Count: 5})
	c.check(err)
	last, err := c.Nodes[1].Create(t.Context(), api.CreateRequest{})
	c.check(err)
	c.roundsUntil("the warm pools follow the creates", func() bool { return c.status(busy).PoolReady == 2 && c.status(spare).PoolReady == 2 })
	testenv.Eventually(t, "the leader knows of every sandbox", func() bool {
		c.round(time.Minute)
		return c.published.Sandboxes == 6
	})

	c.errSave = errors.New("the store is down")
	if c.round(time.Hour); c.status(spare).Draining {
		t.Fatal("a drain began that no later leader would know of")
	}
	c.errSave = nil
	c.round(0)
	if got := c.published; !c.status(spare).Draining || c.status(busy).Draining || got.Desired != 2 || len(got.Empty) > 0 || got.Forecast <= 0 {
		t.Fatalf("while the emptier node is to drain, the report is %+v", got)
	}
	c.check(first.Destroy(t.Context(), last.ID))
	c.roundsUntil("the drained node can go, and has given up its extra blank", func() bool {
		return slices.Equal(c.published.Empty, []string{c.Nodes[1].ID}) && c.status(spare).PoolReady == 1
	})
	c.round(0)
	if got := c.metric(first, "pool_desired_nodes"); got != "1" || c.published.Desired != 1 {
		t.Errorf("the metric is %q, and the report %+v", got, c.published)
	}
	learnt := c.published.Forecast
	if resign(); c.metric(first, "pool_desired_nodes") != "" {
		t.Error("a replica that no longer leads still publishes")
	}

	c.pool.Min, c.pool.Max = 3, 3
	_, resign = c.lead(c)
	if c.round(0); c.status(spare).Draining || c.published.Desired != 3 || c.published.Forecast != learnt {
		t.Errorf("the next leader should end the drain and forecast %v, and reports %+v", learnt, c.published)
	}
	resign()

	// Without Kubernetes the nodes keep the state. A scaler that starts anew forecasts 0 until its clock moves.
	forecast := func(g *gatewaytest.Gateway) (value string) {
		testenv.Eventually(t, "there is a round", func() bool {
			value = c.metric(g, "pool_forecast_nodes")
			return value != ""
		})
		return value
	}
	g, resign := c.lead(nil)
	if got := forecast(g); got != "0" {
		t.Errorf("with no history the forecast is %s", got)
	}
	c.elapsed.Add(int64(10 * time.Minute))
	testenv.Eventually(t, "there is a forecast", func() bool { return forecast(g) != "0" })
	want := forecast(g)
	resign()
	g, resign = c.lead(nil)
	if got := forecast(g); got != want {
		t.Errorf("one leader forecast %s, and the next %s", want, got)
	}
	resign()

	for _, step := range []struct {
		lasting time.Duration
		want    int
	}{{time.Hour, 3}, {time.Millisecond, 1}} {
		testenv.Eventually(t, "a warm pool grows, and with no word from a leader goes back", func() bool {
			status := c.status(busy)
			_, err := link.WarmRoute.Call(t.Context(), busy, link.Warm{Blanks: 3, For: step.lasting})
			return err == nil && status.PoolSize == step.want && status.PoolReady == step.want
		})
	}
}

// Package gatewaytest starts clusters for tests: real nodes and gateways in this process, behind real listeners on loopback.
package gatewaytest

import (
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// Key is every cluster's admin key.
const Key = "the key of a test cluster"

// Identity is that of Key.
var Identity = link.NewIdentity(Key)

// Options describes a cluster. The functions may be nil.
type Options struct {
	Nodes, Gateways int
	Node            func(i int, cfg *node.Config)
	// Gateway may shorten DownAfter, which is long so that a busy machine takes no node out. A node that is stopped or
	// unplugged is out at the next poll all the same.
	Gateway func(cfg *gateway.Config)
}

// Cluster ends with its test. Its nodes share a default registry. No gateway leads until the test calls Lead or Campaign.
type Cluster struct {
	Nodes    []*Node
	Gateways []*Gateway

	t    testing.TB
	opts Options
}

// Gateway is one replica.
type Gateway struct {
	*gateway.Gateway
	// URL has its REST API, and Client calls that with Key.
	URL    string
	Client *client.Client
}

// Start returns once every gateway has every node.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, opts: opts}
	for range opts.Nodes {
		c.AddNode()
	}
	for range opts.Gateways {
		c.AddGateway()
	}
	return c
}

// AddNode starts another node, and tells the gateways.
func (c *Cluster) AddNode() *Node {
	c.t.Helper()
	n := &Node{cluster: c, Config: nodetest.Config(c.t, func(cfg *node.Config) {
		if cfg.PoolSize = 1; len(c.Nodes) > 0 {
			cfg.DefaultRegistry, cfg.RunDir = c.Nodes[0].Config.DefaultRegistry, c.Nodes[0].Config.RunDir
		}
		if c.opts.Node != nil {
			c.opts.Node(len(c.Nodes), cfg)
		}
	})}
	n.Address = "127.0.0.1:0"
	n.open()
	c.t.Cleanup(n.close)
	c.Nodes = append(c.Nodes, n)
	for _, g := range c.Gateways {
		c.check(g.SetNodes(c.Addresses()))
	}
	return n
}

// AddGateway starts another replica.
func (c *Cluster) AddGateway() *Gateway {
	c.t.Helper()
	cfg := gateway.Config{
		Identity: Identity, PollInterval: 50 * time.Millisecond, DownAfter: 30 * time.Second,
		Logger: slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if c.opts.Gateway != nil {
		c.opts.Gateway(&cfg)
	}
	g := &Gateway{Gateway: gateway.New(cfg)}
	c.check(g.SetNodes(c.Addresses()))
	server := httptest.NewServer(rest.New(g.Gateway, rest.Options{Key: Key, Logger: cfg.Logger}))
	c.t.Cleanup(func() {
		g.Close()
		server.CloseClientConnections()
		server.Close()
	})
	var err error
	g.URL = server.URL
	g.Client, err = client.New(g.URL, Key)
	c.check(err)
	c.Gateways = append(c.Gateways, g)
	return g
}

// Addresses returns the nodes'.
func (c *Cluster) Addresses() (addresses []string) {
	for _, n := range c.Nodes {
		addresses = append(addresses, n.Address)
	}
	return addresses
}

// Home returns the node that made a sandbox.
func (c *Cluster) Home(sandboxID string) *Node {
	c.t.Helper()
	for _, n := range c.Nodes {
		if len(sandboxID) > len(n.ID) && sandboxID[:len(n.ID)] == n.ID {
			return n
		}
	}
	c.t.Fatalf("no node made %q", sandboxID)
	return nil
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Node is one node. Its methods reach it with no network.
type Node struct {
	*node.Node
	ID, Address string
	Config      node.Config

	cluster *Cluster
	link    *link.Server
	server  *http.Server
	wire    *wire
	faults  sync.Map     // by internal route
	calls   sync.RWMutex // read-locked by each request
}

func (n *Node) open() {
	c := n.cluster
	c.t.Helper()
	var err error
	n.Node, err = node.Open(c.t.Context(), n.Config)
	c.check(err)
	n.link = n.Join(Identity, nil)
	info, err := n.Info(c.t.Context())
	c.check(err)
	n.ID = info.ID
	n.listen()
}

func (n *Node) listen() {
	listener, err := net.Listen("tcp", n.Address)
	n.cluster.check(err)
	n.Address = listener.Addr().String()
	n.wire = &wire{Listener: listener, conns: map[*wireConn]bool{}}
	_, linked := Identity.Split(n.wire)
	server, handler := new(http.Server), n.link
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !n.calls.TryRLock() {
			panic(http.ErrAbortHandler)
		}
		defer n.calls.RUnlock()
		n.faulty(handler).ServeHTTP(w, r)
	})
	n.server = server
	go func() { _ = server.Serve(linked) }() // until it is closed
}

func (n *Node) unlisten() {
	n.wire.Close()
	n.server.Close()
	n.wire.breakAll()
}

func (n *Node) close() {
	n.unlisten()
	n.calls.Lock()
	defer n.calls.Unlock()
	if err := n.Close(); err != nil {
		n.cluster.t.Errorf("close node %s: %v", n.ID, err)
	}
}

// Stop ends the node's process, as it were, and returns once the gateways know. Its sandboxes live on.
func (n *Node) Stop() {
	n.close()
	n.await(false)
}

// Restart undoes Stop.
func (n *Node) Restart() {
	n.open()
	n.await(true)
}

// Unplug leaves the node running, breaks its connections and refuses new ones. It returns once the gateways know.
func (n *Node) Unplug() {
	n.unlisten()
	n.await(false)
}

// Plug undoes Unplug.
func (n *Node) Plug() {
	n.listen()
	n.await(true)
}

// Mute has the node take requests while nothing that it sends arrives, until Unplug. Gateways find out after DownAfter.
func (n *Node) Mute() { n.wire.muted.Store(true) }

func (n *Node) await(up bool) {
	n.cluster.t.Helper()
	for _, g := range n.cluster.Gateways {
		testenv.Eventually(n.cluster.t, "the gateway knows how node "+n.ID+" is", func() bool { return g.Reaches(n.ID) == up })
	}
}

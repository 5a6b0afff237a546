// Package standin serves nodes that make no sandbox, so that a gateway can be measured alone.
// All that a gateway meets is a real node's: the link, its claims, and the API.
package standin

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Nodes are in this process, on loopback.
type Nodes struct {
	Addresses []string

	identity *link.Identity
	nodes    []*node
	servers  []*http.Server
}

// node can create, and nothing else.
type node struct {
	service.Service
	id      string
	created atomic.Int64
}

// Start serves that many to the gateways that have the key.
func Start(key string, count int) (*Nodes, error) {
	identity := link.NewIdentity(key)
	all := &Nodes{identity: identity}
	for i := range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			all.Close()
			return nil, err
		}
		n := &node{id: fmt.Sprintf("stand%c", 'a'+i)}
		handler := link.NewServer(identity, n.id, n, nil, slog.New(slog.DiscardHandler))
		handler.HandleStatus(n.status)
		_, linked := identity.Split(listener)
		server := &http.Server{Handler: handler}
		go func() { _ = server.Serve(linked) }() // until it is closed
		all.Addresses, all.nodes, all.servers = append(all.Addresses, listener.Addr().String()), append(all.nodes, n), append(all.servers, server)
	}
	return all, nil
}

// First calls the first of them with no gateway between.
func (all *Nodes) First() (*link.Peer, error) { return all.identity.NewPeer(all.Addresses[0], "") }

// Created counts the creates that they have had.
func (all *Nodes) Created() (count int) {
	for _, n := range all.nodes {
		count += int(n.created.Load())
	}
	return count
}

// Close ends them.
func (all *Nodes) Close() {
	for _, server := range all.servers {
		server.Close()
	}
}

func (n *node) status(context.Context) (*link.Status, error) {
	return &link.Status{
		NodeInfo:    api.NodeInfo{ID: n.id, CPUs: 1 << 10, Sandboxes: int(n.created.Load()), Runtimes: []string{api.RuntimeNative}},
		MemoryBytes: 1 << 50, MaxSandboxes: 1 << 30,
	}, nil
}

func (n *node) Create(context.Context, api.CreateRequest) (*api.Sandbox, error) {
	n.created.Add(1)
	now := time.Now().UTC()
	return &api.Sandbox{
		ID: n.id + strings.ToLower(rand.Text()[:16]), State: api.StateRunning, Image: api.HostImage, ImageID: "sha256:" + strings.Repeat("0", 64),
		Runtime: api.RuntimeNative, CPUs: api.DefaultCPUs, MemoryMB: api.DefaultMemoryMB, DiskMB: api.DefaultDiskMB, PIDs: api.DefaultPIDs,
		Class: api.ClassLatencySensitive, CreatedAt: now, ExpiresAt: now.Add(api.DefaultTTLSeconds * time.Second),
	}, nil
}

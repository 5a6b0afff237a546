package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

const peerCount = 4

// measurePeers takes what the registry served to one node alone.
func (r *rig) measurePeers(ctx context.Context, registry shelf, alone int64, result *Result) error {
	before := registry.Served()
	took, err := r.startColdNodes(ctx, registry, peerCount, seekableImage)
	if err != nil {
		return err
	}
	result.add(figure("copies served to four nodes that start it at once", float64(registry.Served()-before)/float64(alone), "").atMost(1.5),
		figure("until the last has answered", took.Seconds(), seconds))
	ordinary := noiseLayer{"work", workspaceFiles, 40_000}
	if _, err := registry.stock(ctx, "ordinary", ordinary); err != nil {
		return err
	}
	before = registry.Served()
	_, err = r.onColdNodes(ctx, registry, peerCount, func(node *tempnode.Node) error {
		_, err := node.PullImage(ctx, api.PullRequest{Image: "ordinary"}, nil)
		return err
	})
	result.add(figure("copies of an ordinary image that all four pull", float64(registry.Served()-before)/float64(ordinary.files*ordinary.fileBytes), "").atMost(1.5))
	result.note("A copy of the lazy image is what one node fetches alone. The four nodes share this machine.")
	return err
}

func (r *rig) startColdNodes(ctx context.Context, registry shelf, count int, image string) (time.Duration, error) {
	return r.onColdNodes(ctx, registry, count, func(node *tempnode.Node) error { return firstAnswer(ctx, node, image) })
}

// onColdNodes times work on that many new nodes at once, which are each other's peers.
func (r *rig) onColdNodes(ctx context.Context, registry shelf, count int, work func(*tempnode.Node) error) (_ time.Duration, err error) {
	var addresses []string
	for range count {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return 0, err
		}
		addresses = append(addresses, free.Addr().String())
		free.Close()
	}
	nodes, key := make([]*tempnode.Node, count), rand.Text()
	dir, err := os.MkdirTemp(r.dir, "cold")
	if err != nil {
		return 0, err
	}
	defer func() {
		for _, node := range nodes {
			if node != nil {
				err = errors.Join(err, node.Stop())
			}
		}
		tempnode.RemoveDir(dir, &err)
	}()
	for i, address := range addresses {
		cfg := registry.nodeConfig(r, dir+"/"+address, "--listen", address)
		if cfg.Key = key; count > 1 {
			cfg.Flags = append(cfg.Flags, "--peers", "http://"+strings.Join(addresses, ",http://"))
		}
		if nodes[i], err = tempnode.Start(ctx, cfg); err != nil {
			return 0, err
		} else if err := nodes[i].AwaitFullPool(ctx); err != nil {
			return 0, err
		}
	}
	if err := r.flush(); err != nil {
		return 0, err
	}
	var group errgroup.Group
	began := time.Now()
	for _, node := range nodes {
		group.Go(func() error { return work(node) })
	}
	err = group.Wait()
	return time.Since(began), err
}

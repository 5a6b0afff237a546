package nodetest

import (
	"context"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// WithGVisor makes gVisor a node's default runtime.
func WithGVisor(t *testing.T) func(*node.Config) {
	runsc := testenv.Runsc(t)
	return func(cfg *node.Config) {
		cfg.Runtimes, cfg.RunscPath, cfg.PoolSize = []string{api.RuntimeGVisor, api.RuntimeNative}, runsc, 0
	}
}

// WithDocker starts an engine that ends with the test, and makes it a node's only runtime.
func WithDocker(t *testing.T) func(*node.Config) {
	testenv.Root(t)
	testenv.Program(t, "dockerd")
	engine, err := peer.StartEmptyDocker(context.Background(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := engine.Stop(); err != nil {
			t.Error(err)
		}
	})
	return func(cfg *node.Config) {
		cfg.Runtimes, cfg.DockerHost, cfg.Waivers = []string{api.RuntimeDocker}, engine.Host(), []string{docker.WaiveDiskQuota}
	}
}

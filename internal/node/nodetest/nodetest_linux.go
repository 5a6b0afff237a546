// Package nodetest starts real nodes for tests.
package nodetest

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// Config returns the settings of a node that keeps to a temporary folder, and that pulls from an
// empty registry on loopback. Whatever sandboxes it leaves are destroyed when the test ends.
func Config(t testing.TB, changes ...func(*node.Config)) node.Config {
	t.Helper()
	return ConfigIn(t, t.TempDir(), changes...)
}

// ConfigIn is Config with the folder given.
func ConfigIn(t testing.TB, dir string, changes ...func(*node.Config)) node.Config {
	t.Helper()
	testenv.Root(t)
	cfg := node.Config{
		DataDir: filepath.Join(dir, "data"), RunDir: filepath.Join(dir, "run"), GuestPath: testenv.Binary(t, "sandlot-guest"),
		CRIUPath: os.Getenv("SANDLOT_TEST_CRIU"), PoolSize: 2, Headroom: node.DefaultHeadroom, DefaultRegistry: imagetest.StartRegistry(t).Host,
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, change := range changes {
		change(&cfg)
	}
	t.Cleanup(func() { destroyAll(t, cfg) })
	return cfg
}

// Open starts a node on a new data directory.
func Open(t testing.TB, changes ...func(*node.Config)) *node.Node {
	t.Helper()
	return Start(t, Config(t, changes...))
}

// Start starts a node with settings from Config, and closes it when the test ends.
func Start(t testing.TB, cfg node.Config) *node.Node {
	t.Helper()
	n, err := node.Open(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Errorf("close the node: %v", err)
		}
	})
	return n
}

func destroyAll(t testing.TB, cfg node.Config) {
	ctx := context.Background()
	cfg.PoolSize = 0
	n, err := node.Open(ctx, cfg)
	if err != nil {
		t.Errorf("reopen the node to clean up: %v", err)
		return
	}
	list, err := n.List(ctx, api.ListRequest{Limit: api.MaxPageSize})
	for i := 0; err == nil && i < len(list.Sandboxes); i++ {
		err = n.Destroy(ctx, list.Sandboxes[i].ID)
	}
	if closeErr := n.Close(); err != nil || closeErr != nil {
		t.Errorf("clean up the node: %v, %v", err, closeErr)
	}
}

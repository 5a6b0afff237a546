package node_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/internal/node"
	"github.com/sandlot-rl/sandlot/internal/node/nodetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/runtimetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func openService(t *testing.T) service.Service { return nodetest.Open(t) }

func TestService(t *testing.T) { servicetest.Run(t, openService) }

func TestNativeRuntime(t *testing.T) { runtimetest.Run(t, openService, nil) }

func TestNativeVolumes(t *testing.T) {
	runtimetest.RunVolumes(t, func(t *testing.T, roots ...string) service.Service {
		return nodetest.Open(t, func(cfg *node.Config) { cfg.VolumeRoots, cfg.CLIPath = roots, testenv.Binary(t, "sandlot") })
	}, nil)
}

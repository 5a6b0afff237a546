package gateway_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
)

func TestService(t *testing.T) {
	servicetest.Run(t, func(t *testing.T) service.Service {
		return gatewaytest.Start(t, gatewaytest.Options{Nodes: 1, Gateways: 1}).Gateways[0]
	})
}

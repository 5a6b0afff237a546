package gateway_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
)

// byTurns sends each request to the next replica, as the worst of load balancers would.
type byTurns struct {
	replicas []*gatewaytest.Gateway
	turn     atomic.Int64
}

func (b *byTurns) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Host = strings.TrimPrefix(b.replicas[b.turn.Add(1)%int64(len(b.replicas))].URL, "http://")
	return http.DefaultTransport.RoundTrip(r)
}

func TestService(t *testing.T) {
	servicetest.Run(t, func(t *testing.T) service.Service {
		s := startSite(t, gatewaytest.Options{Nodes: 2})
		c, err := client.New(s.first.URL, gatewaytest.Key, client.WithHTTPClient(&http.Client{Transport: &byTurns{replicas: s.Gateways}}))
		s.ok(err)
		return c
	})
}

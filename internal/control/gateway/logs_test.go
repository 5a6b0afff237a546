package gateway_test

import (
	"net"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

func TestTheLogKnowsANodeThatNeverAnsweredByItsAlertsName(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	g := gateway.New(gateway.Config{Identity: link.NewIdentity("key"), DownAfter: 100 * time.Millisecond})
	defer g.Close()
	if err := g.SetNodes([]string{"http://" + silent.Addr().String()}); err != nil {
		t.Fatal(err)
	}
	alerts, err := g.Alerts(t.Context())
	if err != nil || len(alerts.Alerts) != 1 || alerts.Alerts[0].Node != silent.Addr().String() {
		t.Fatalf("got %+v, %v", alerts, err)
	}
	lines, err := g.Logs(t.Context(), api.LogsRequest{Node: alerts.Alerts[0].Node})
	if err != nil || len(lines.Entries) != 1 || lines.Entries[0].Message != "cannot use a node" {
		t.Errorf("got %+v, %v", lines, err)
	}
}

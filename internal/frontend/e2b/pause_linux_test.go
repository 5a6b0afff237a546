package e2b_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// overtaken pauses a sandbox just after the front end has seen it run.
type overtaken struct{ service.Service }

func (n overtaken) Get(ctx context.Context, id string) (*api.Sandbox, error) {
	box, err := n.Resume(ctx, id)
	if err == nil {
		_, err = n.Pause(ctx, id, api.PauseRequest{StopTTL: true})
	}
	return box, err
}

func TestACallUnderWayDoesNotUndoAPause(t *testing.T) {
	r := newRig(t)
	gateway := gatewaytest.Start(t, gatewaytest.Options{Nodes: 1, Gateways: 1}).Gateways[0] // the longer way to a node
	server := httptest.NewServer(e2b.New(overtaken{gateway}, http.NotFoundHandler(), r.options))
	defer server.Close()
	r.url = server.URL
	s := r.create(onHost)
	for name, call := range map[string]func(){
		"a read":    func() { s.fails(502, "GET /files?path=/etc/passwd", "", "was not found") },
		"a port":    func() { s.with("E2b-Sandbox-Port", "80").fails(502, "GET /", "", "was not found") },
		"a list":    func() { s.rpcFails(503, "unavailable", process+"List", "{}") },
		"a command": func() { s.streamFails("unavailable", s.stream(process+"Start", `{"process": {"cmd": "true"}}`)) },
	} {
		call()
		r.equal("after "+name, must(gateway.Get(t.Context(), s.id)).State, api.StatePaused)
	}
}

func TestPausesAndConnectsTakeTurns(t *testing.T) {
	r := newRig(t)
	s := r.create(onHost)
	atOnce := func(request, body string) []int {
		statuses := make([]int, 3)
		var calls sync.WaitGroup
		for i := range statuses {
			calls.Go(func() {
				response := r.open(request, body)
				defer response.Body.Close()
				statuses[i] = response.StatusCode
			})
		}
		calls.Wait()
		slices.Sort(statuses)
		return statuses
	}
	r.equal("the pauses", atOnce("POST "+s.path+"/pause", `{"memory": false}`), []int{204, 409, 409})
	r.equal("the connects, of which one reboots", atOnce("POST "+s.path+"/connect", `{"memory": false}`), []int{200, 200, 201})
}

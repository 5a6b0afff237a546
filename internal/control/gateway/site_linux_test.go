package gateway_test

import (
	"fmt"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// site is a cluster with two replicas, as one test uses it.
type site struct {
	*testing.T
	*gatewaytest.Cluster
	first, second *gatewaytest.Gateway
}

func startSite(t *testing.T, opts gatewaytest.Options) site {
	t.Parallel()
	opts.Gateways = 2
	c := gatewaytest.Start(t, opts)
	return site{t, c, c.Gateways[0], c.Gateways[1]}
}

func (s site) step(name string, run func(site)) {
	s.Run(name, func(t *testing.T) {
		s.T = t
		run(s)
	})
}

// ok takes all that a call returns.
func (s site) ok(results ...any) {
	s.Helper()
	if err, failed := results[len(results)-1].(error); failed {
		s.Fatal(err)
	}
}

func (s site) refused(code api.Code) func(results ...any) {
	return func(results ...any) {
		s.Helper()
		if err, _ := results[len(results)-1].(error); err == nil || api.CodeOf(err) != code {
			s.Errorf("got %v, want %s", err, code)
		}
	}
}

func (s site) same(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s site) sandbox(svc service.Service, job string) string {
	s.Helper()
	made, err := svc.Create(s.Context(), api.CreateRequest{Job: job})
	s.ok(err)
	return made.ID
}

// onEachNode makes a sandbox on each.
func (s site) onEachNode(job string) (ids []string) {
	s.Helper()
	for _, n := range s.Nodes {
		ids = append(ids, s.sandbox(n, job))
	}
	return ids
}

// state is the code of the error, if there is one.
func (s site) state(id string) string {
	sandbox, err := s.Home(id).Get(s.Context(), id)
	if err != nil {
		return string(api.CodeOf(err))
	}
	return string(sandbox.State)
}

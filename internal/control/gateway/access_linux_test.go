package gateway_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// keyedDoor is the API of a replica that has the cluster's keys.
type keyedDoor struct {
	*client.Client // with the admin key
	s              site
	handler        http.Handler
	url            string
}

func (s site) door(g *gatewaytest.Gateway) keyedDoor {
	d := keyedDoor{s: s, handler: rest.New(g.Gateway, rest.Options{Access: access.OpenReplica(g.AccessStore(), g, gatewaytest.Key)})}
	server := httptest.NewServer(d.handler)
	s.Cleanup(server.Close)
	d.url = server.URL
	d.Client = d.as(gatewaytest.Key)
	return d
}

func (d keyedDoor) as(key string, opts ...client.Option) *client.Client {
	c, err := client.New(d.url, key, append(opts, client.WithRetryFor(0))...)
	d.s.ok(err)
	return c
}

func (d keyedDoor) newKey(project string) *api.Key {
	d.s.Helper()
	key, err := d.CreateKey(d.s.Context(), api.KeyRequest{Project: project})
	d.s.ok(err)
	return key
}

// takes returns the code of the refusal, if there is one.
func (d keyedDoor) takes(key *api.Key) string {
	if _, err := d.as(key.Secret).ListJobs(d.s.Context()); err != nil {
		return string(api.CodeOf(err))
	}
	return "ok"
}

func TestProjectsAndKeysAreKeptOnTheNodes(t *testing.T) {
	s := startSite(t, gatewaytest.Options{Nodes: 2})
	ctx := t.Context()
	first, second := s.door(s.first), s.door(s.second)

	// Each change holds on the other replica as soon as it returns.
	former, err := first.SetProject(ctx, api.Project{Name: "red"})
	s.ok(err)
	voided := second.newKey("red")
	s.same("a new key", first.takes(voided), "ok")
	s.ok(first.DeleteProject(ctx, "red"))
	s.same("the key of a deleted project", second.takes(voided), api.CodeUnauthorized)
	red, err := second.SetProject(ctx, api.Project{Name: "red"})
	s.ok(err)
	s.same("the IDs", former.ID+" "+red.ID, "red.c1 red.c2")
	kept, revoked := first.newKey("red"), first.newKey("")
	s.ok(first.as(kept.Secret).ImportImage(ctx, "own", bytes.NewReader(imagetest.Tar(t, imagetest.File("whose", "red")))))

	// One node misses a revocation, and then is all that is left, with a replica that never saw the other.
	s.Nodes[1].Stop()
	s.ok(second.RevokeKey(ctx, revoked.ID))
	s.same("a revoked key", first.takes(revoked), api.CodeUnauthorized)
	late := first.newKey("red")
	s.Nodes[1].Restart()
	s.ok(first.SetProject(ctx, api.Project{Name: "blue"}))
	s.first.Close()
	s.second.Close()
	s.Gateways = nil
	s.Nodes[0].Unplug()
	s.Nodes[1].Stop()
	third := s.door(s.AddGateway())
	s.same("with no node", third.takes(kept), api.CodeUnavailable)
	s.refused(api.CodeUnavailable)(third.RevokeKey(ctx, kept.ID))
	s.Nodes[1].Restart()
	testenv.Eventually(t, "the replica has read the keys", func() bool { return third.takes(kept) == "ok" })
	s.same("the other keys", []any{third.takes(late), third.takes(revoked), third.takes(voided)}, "[ok unauthorized unauthorized]")

	// The project's name for its image never comes to mean a shared one.
	s.ok(third.RemoveImage(ctx, red.ID+".project.invalid/own"))
	s.ok(third.ImportImage(ctx, "own", bytes.NewReader(imagetest.Tar(t, imagetest.File("whose", "shared")))))
	s.refused(api.CodeImageNotFound)(third.as(kept.Secret).Create(ctx, api.CreateRequest{Image: "own"}))

	log, err := third.AuditLog(ctx, "")
	s.ok(err)
	var actions []string
	for _, entry := range log.Entries {
		actions = append(actions, entry.Action)
	}
	s.same("the audit log that this node has", actions[:6], "[setProject createKey deleteProject setProject createKey createKey]")
	s.Nodes[0].Plug()
	log, err = third.AuditLog(ctx, "")
	s.ok(err)
	s.same("entries that only the other has", len(log.Entries)-len(actions), 2)
	s.same("their order", slices.IsSortedFunc(log.Entries, func(a, b api.AuditEntry) int { return a.Time.Compare(b.Time) }), true)
}

// tee shows each request to a handler before it sends it.
type tee struct {
	handler http.Handler
	status  *int
}

func (t tee) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	t.handler.ServeHTTP(reply, r.Clone(r.Context()))
	*t.status = reply.Code
	return http.DefaultTransport.RoundTrip(r)
}

func TestASignatureWorksOnOneReplicaOnly(t *testing.T) {
	s := startSite(t, gatewaytest.Options{Nodes: 1})
	first, second := s.door(s.first), s.door(s.second)
	var status int
	signer := second.as(gatewaytest.Key, client.WithSignatures(), client.WithHTTPClient(&http.Client{Transport: tee{first.handler, &status}}))
	var err error
	testenv.Eventually(t, "the replicas have run for a second", func() bool {
		_, err = signer.ListNodes(t.Context())
		return status == http.StatusOK && api.CodeOf(err) != api.CodeUnavailable
	})
	s.refused(api.CodeUnauthorized)(err)
}

package e2b_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/signing"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// replicaOf serves a gateway as the program does.
func replicaOf(t *testing.T, g *gatewaytest.Gateway) *rig {
	r := &rig{T: t, behind: g.Gateway, header: http.Header{}, options: e2b.Options{
		Settings: e2b.Settings{Enabled: true, BaseImage: api.HostImage}, Replicas: g,
		Access: access.OpenReplica(g.AccessStore(), g, gatewaytest.Key), GuestPath: testenv.Binary(t, "sandlot-guest"),
	}}
	handler, listener := e2b.New(g.Gateway, http.NotFoundHandler(), r.options), must(net.Listen("tcp", "127.0.0.1:0"))
	public, linked := gatewaytest.Identity.Split(listener)
	for side, handler := range map[net.Listener]http.Handler{public: handler, linked: g.ServeReplicas(listener.Addr(), nil, handler)} {
		server := &http.Server{Handler: handler}
		go func() { _ = server.Serve(side) }()
		t.Cleanup(func() { server.Close() })
	}
	r.url, r.options.Replicas = "http://"+listener.Addr().String(), nil
	return r
}

func awaitReplicas(t *testing.T, gateways ...*gatewaytest.Gateway) {
	for _, g := range gateways {
		testenv.Eventually(t, "the replicas know each other", func() bool {
			metrics := must(io.ReadAll(must(g.Metrics(t.Context(), api.MetricsRequest{}))))
			return strings.Contains(string(metrics), fmt.Sprintf("\nsandlot_gateway_replicas %d\n", len(gateways)-1))
		})
	}
}

func TestAnyReplicaServesWhatAnotherHasMade(t *testing.T) {
	t.Parallel()
	cluster := gatewaytest.Start(t, gatewaytest.Options{Nodes: 2, Gateways: 2, Gateway: func(cfg *gateway.Config) { cfg.OwnMetricsOnly = true }})
	replicas := []*rig{replicaOf(t, cluster.Gateways[0]), replicaOf(t, cluster.Gateways[1])}
	awaitReplicas(t, cluster.Gateways...)
	first := replicas[0].as("red")
	second := replicas[1].with("X-API-Key", first.header.Get("X-API-Key"))

	made := first.create(`{"templateID": "base"}`)
	second.create(`{"templateID": "base"}`)
	first.equal("listed", len(first.do(200, "GET /v2/sandboxes", "").objects(detailFields)), 2)
	_, next := second.enter(made.handle).start("whoami | tee /tmp/who", "")
	first.equal("with the token of the first", next(), `0 {"event":{"data":{"stdout":"dXNlcgo="}}}`)
	next() // its end

	sum := sha256.Sum256([]byte("/tmp/who:read::" + made.handle.text("envdAccessToken")))
	signed := "GET /files?path=/tmp/who&signature=v1_" + url.QueryEscape(base64.RawStdEncoding.EncodeToString(sum[:]))
	first.equal("by a signed URL", string(replicas[1].restarted(func(*e2b.Options) {}).do(200, signed, "").body), "user\n")

	const filesystem = "POST /filesystem.Filesystem/"
	through := second.enter(made.handle)
	watcher := string(made.do(200, filesystem+"CreateWatcher", `{"path": "/tmp"}`).body)
	made.do(200, filesystem+"MakeDir", `{"path": "/tmp/new"}`)
	testenv.Eventually(t, "the other replica tells of it", func() bool {
		return strings.Contains(string(through.do(200, filesystem+"GetWatcherEvents", watcher).body), `"new"`)
	})
	through.do(200, filesystem+"RemoveWatcher", watcher)
	made.rpcFails(404, "not_found", filesystem+"GetWatcherEvents", watcher)

	samples := "GET " + made.path + "/metrics"
	first.equal("the first sample", first.do(200, samples, "").objects("")[0], second.do(200, samples, "").objects("")[0])

	// Whichever replica a name belongs to, a replica that joins finds the builds under way.
	builds := []*build{first.requestBuild("App:v1"), second.requestBuild("app:v2")}
	third := replicaOf(t, cluster.AddGateway()).with("X-API-Key", first.header.Get("X-API-Key"))
	awaitReplicas(t, cluster.Gateways...)
	builds[0].rig, builds[1].rig = third, first
	builds[0].upload(it.Tar(t, it.File("f", "copied"))).rig = second
	for _, b := range builds {
		b.succeeds(fromBase(copyOfHash))
		first.equal("its log, from a replica that did not run it", len(third.do(200, b.status, "").object(statusFields)["logs"].([]any)) > 0, true)
	}
	third.as("blue").fails(404, builds[0].status, "", "no build")
	third.fails(400, "POST /v3/templates", `{"name": "app"`, "malformed")
	first.equal("the copied file", string(second.from("app:v2").do(200, "GET /files?path=/f", "").body), "copied")

	_, keyID := signing.Key(first.header.Get("X-API-Key"))
	if err := second.options.Access.RevokeKey(keyID); err != nil {
		t.Fatal(err)
	}
	made.fails(401, "GET /files?path=/tmp/who", "", "revoked")
}

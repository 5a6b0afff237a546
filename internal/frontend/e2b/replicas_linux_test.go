package e2b_test

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/gateway/gatewaytest"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/security/access"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

func TestAnyReplicaServesWhatAnotherHasMade(t *testing.T) {
	t.Parallel()
	var replicas []*rig
	for _, g := range gatewaytest.Start(t, gatewaytest.Options{Nodes: 2, Gateways: 2}).Gateways {
		replicas = append(replicas, (&rig{T: t, behind: g.Gateway, header: http.Header{}, options: e2b.Options{
			Settings: e2b.Settings{Enabled: true, BaseImage: api.HostImage},
			Access:   access.OpenReplica(g.AccessStore(), g, gatewaytest.Key), GuestPath: testenv.Binary(t, "sandlot-guest"),
		}}).restarted(func(*e2b.Options) {}))
	}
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

	_, keyID := api.SigningKey(first.header.Get("X-API-Key"))
	if err := second.options.Access.RevokeKey(keyID); err != nil {
		t.Fatal(err)
	}
	made.fails(401, "GET /files?path=/tmp/who", "", "revoked")
}

package cli

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/frontend/mcp"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	mcpKeyVariable = "SANDLOT_MCP_KEY"
	mcpPath        = "/mcp"
	// A client is kept waiting no longer for a node that is down.
	mcpAdmitTimeout = 10 * time.Second
)

type mcpDoor struct{ address, certFile, keyFile string }

func (a *app) serveMCP(ctx context.Context, entrance mcpDoor, opts mcp.Options) error {
	admit, err := a.mcpAdmission(ctx)
	if err != nil {
		return err
	}
	listener, url, err := entrance.listen(opts.Logger)
	if err != nil {
		return err
	}
	handler, mux := mcp.NewHandler(admit, opts), http.NewServeMux()
	mux.Handle(mcpPath, handler)
	server := rest.NewServer(mux, opts.Logger)
	defer handler.Close()
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	if err := a.report(map[string]string{"url": url + mcpPath}, []string{"listening on " + url + mcpPath}); err != nil && ctx.Err() == nil {
		return err
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// mcpAdmission decides which keys open a session over HTTP.
func (a *app) mcpAdmission(ctx context.Context) (mcp.Admit, error) {
	own, isSet := os.LookupEnv(mcpKeyVariable)
	switch own = strings.TrimSpace(own); {
	case !isSet && os.Getenv("SANDLOT_URL") != "":
		return admitNodeKeys(os.Getenv("SANDLOT_URL"))
	case own == "":
		return nil, api.Errorf(api.CodeInvalidRequest, "--listen needs a key for clients to send: set %s, or leave it unset and set SANDLOT_URL to take that server's keys", mcpKeyVariable)
	}
	c, err := a.connect(ctx)
	want := sha256.Sum256([]byte(own))
	return func(_ context.Context, key string) (service.Service, error) {
		if got := sha256.Sum256([]byte(key)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			return nil, api.Errorf(api.CodeUnauthorized, "the key is wrong")
		}
		return c, nil
	}, err
}

// admitNodeKeys has each session act with its client's key, so that the node applies that key's project, scopes and revocation.
func admitNodeKeys(url string) (mcp.Admit, error) {
	var opts []client.Option
	if os.Getenv("SANDLOT_SIGN") == "1" {
		opts = append(opts, client.WithSignatures())
	}
	if _, err := client.New(url, "only to check the URL"); err != nil {
		return nil, err
	}
	return func(ctx context.Context, key string) (service.Service, error) {
		c, err := client.New(url, key, opts...)
		if err != nil {
			return nil, err
		}
		defer c.Close() // its connection, as there may be no session
		ctx, cancel := context.WithTimeout(ctx, mcpAdmitTimeout)
		defer cancel()
		if _, err = c.Info(ctx); err != nil && ctx.Err() != nil {
			err = api.Errorf(api.CodeUnavailable, "the node did not answer in time")
		}
		return c, err
	}, nil
}

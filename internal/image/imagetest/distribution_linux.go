package imagetest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// StartRegistryWithReferrers is StartRegistry with the API that lists what refers to a manifest.
func StartRegistryWithReferrers(t testing.TB) *Registry {
	return serve(t, registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithReferrersSupport(true)))
}

// StartDockerRegistry runs the docker-registry program until the test ends, and also returns the directory of its data.
func StartDockerRegistry(t testing.TB) (_ *Registry, storage string) {
	t.Helper()
	if testing.Short() {
		t.Skip("short runs leave out docker-registry")
	}
	dir, socket := t.TempDir(), "@sandlot-test-registry-"+rand.Text()
	storage = filepath.Join(dir, "storage")
	config := fmt.Sprintf("{version: 0.1, storage: {filesystem: {rootdirectory: %q}, delete: {enabled: true}}, http: {net: unix, addr: %q}}", storage, socket)
	must(t, os.WriteFile(dir+"/config.yml", []byte(config), 0o600))
	daemon := exec.Command(testenv.Program(t, "docker-registry"), "serve", dir+"/config.yml")
	daemon.Env = []string{"OTEL_TRACES_EXPORTER=none"} // it reads every REGISTRY_ variable as a setting
	must(t, daemon.Start())
	t.Cleanup(func() {
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	})
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }
	testenv.Eventually(t, "the registry listens", func() bool {
		conn, err := dial(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	})
	return serve(t, &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "registry" },
		Transport: &http.Transport{DialContext: dial, DisableCompression: true}, ErrorLog: log.New(io.Discard, "", 0),
	}), storage
}

// Tags returns those of a repository.
func (r *Registry) Tags(t testing.TB, repository string) []string {
	t.Helper()
	response, err := http.Get("http://" + r.Host + "/v2/" + repository + "/tags/list")
	must(t, err)
	defer response.Body.Close()
	var list struct{ Tags []string }
	must(t, json.NewDecoder(response.Body).Decode(&list))
	return list.Tags
}

// Refuse is an Interceptor that answers everything with that status.
func Refuse(status int) Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) }
}

package manual_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/bench/peer"
	"github.com/sandlot-rl/sandlot/internal/testenv"
	"github.com/sandlot-rl/sandlot/internal/testenv/ordinary"
)

// prop is what only some examples need, and the shell cannot make. It lasts for one, and returns variables for it.
type prop func(t *testing.T) (env []string)

func ordinaryUser(t *testing.T) []string {
	user := ordinary.NewUser(t, ordinary.Grants{Subordinates: true, Cgroup: true})
	return []string{"user_sandlot=" + user.Sandlot, "user_home=" + user.Home}
}

func trustTools(t *testing.T) []string {
	return []string{"real_cosign=" + testenv.TrustTool(t, "cosign"), "real_trivy=" + testenv.TrustTool(t, "trivy")}
}

func dockerEngine(t *testing.T) []string {
	testenv.Program(t, "dockerd")
	engine, err := peer.StartEmptyDocker(t.Context(), t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, engine.Stop()) })
	return []string{"DOCKER_HOST=" + engine.Host()}
}

func collector(t *testing.T) []string { return record(t, "collector:4318") }

func internalHost(t *testing.T) []string {
	check(t, exec.Command(testenv.Program(t, "ip"), "address", "replace", "10.9.0.1/32", "dev", "lo").Run())
	return record(t, "10.9.0.1:8080")
}

// record serves HTTP, and leaves each request's body in a file of $received, whose name starts with its path's last part.
func record(t *testing.T, address string) []string {
	dir := t.TempDir()
	listener, err := net.Listen("tcp", address)
	check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		file, err := os.CreateTemp(dir, strings.TrimPrefix(filepath.Base(r.URL.Path), "/"))
		if err != nil {
			t.Error(err)
			return
		}
		defer file.Close()
		_, _ = io.Copy(file, r.Body) // the sender may be stopping
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return []string{"received=" + dir}
}

package docker_test

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
)

func TestAnEngineThatLacksAProtectionIsRefused(t *testing.T) {
	for _, c := range []struct {
		key     string
		value   any
		mention string
	}{
		{"PidsLimit", false, "processes"},
		{"MemoryLimit", false, "memory"},
		{"CpuCfsQuota", false, "CPU"},
		{"SecurityOptions", []string{"name=apparmor"}, "seccomp"},
		{"SecurityOptions", []string{"name=seccomp,profile=unconfined"}, "seccomp"},
	} {
		t.Chdir(t.TempDir()) // a socket's path is short
		listener, err := net.Listen("unix", "engine")
		if err != nil {
			t.Fatal(err)
		}
		info := map[string]any{"PidsLimit": true, "MemoryLimit": true, "CpuCfsQuota": true, "SecurityOptions": []string{"name=seccomp,profile=builtin"}}
		info[c.key] = c.value
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(info) })}
		go func() { _ = server.Serve(listener) }()
		_, err = docker.Open(t.Context(), docker.Config{Dir: t.TempDir(), Host: "unix://engine", GuestPath: os.DevNull})
		if server.Close(); api.CodeOf(err) != api.CodeHostUnsupported || !strings.Contains(err.Error(), c.mention) {
			t.Errorf("with %s %v: got %v", c.key, c.value, err)
		}
	}
}

package tempnode

import (
	"context"
	"os"
	"os/exec"
	"strings"
)

// Gateway is a running `sandlot gateway`, on loopback.
type Gateway struct {
	URL    string
	server *server
}

// StartGateway returns once it answers.
func StartGateway(ctx context.Context, binary, key string, nodes []string, flags ...string) (*Gateway, error) {
	cmd := exec.Command(binary, append([]string{"gateway", "--json", "--listen", "127.0.0.1:0", "--nodes", strings.Join(nodes, ",")}, flags...)...)
	cmd.Env = append(os.Environ(), "SANDLOT_API_KEY="+key)
	s, err := spawn(cmd, nil)
	if err != nil {
		return nil, err
	}
	url, err := s.awaitURL(ctx)
	return &Gateway{url, s}, err
}

// PID returns its process ID.
func (g *Gateway) PID() int { return g.server.cmd.Process.Pid }

// Stop ends it.
func (g *Gateway) Stop() error { return g.server.terminate() }

package dockernode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// docker runs Docker's own client, which knows the user's contexts and credentials.
func docker(ctx context.Context, stdin io.Reader, args ...string) ([]byte, error) {
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = stdin, &complaint, time.Second
	out, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, api.Errorf(api.CodeHostUnsupported, "there is no docker on PATH: install Docker, or on Linux run sandlot serve")
	case err != nil:
		return nil, api.Errorf(api.CodeHostUnsupported, "docker %s: %w: %s", args[0], err, lastLines(complaint.String()))
	}
	return out, nil
}

func lastLines(text string) string {
	const kept = 15
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(lines[max(0, len(lines)-kept):], "\n")
}

// container is part of what `docker inspect` says.
type container struct {
	Config          struct{ Labels map[string]string }
	State           struct{ Running, Paused bool }
	NetworkSettings struct {
		Ports map[string][]struct{ HostPort string }
	}
}

// find returns the node's container, or nil.
func find(ctx context.Context) (*container, error) {
	id, err := docker(ctx, nil, "ps", "--all", "--quiet", "--filter", "name=^/?"+name+"$")
	if err != nil || len(id) == 0 {
		return nil, err
	}
	return inspect(ctx)
}

func inspect(ctx context.Context) (*container, error) {
	text, err := docker(ctx, nil, "container", "inspect", "--format", "{{json .}}", name)
	if err != nil {
		return nil, err
	}
	var c container
	if err := json.Unmarshal(text, &c); err != nil {
		return nil, fmt.Errorf("read Docker's description of %s: %w", name, err)
	}
	if c.Config.Labels[settingsLabel] == "" {
		return nil, api.Errorf(api.CodeInvalidRequest, "Docker has a container %s that sandlot up did not make: rename or remove it", name)
	}
	return &c, nil
}

// lastWords returns the end of the node's log.
func lastWords(ctx context.Context) string {
	out, _ := exec.CommandContext(ctx, "docker", "logs", "--tail", "100", name).CombinedOutput() // a failure explains itself too
	return lastLines(string(out))
}

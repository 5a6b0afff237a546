// Package dockernode runs a node in a Docker container, for machines that are not Linux. Docker keeps all of its state.
package dockernode

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

const (
	// name is that of the container, its image and its volume.
	name = "sandlot-node"
	// settingsLabel has the Settings as JSON, and their format's version in its name.
	settingsLabel = "sandlot.up.1"

	dataDir   = "/var/lib/sandlot"
	innerPort = "7070"

	// The first start copies /usr.
	startLimit   = 5 * time.Minute
	probeLimit   = 2 * time.Second
	probePause   = 100 * time.Millisecond
	cleanupLimit = time.Minute
)

// Settings are fixed for a container's life.
type Settings struct {
	// Port is on this machine's loopback; 0 is any that is free.
	Port uint16 `json:"port"`
	// Base and Packages replace those of the Dockerfile, unless they are "" and nil.
	Base     string   `json:"base"`
	Packages []string `json:"packages"`
	// Flags are for serve.
	Flags []string `json:"flags,omitempty"`
}

// Node is a running node.
type Node struct {
	URL string `json:"url"`
	Key string `json:"api_key"`
}

// Up returns the node once it answers, and makes or starts its container if need be.
// One that is there already may have other settings, unless exact is set.
func Up(ctx context.Context, s Settings, exact bool, progress func(string)) (_ *Node, err error) {
	for _, flag := range s.Flags {
		if flag, _, _ = strings.Cut(flag, "="); flag == "--listen" || flag == "--data" {
			return nil, api.Errorf(api.CodeInvalidRequest, "%s is not for a node in Docker: it listens at --port, and keeps its data in the volume %s", flag, name)
		}
	}
	label, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	c, err := find(ctx)
	switch {
	case err != nil:
		return nil, err
	case c == nil:
		progress("building the image " + name + ", which takes minutes the first time")
		if err := create(ctx, &s, string(label)); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
				defer cancel()
				_, errRemoval := docker(ctx, nil, "rm", "--force", name)
				err = errors.Join(err, errRemoval)
			}
		}()
	case exact && c.Config.Labels[settingsLabel] != string(label):
		return nil, api.Errorf(api.CodeInvalidRequest, "the node has other settings, %s: first run sandlot down, which ends its sandboxes", c.Config.Labels[settingsLabel])
	}
	if c == nil || !c.State.Running {
		_, err = docker(ctx, nil, "start", name)
	} else if c.State.Paused {
		_, err = docker(ctx, nil, "unpause", name)
	}
	if err != nil {
		return nil, err
	}
	var n Node
	if n.URL, err = await(ctx); err == nil {
		n.Key, err = readKey(ctx)
	}
	return &n, err
}

// await returns the node's URL.
func await(ctx context.Context) (string, error) {
	for deadline := time.Now().Add(startLimit); ; time.Sleep(probePause) {
		c, err := inspect(ctx)
		if err != nil {
			return "", err
		}
		if !c.State.Running {
			return "", api.Errorf(api.CodeHostUnsupported, "the node ended, and said:\n%s", lastWords(ctx))
		}
		if ports := c.NetworkSettings.Ports[innerPort+"/tcp"]; len(ports) > 0 {
			if url := "http://127.0.0.1:" + ports[0].HostPort; answers(ctx, url) {
				return url, nil
			}
		}
		if time.Now().After(deadline) {
			return "", api.Errorf(api.CodeUnavailable, "the node has not answered in %v; Docker's engine must be on this machine. The node said:\n%s", startLimit, lastWords(ctx))
		}
	}
}

func answers(ctx context.Context, url string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/healthz", nil)
	if err != nil {
		return false
	}
	reply, err := http.DefaultClient.Do(req)
	return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
}

// plainKey needs no quotes in a shell, which will evaluate it.
var plainKey = pattern.Lazy(`^[\w.+/=-]+$`)

// readKey returns the key that the node has made for itself.
func readKey(ctx context.Context) (string, error) {
	const path = dataDir + "/api-key"
	packed, err := docker(ctx, nil, "cp", name+":"+path, "-")
	if err != nil {
		return "", err
	}
	archive := tar.NewReader(bytes.NewReader(packed))
	var key []byte
	if _, err = archive.Next(); err == nil {
		key, err = io.ReadAll(archive)
	}
	if err != nil {
		return "", fmt.Errorf("read the node's key: %w", err)
	}
	if key = bytes.TrimSpace(key); !plainKey().Match(key) {
		return "", api.Errorf(api.CodeInvalidRequest, "the key in the container's %s may have only letters, digits and _.+/=-", path)
	}
	return string(key), nil
}

// Down removes the container, and so its sandboxes, and reports whether there was one. With purge, its data and image go too.
func Down(ctx context.Context, purge bool) (bool, error) {
	c, err := find(ctx)
	if err != nil {
		return false, err
	}
	var steps [][]string
	if c != nil {
		steps = [][]string{{"stop", name}, {"rm", name}}
	}
	if purge {
		steps = append(steps, []string{"volume", "rm", "--force", name})
		if id, err := docker(ctx, nil, "images", "--quiet", name+":latest"); err != nil {
			return false, err
		} else if len(id) > 0 {
			steps = append(steps, []string{"rmi", name})
		}
	}
	for _, step := range steps {
		if _, err := docker(ctx, nil, step...); err != nil {
			return false, err
		}
	}
	return c != nil, nil
}

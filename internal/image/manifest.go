//go:build linux

package image

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

const maxIndexDepth = 4

// blueprint is an image as its manifest and configuration describe it.
type blueprint struct {
	id      string
	config  Config
	diffIDs []string
	layers  []blob // one for each diff ID

	namedDigest string // of the manifest or index that a registry gave for the name
}

// origin is a registry or an OCI archive. It is given only well-formed digests.
type origin interface {
	manifest(ctx context.Context, d descriptor) ([]byte, error)
	blob(d descriptor) blob
}

// manifest is an image manifest or an index, in OCI's form or Docker's.
type manifest struct {
	SchemaVersion int
	Config        *descriptor
	Layers        []descriptor
	Manifests     []descriptor
}

type descriptor struct {
	MediaType, Digest string
	Size              int64
	Platform          *platform
	Annotations       map[string]string
}

func (d descriptor) check() error {
	if !digestPattern().MatchString(d.Digest) || d.Size < 0 {
		return invalid("the manifest has a malformed digest or size: %.200q, %d bytes", d.Digest, d.Size)
	}
	return nil
}

type platform struct{ OS, Architecture, Variant string }

func (p platform) String() string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}

// runsHere lets pass what an image leaves unsaid.
func (p platform) runsHere() bool {
	compatible := map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH]
	return (p.OS == "" || p.OS == "linux") && slices.Contains([]string{"", runtime.GOARCH, compatible}, p.Architecture)
}

// readBlueprint follows a manifest or an index to the image for this machine.
func readBlueprint(ctx context.Context, from origin, document []byte) (*blueprint, error) {
	for range maxIndexDepth {
		var m manifest
		if err := json.Unmarshal(document, &m); err != nil {
			return nil, invalid("malformed manifest: %w", err)
		}
		if m.Config != nil {
			return m.blueprint(ctx, from)
		}
		if len(m.Manifests) == 0 {
			return nil, invalid("the manifest lists no image (its schema version is %d, and only 2 is supported)", m.SchemaVersion)
		}
		chosen, err := choosePlatform(m.Manifests)
		if err != nil {
			return nil, err
		}
		if document, err = from.manifest(ctx, chosen); err != nil {
			return nil, fmt.Errorf("manifest %s: %w", chosen.Digest, err)
		}
	}
	return nil, invalid("indexes are nested more than %d deep", maxIndexDepth-1)
}

// choosePlatform takes this architecture's baseline, as a later variant may need a newer processor.
func choosePlatform(manifests []descriptor) (descriptor, error) {
	rank := func(p *platform) int {
		switch {
		case p == nil:
			return 1
		case p.OS != "linux" || p.Architecture != runtime.GOARCH:
			return 0
		case p.Variant == "" || p.Variant == "v1" || p.Variant == "v8":
			return 3
		}
		return 2
	}
	best := slices.MaxFunc(manifests, func(a, b descriptor) int { return rank(a.Platform) - rank(b.Platform) })
	if rank(best.Platform) > 0 || len(manifests) == 1 && best.Platform.runsHere() {
		return best, best.check()
	}
	var offered []string
	for _, d := range manifests {
		offered = append(offered, d.Platform.String())
	}
	return best, invalid("it has nothing for linux/%s, only for %.300s", runtime.GOARCH, strings.Join(offered, ", "))
}

func (m *manifest) blueprint(ctx context.Context, from origin) (*blueprint, error) {
	if err := m.Config.check(); err != nil {
		return nil, err
	}
	var layers []blob
	for _, d := range m.Layers {
		if err := d.check(); err != nil {
			return nil, err
		}
		if strings.HasSuffix(d.MediaType, "+encrypted") {
			return nil, invalid("encrypted layers are not supported")
		}
		layers = append(layers, from.blob(d))
	}
	return newBlueprint(ctx, from.blob(*m.Config), layers)
}

func newBlueprint(ctx context.Context, config blob, layers []blob) (*blueprint, error) {
	if len(layers) > maxLayers {
		return nil, api.Errorf(api.CodeTooLarge, "it has %d layers, and the most is %d", len(layers), maxLayers)
	}
	document, err := config.readDocument(ctx)
	if err != nil {
		return nil, fmt.Errorf("its configuration: %w", err)
	}
	var parsed struct {
		platform
		Config Config
		RootFS *struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	switch err := json.Unmarshal(document, &parsed); {
	case err != nil:
		return nil, invalid("malformed configuration: %w", err)
	case parsed.RootFS == nil:
		return nil, invalid("it is not a container image: its configuration has no root filesystem")
	case !parsed.runsHere():
		return nil, invalid("it is for %.100s, and this node is linux/%s", parsed.platform, runtime.GOARCH)
	case len(parsed.RootFS.DiffIDs) != len(layers):
		return nil, invalid("its manifest has %d layers and its configuration %d", len(layers), len(parsed.RootFS.DiffIDs))
	}
	for _, diffID := range parsed.RootFS.DiffIDs {
		if !diffIDPattern().MatchString(diffID) {
			return nil, invalid("its configuration has the malformed layer digest %.200q", diffID)
		}
	}
	return &blueprint{id: digestOf(document), config: parsed.Config, diffIDs: parsed.RootFS.DiffIDs, layers: layers}, nil
}

package e2b

import (
	"maps"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// A sandbox's metadata are its labels, beside these.
const (
	reservedLabels = "sandlot."
	// labelFormat marks the sandboxes that were made here, with the version of these labels.
	labelFormat, format = "sandlot.e2b", "1"
	labelTemplate       = "sandlot.e2b.template"
	// labelKey has the ID of the key that made it.
	labelKey = "sandlot.e2b.key"

	labelAutoResume    = "sandlot.e2b.auto-resume"
	labelForgetsMemory = "sandlot.e2b.timeout-drops-memory"
	labelPrivatePorts  = "sandlot.e2b.private-ports"
	labelHostMask      = "sandlot.e2b.host-mask"
	labelHTTPSPorts    = "sandlot.e2b.https-ports"

	// labelUnnamed is on a snapshot whose name was made up.
	labelUnnamed = "sandlot.e2b.unnamed"
	// labelBuild has the ID of the build that made a snapshot, and labelRecipe, with a number, each piece of its recipe.
	labelBuild, labelRecipe = "sandlot.e2b.build", "sandlot.e2b.recipe."
	// labelNeedsStart is on a snapshot that lacks the processes of its start command.
	labelNeedsStart = "sandlot.e2b.needs-start"
)

// maxMetadata leaves room for the labels above, and the project's.
const maxMetadata = api.MaxLabels - 10

func labelsFor(metadata map[string]string) (map[string]string, error) {
	if len(metadata) > maxMetadata {
		return nil, invalid("metadata has %d entries; the limit is %d", len(metadata), maxMetadata)
	}
	labels := map[string]string{labelFormat: format}
	for key, value := range metadata {
		if key == "" || strings.Contains(key, "=") || strings.HasPrefix(key, reservedLabels) {
			return nil, invalid("metadata has the key %.64q: a key is not empty, holds no = and does not start with %q", key, reservedLabels)
		} else if max(len(key), len(value)) > api.MaxLabelBytes {
			return nil, invalid("metadata's entry %.64q is too long: a key or value may have %d bytes", key, api.MaxLabelBytes)
		}
		labels[key] = value
	}
	return labels, nil
}

func metadataOf(box *api.Sandbox) map[string]string {
	metadata := maps.Clone(box.Labels)
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, reservedLabels) })
	return metadata
}

func setFlag(labels map[string]string, name string, on bool) {
	if on {
		labels[name] = "true"
	}
}

func hasFlag(box *api.Sandbox, name string) bool { return box.Labels[name] != "" }

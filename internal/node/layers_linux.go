package node

import (
	"context"
	"io"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// ImportLayer stores a tar as an image of one layer.
func (n *Node) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	if !hasStore() {
		return nil, errNoStore
	}
	return n.images.ImportLayer(ctx, name, r, opts)
}

func checkLayers(names []string) error {
	if len(names) > api.MaxLayers {
		return api.Errorf(api.CodeTooLarge, "layers has %d entries; the limit is %d", len(names), api.MaxLayers)
	}
	if slices.Contains(names, "") {
		return invalid("layers has an empty name")
	}
	return nil
}

func checkVolumeSource(v api.Volume) error {
	switch {
	case (v.HostPath == "") == (v.Dataset == ""):
		return invalid("a volume takes exactly one of host_path and dataset")
	case v.Dataset != "":
		return nil
	}
	return checkAbsolute("a volume's host_path", v.HostPath)
}

// asMounted makes data sets read-only, whether or not the request says so.
func asMounted(volumes []api.Volume) []api.Volume {
	volumes = slices.Clone(volumes)
	for i, v := range volumes {
		volumes[i].ReadOnly = v.ReadOnly || v.Dataset != ""
	}
	return volumes
}

// withLayers returns a snapshot's layers, and then those of a request that it lacks.
func withLayers(had, wanted []string) []string {
	return slices.Concat(had, slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return slices.Contains(had, name) }))
}

// leaseRoot is leaseImage with the plan's layers and data sets. Those that its snapshot had stay at that version.
func (n *Node) leaseRoot(ctx context.Context, p *plan) (*image.Lease, error) {
	req := &p.Request
	if len(req.Layers) > 0 && req.Runtime == api.RuntimeDocker && (req.Image == api.HostImage || !hasStore()) {
		return nil, unsupported(req.Runtime, "layers over the host image, or on a node that is not root")
	}
	var kept, added []image.Part
	if p.base != nil {
		kept = slices.DeleteFunc(slices.Clone(p.base.Record().Parts), func(part image.Part) bool {
			return part.Dataset && !slices.ContainsFunc(req.Volumes, func(v api.Volume) bool { return v.Dataset == part.Name })
		})
	}
	for _, name := range req.Layers[len(layersOf(kept)):] {
		added = append(added, image.Part{Name: name})
	}
	if p.memory && len(added) > 0 {
		return nil, invalid("a snapshot's processes need the layers that they had: add none, or ask for files_only")
	}
	for _, v := range req.Volumes {
		isIt := func(part image.Part) bool { return part.Dataset && part.Name == v.Dataset }
		if v.Dataset != "" && !slices.ContainsFunc(kept, isIt) && !slices.ContainsFunc(added, isIt) {
			added = append(added, image.Part{Name: v.Dataset, Dataset: true})
		}
	}
	if p.Task == "" { // whose setup has chosen its image
		ctx = n.withJobVersions(ctx, req.Job)
	}
	lease, err := n.leaseImage(ctx, p)
	if err != nil {
		return nil, err
	}
	if err = lease.Regain(kept); err == nil {
		err = lease.Add(asPuller(ctx), added)
		n.countPullFailure(err)
	}
	if err == nil && p.base != nil {
		err = p.base.FitsOver(lease)
	}
	if err != nil {
		lease.Release()
		return nil, err
	}
	n.noteUse(req)
	return lease, nil
}

// holdRoot is holdImage with layers and data sets.
func (n *Node) holdRoot(name, id string, layers []string, parts []image.Part) (*image.Lease, error) {
	lease, err := n.holdImage(name, id, layers)
	if err != nil {
		return nil, err
	}
	if err := lease.Regain(parts); err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

func layersOf(parts []image.Part) []image.Part {
	return slices.DeleteFunc(slices.Clone(parts), func(part image.Part) bool { return part.Dataset })
}

func (r *record) setParts(parts []image.Part) {
	if r.Parts = parts; len(parts) == 0 {
		return
	}
	r.Sandbox.ImageIDs = map[string]string{}
	for _, part := range parts {
		if r.Sandbox.ImageIDs[part.Name] = part.ID; !part.Dataset {
			r.Sandbox.Layers = append(r.Sandbox.Layers, part.Name)
		}
	}
}

// checkSameParts says whether a snapshot can stand on a root that has those parts. Its files need their layers
// at the bottom of the root's, and its processes the very same layers and data sets.
func checkSameParts(snap *snapshot.Snapshot, parts []image.Part, memory bool) error {
	had := snap.Record().Parts
	if memory {
		for _, part := range had {
			if part.Dataset && !slices.ContainsFunc(parts, func(p image.Part) bool { return p.Dataset && p.Name == part.Name && p.ID == part.ID }) {
				return invalid("the snapshot's processes had another version of data set %s, or the sandbox lacks it: ask for files_only", part.Name)
			}
		}
	}
	below, layers := layersOf(had), layersOf(parts)
	if len(below) > len(layers) || !slices.EqualFunc(below, layers[:len(below)], func(a, b image.Part) bool { return a.ID == b.ID }) {
		return invalid("snapshot %s is over other layers, or other versions of them", snap.ID())
	}
	if memory && len(below) < len(layers) {
		return invalid("the snapshot's processes had fewer layers than the sandbox has: ask for files_only")
	}
	return nil
}

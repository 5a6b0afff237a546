package node

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/build"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/cgroup"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// plan is what a generation starts from.
type plan struct {
	settings
	// base is held by the plan's maker. Nil is the bare image.
	base *snapshot.Snapshot
	// step, unless nil, has the root and the settings in place of an image.
	step *build.Command
	// memory restores base's processes. They continue the sandbox's own if it is waking, and are else a branch.
	memory, waking bool
	// inherited says that the user and the working directory are those of base's source.
	inherited  bool
	forkedFrom string
	beside     *native.Box
	shell      string // set with its box
}

func (p *plan) baseID() string {
	if p.base == nil {
		return ""
	}
	return p.base.ID()
}

// matchSource checks the plan against the settings of the sandbox that its base was taken of.
func (p *plan) matchSource(source settings) error {
	if p.inherited = p.Request.User == source.Request.User && p.Request.Cwd == source.Request.Cwd; p.memory {
		return checkSameMounts(p.Request, source.Request)
	}
	return nil
}

// startLimit adds to a deadline the time to read a dump from a slow disk.
func (p *plan) startLimit(deadline time.Duration) time.Duration {
	const bytesEachSecond = 20 << 20
	if p.memory {
		deadline += time.Duration(p.base.DumpBytes()/bytesEachSecond) * time.Second
	}
	return deadline
}

// holdImage leases again the image of a sandbox or a snapshot.
func (n *Node) holdImage(name, id string, layers []string) (*image.Lease, error) {
	lease := n.images.Hold(id, layers)
	if lease.Name = name; len(lease.Layers) < len(layers) {
		lease.Release()
		return nil, api.Errorf(api.CodeImageNotFound, "the layers of image %q have left the node's store", name)
	}
	return lease, nil
}

// makeBox adds a box to holdings that have the image.
func (n *Node) makeBox(ctx context.Context, p *plan, h *holdings, volumes native.Volumes) (err error) {
	if p.Request.Runtime == api.RuntimeDocker {
		h.box, err = n.makeContainer(ctx, p.Request, h.lease)
	} else {
		h.chain = n.snapshots.NewChain(h.lease, p.base)
		h.box, err = n.makeNativeBox(ctx, p, h.lease, volumes)
	}
	if err != nil {
		return err
	}
	return n.guardBox(h, networkOf(p.Request.Network), p.Request.DenyPrograms, false)
}

func (n *Node) makeNativeBox(ctx context.Context, p *plan, lease *image.Lease, volumes native.Volumes) (_ box, err error) {
	spec := native.Spec{
		Layers: lease.Dirs(), Resources: resourcesOf(p.Request), Volumes: volumes, WithCLI: p.Request.WithCLI,
		ReadOnlySystem: p.Request.Profile == api.ProfileStrict, GVisor: p.Request.Runtime == api.RuntimeGVisor,
		Datasets: lease.Datasets(), Beside: p.beside,
	}
	if spec.Shell, err = n.shellOf(lease.StackID(), spec.Layers); err != nil {
		return nil, err
	}
	if p.shell = spec.Shell.Path(); p.base != nil {
		spec.KeepLinks, spec.Saved = p.base.HasLinks(), savedLayers(p.base.Layers())
	}
	if p.memory {
		return asBox(n.runtime.Restore(ctx, spec, savedLayers(p.base.Dumps())))
	}
	return asBox(n.runtime.Create(ctx, spec))
}

func savedLayers(places []snapshot.Place) (layers []native.SavedLayer) {
	for _, place := range places {
		layers = append(layers, native.SavedLayer(place))
	}
	return layers
}

// startGuest sets a new box going, and returns its secrets: the plan's, over any that were restored.
func startGuest(ctx context.Context, p *plan, guest *wire.Session, deadline time.Time) (*secrets, error) {
	entries := envList(p.Request.Secrets)
	if p.memory {
		restored, err := askSecrets(ctx, guest)
		current := envList(newSecrets(restored).all())
		entries = slices.Concat(restored, slices.DeleteFunc(entries, func(entry string) bool { return slices.Contains(current, entry) }))
		size := len(strings.Join(entries, "    ")) // with what the wire adds
		if err != nil {
			return nil, err
		} else if size > api.MaxSecretsBytes {
			return nil, tooLarge("secrets, with those that they replace,", size, api.MaxSecretsBytes)
		}
	}
	filters, err := filtersOf(p.Request)
	if err != nil {
		return nil, err
	}
	config := p.config()
	start := wire.Start{
		Env: config.Env, User: config.User, Cwd: config.WorkingDir, Secrets: entries, Inherited: p.inherited, Shell: p.shell, Filters: filters,
		CPUs: int64(native.VisibleCPUs(p.Request.CPUs)), MemoryBytes: p.Request.MemoryMB << 20, Processes: p.Request.PIDs, Deadline: deadline.UnixNano(),
	}
	var req wire.Request = &start
	if p.waking {
		req = &wire.SetDeadline{Deadline: start.Deadline}
	} else if p.memory {
		req = &wire.Branch{Salt: digest(randomName(26)), Start: start}
	}
	return newSecrets(entries), guest.Call(ctx, req, nil)
}

func resourcesOf(req api.CreateRequest) native.Resources {
	resources := native.Resources{
		Limits:    cgroup.Limits{CPUs: req.CPUs, MemoryBytes: req.MemoryMB << 20, PIDs: req.PIDs},
		DiskBytes: req.DiskMB << 20, ShmBytes: req.ShmMB << 20,
		BestEffort: req.Class == api.ClassBestEffort, CPUSet: req.CPUSet,
	}
	if req.IO != nil {
		resources.IO = *req.IO
	}
	return resources
}

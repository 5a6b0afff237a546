package node

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/hostimage"
	"github.com/sandlot-rl/sandlot/internal/runtime/docker"
)

// hasStore is false without root, which unpacking an image's owners takes. The Docker engine's images then serve.
func hasStore() bool { return os.Geteuid() == 0 }

var errNoStore = api.Errorf(api.CodeHostUnsupported, "this node is not root, so it runs its Docker engine's images: use docker pull or docker load")

// leaseForDocker returns a lease with no layers for an image that is not the store's.
func (n *Node) leaseForDocker(ctx context.Context, name string) (*image.Lease, error) {
	switch {
	case name == api.HostImage:
		plan, err := n.hostPlan()
		if err != nil {
			return nil, err
		}
		return &image.Lease{Name: name, ID: plan.Digest(), Config: image.Config{Env: []string{"PATH=" + hostimage.Path}}}, nil
	case hasStore():
		return n.images.Acquire(ctx, name)
	}
	found, err := n.docker.FindImage(ctx, name, !n.cfg.NoPull)
	if err != nil {
		return nil, err
	}
	return &image.Lease{Name: name, ID: found.ID, Config: image.Config{Env: found.Config.Env, User: found.Config.User, WorkingDir: found.Config.WorkingDir}}, nil
}

// prepareForDocker gives the engine a leased image, unless it has that.
func (n *Node) prepareForDocker(ctx context.Context, lease *image.Lease) (docker.Image, error) {
	root := docker.Image{ID: lease.StackID()}
	if lease.Name == api.HostImage {
		plan, err := n.hostPlan()
		if err != nil {
			return root, err
		}
		root.ID, root.WriteRoot = plan.Digest(), func(_ context.Context, w io.Writer) error { return plan.WriteFlat(w) }
		root.Shown, root.Hidden = plan.Mounts()
	} else if len(lease.Layers) > 0 {
		root.WriteRoot = func(ctx context.Context, w io.Writer) error {
			held, err := n.holdImage(lease.Name, lease.ID, lease.LayerIDs()) // the import may outlast its create
			if err != nil {
				return err
			}
			defer held.Release()
			began := time.Now()
			return held.Explain(delta.WriteTar(ctx, w, nil, held.Dirs()), began)
		}
	}
	return root, n.docker.Prepare(ctx, root)
}

func (n *Node) makeContainer(ctx context.Context, req api.CreateRequest, lease *image.Lease) (box, error) {
	root, err := n.prepareForDocker(ctx, lease)
	if err != nil {
		return nil, err
	}
	return asBox(n.docker.Create(ctx, docker.Spec{
		Image: root, CPUs: req.CPUs, MemoryBytes: req.MemoryMB << 20, DiskBytes: req.DiskMB << 20, ShmBytes: req.ShmMB << 20,
		Processes: req.PIDs, CPUSet: req.CPUSet, BestEffort: req.Class == api.ClassBestEffort,
	}))
}

// asBox keeps a nil pointer out of the interface.
func asBox[B box](b B, err error) (box, error) {
	if err != nil {
		return nil, err
	}
	return b, nil
}

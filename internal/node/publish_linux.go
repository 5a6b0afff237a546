package node

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// export calls use with the makings of an image of the snapshot.
func (n *Node) export(ctx context.Context, ref string, use func(context.Context, *image.Lease, image.Config, func(io.Writer) error) error) error {
	return n.withSnapshot(ctx, ref, func(ctx context.Context, snap *snapshot.Snapshot) error {
		r := snap.Record()
		st, err := n.store.unpackSettings(r.Settings)
		if err != nil {
			return err
		}
		lease, err := n.holdRoot(r.Image, r.ImageID, r.ImageLayers, r.Parts)
		if err != nil {
			return err
		}
		defer lease.Release()
		return use(ctx, lease, st.config(), func(w io.Writer) error { return snap.WriteLayer(ctx, w) })
	})
}

// TagSnapshot makes an image of a snapshot's files, with its sandbox's env, user and working directory.
func (n *Node) TagSnapshot(ctx context.Context, ref string, req api.TagRequest) (*api.Image, error) {
	return repeatable(ctx, n, "tag "+ref, req, func(call) (tagged *api.Image, err error) {
		err = n.export(ctx, ref, func(ctx context.Context, base *image.Lease, config image.Config, write func(io.Writer) error) error {
			if req.ChangesOnly {
				tagged, err = n.images.DeriveLayer(ctx, req.Image, write)
				return err
			}
			tagged, err = n.images.Derive(ctx, req.Image, base, config, write)
			return err
		})
		return tagged, err
	})
}

// PushImage sends an image or a snapshot to a registry.
func (n *Node) PushImage(ctx context.Context, req api.PushRequest, progress func(api.PullProgress)) (*api.Pushed, error) {
	if (req.Image == "") == (req.Snapshot == "") {
		return nil, invalid("give exactly one of image and snapshot")
	}
	return repeatable(ctx, n, "push", req, func(call) (pushed *api.Pushed, err error) {
		ctx, op := n.begin(ctx, "push", nil)
		defer op.end(&err)
		watch := image.PushWatch{Progress: progress}
		push := func(ctx context.Context, base *image.Lease, config image.Config, write func(io.Writer) error) error {
			// Or it could come back, from a registry that is allowed, as another image.
			if err := n.images.Vet(ctx, base); err != nil {
				return err
			}
			pushed, err = n.images.Push(ctx, base, config, write, req.Reference, watch)
			return err
		}
		if req.Snapshot != "" {
			if snap, err := n.GetSnapshot(ctx, req.Snapshot); err == nil { // or else export says why not
				watch.TopBytes = snap.SizeBytes
			}
			err = n.export(ctx, req.Snapshot, push)
			return pushed, err
		}
		lease, err := n.images.AcquirePresent(req.Image)
		if err != nil {
			return nil, err
		}
		defer lease.Release()
		err = push(ctx, lease, lease.Config, nil)
		return pushed, err
	})
}

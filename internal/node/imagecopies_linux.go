package node

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// Only nodes call these.
const (
	holdsVersionRoute link.Route[imageVersion, bool]         = "holds-version"
	offerImageRoute   link.Route[imageVersion, image.Parcel] = "offer-image"
	imageLayerStream  link.Stream[string]                    = "image-layer"
)

type imageVersion struct {
	Name string `json:"name"`
	image.Version
}

func (n *Node) offerImages(s *link.Server) {
	holdsVersionRoute.Handle(s, func(_ context.Context, v imageVersion) (*bool, error) {
		return new(n.images.Holds(v.Name, v.Version)), nil
	})
	offerImageRoute.Handle(s, func(ctx context.Context, v imageVersion) (*image.Parcel, error) {
		return n.images.Offer(ctx, v.Name, v.Version)
	})
	imageLayerStream.Handle(s, func(ctx context.Context, id string, _ io.Reader, out io.Writer) error {
		return n.images.SendLayer(ctx, id, out)
	})
}

// imageLayersAt reads the layers of another node's image store, until ctx ends.
func imageLayersAt(ctx context.Context, peer *link.Peer) image.LayerSource {
	return func(reading context.Context, id string) (io.ReadCloser, error) {
		reading, cancel := context.WithCancel(reading)
		context.AfterFunc(ctx, cancel)
		return imageLayerStream.Open(reading, peer, id, nil)
	}
}

// otherStores is the cluster as the image store sees it.
type otherStores struct{ n *Node }

func (o otherStores) Copy(ctx context.Context, name string, v image.Version, take func(*image.Parcel, image.LayerSource) error) error {
	wanted := imageVersion{name, v}
	return o.n.fromHolder(ctx, func(ctx context.Context, peer *link.Peer) (*bool, error) {
		return holdsVersionRoute.Call(ctx, peer, wanted)
	}, func(ctx context.Context, peer *link.Peer) error {
		parcel, err := offerImageRoute.Call(ctx, peer, wanted)
		if err != nil {
			return err
		}
		return take(parcel, imageLayersAt(ctx, peer))
	})
}

func (o otherStores) Keeps(name string) bool {
	return o.n.isKeeper(catalog.Key{Kind: catalog.Image, Name: name}, o.n.otherNodes())
}

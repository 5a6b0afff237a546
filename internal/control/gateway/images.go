package gateway

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// prepareImages gives a node the image, layers and data sets that a create needs. It may change req, but alike for each repeat.
func (g *Gateway) prepareImages(context.Context, *member, *api.CreateRequest) error { return nil }

// onStore makes a call at the node that keeps what is made through a gateway.
func onStore[T any](_ context.Context, g *Gateway, call func(*member) (T, error)) (result T, _ error) {
	m, err := g.nodeFor("store/")
	if err != nil {
		return result, err
	}
	return call(m)
}

func (g *Gateway) ListImages(ctx context.Context) (*api.ImageList, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.ImageList, error) { return m.ListImages(ctx) })
	if err != nil {
		return nil, err
	}
	byName, list := map[string]api.Image{}, new(api.ImageList)
	for _, a := range answers {
		for _, image := range a.value.Images {
			image.InUse = image.InUse || byName[image.Name].InUse
			byName[image.Name] = image
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list.Images = append(list.Images, byName[name])
	}
	return list, nil
}

func (g *Gateway) RemoveImage(ctx context.Context, name string) error {
	return errorOf(gather(ctx, g, noValue(func(m *member) error { return m.RemoveImage(ctx, name) }), api.CodeImageNotFound))
}

func (g *Gateway) PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	return onStore(ctx, g, func(m *member) (*api.Image, error) { return m.PullImage(ctx, req, progress) })
}

func (g *Gateway) ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	return onStore(ctx, g, func(m *member) (*api.Image, error) { return m.ImportImage(ctx, name, r) })
}

func (g *Gateway) PushImage(ctx context.Context, req api.PushRequest) (*api.Pushed, error) {
	return onStore(ctx, g, func(m *member) (*api.Pushed, error) { return m.PushImage(ctx, req) })
}

func (g *Gateway) ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error) {
	return onStore(ctx, g, func(m *member) (*api.Converted, error) { return m.ConvertImage(ctx, req, progress) })
}

func (g *Gateway) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	return onStore(ctx, g, func(m *member) (io.ReadCloser, error) { return m.ReadBlob(ctx, req) })
}

func (g *Gateway) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	return onStore(ctx, g, func(m *member) (*api.Image, error) { return m.ImportLayer(ctx, name, r, opts) })
}

func (g *Gateway) PinImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	return onStore(ctx, g, func(m *member) (*api.Image, error) { return m.PinImage(ctx, req, progress) })
}

func (g *Gateway) UnpinImage(ctx context.Context, name string) error {
	return errorOf(onStore(ctx, g, noValue(func(m *member) error { return m.UnpinImage(ctx, name) })))
}

func (g *Gateway) ScanImage(ctx context.Context, req api.ScanRequest) (*api.Scan, error) {
	return onStore(ctx, g, func(m *member) (*api.Scan, error) { return m.ScanImage(ctx, req) })
}

func (g *Gateway) GetImageScan(ctx context.Context, name string) (*api.Scan, error) {
	return onStore(ctx, g, func(m *member) (*api.Scan, error) { return m.GetImageScan(ctx, name) })
}

func (g *Gateway) BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (*api.Image, error) {
	return onStore(ctx, g, func(m *member) (*api.Image, error) { return m.BuildImage(ctx, req, contextTar, progress) })
}

func (g *Gateway) PruneBuildCache(ctx context.Context) (*api.Pruned, error) {
	return onStore(ctx, g, func(m *member) (*api.Pruned, error) { return m.PruneBuildCache(ctx) })
}

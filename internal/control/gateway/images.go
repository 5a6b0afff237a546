package gateway

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// prepareImages sees that a node knows what a create's names mean. The node fetches what it lacks, in its job's version.
func (g *Gateway) prepareImages(_ context.Context, m *member, req *api.CreateRequest) error {
	if (req.Image == "" || req.Image == api.HostImage) && len(req.Layers) == 0 && len(req.Volumes) == 0 && req.Snapshot == "" {
		return nil
	}
	return g.level(m)
}

func imageKey(name string) catalog.Key { return catalog.Key{Kind: catalog.Image, Name: name} }

// makeImage runs a call that gives a name to an image that no registry has.
func (g *Gateway) makeImage(ctx context.Context, key catalog.Key, call func(*member) (*api.Image, error)) (*api.Image, error) {
	return atKeeper(g, key, func(m *member) (*api.Image, error) { return g.makeImageAt(ctx, m, call) })
}

// makeImageAt is makeImage on a given node.
func (g *Gateway) makeImageAt(ctx context.Context, m *member, call func(*member) (*api.Image, error)) (*api.Image, error) {
	if err := g.level(m); err != nil {
		return nil, err
	}
	image, err := call(m)
	if err != nil {
		return nil, err
	} else if err := g.secure(ctx, m, imageKey(image.Name)); err != nil {
		return nil, afterSending(err)
	}
	return image, nil
}

// afterSending keeps the failure of a later step from passing for a call that was never sent.
func afterSending(err error) error {
	if notSent(err) {
		return api.Errorf(api.CodeUnavailable, "%v", err)
	}
	return err
}

// changeName runs a call that changes the catalog at a key's node, and tells the others.
func changeName[T any](g *Gateway, key catalog.Key, call func(*member) (T, error)) (T, error) {
	return atKeeper(g, key, func(m *member) (none T, _ error) {
		result, err := call(m)
		if err != nil {
			return none, err
		} else if err := g.announce(m); err != nil {
			return none, afterSending(err)
		}
		return result, nil
	})
}

// gatherLevel is gather for a call that concerns names.
func gatherLevel[T any](ctx context.Context, g *Gateway, call func(*member) (T, error), passOver ...api.Code) ([]answer[T], error) {
	return gather(ctx, g, func(m *member) (none T, _ error) {
		if err := g.level(m); err != nil {
			return none, err
		}
		return call(m)
	}, passOver...)
}

// holdersOf returns the nodes that have an image.
func (g *Gateway) holdersOf(ctx context.Context, name string) (holders []*member, _ error) {
	answers, err := gatherLevel(ctx, g, func(m *member) (*bool, error) { return link.HoldsImageRoute.Call(ctx, m.Peer, name) })
	for _, a := range answers {
		if *a.value {
			holders = append(holders, a.from)
		}
	}
	return holders, err
}

// atHolder makes a call at a node that has an image, or else at one that knows how to say that there is none.
func atHolder[T any](ctx context.Context, g *Gateway, name string, call func(*member) (T, error)) (none T, _ error) {
	holders, err := g.holdersOf(ctx, name)
	if err != nil {
		return none, err
	} else if len(holders) == 0 {
		return atKeeper(g, imageKey(name), call)
	}
	return call(holders[0])
}

// KnowsImage reports whether a name, spelt as in listings, is of an image that was made in the cluster.
func (g *Gateway) KnowsImage(ctx context.Context, name string) (bool, error) {
	known, err := askKeeper(g, imageKey(name), func(m *member) (*bool, error) { return link.KnowsImageRoute.Call(ctx, m.Peer, name) })
	return err == nil && *known, err
}

// ListImages leaves out the images that only nodes which are down have.
func (g *Gateway) ListImages(ctx context.Context) (*api.ImageList, error) {
	answers, err := gatherLevel(ctx, g, func(m *member) (*api.ImageList, error) { return m.ListImages(ctx) })
	if err != nil {
		return nil, err
	}
	byName, list := map[string]api.Image{}, new(api.ImageList)
	for _, a := range answers {
		for _, image := range a.value.Images {
			best, inUse := byName[image.Name], image.InUse || byName[image.Name].InUse
			if best.ID == "" || best.Tier != api.TierDisk && image.Tier == api.TierDisk {
				best = image
			}
			best.InUse = inUse
			byName[image.Name] = best
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		list.Images = append(list.Images, byName[name])
	}
	return list, nil
}

// RemoveImage changes nothing if any node would refuse.
func (g *Gateway) RemoveImage(ctx context.Context, name string) error {
	willing, err := gatherLevel(ctx, g, func(m *member) (*struct{}, error) {
		return link.CheckRemovalRoute.Call(ctx, m.Peer, name)
	}, api.CodeImageNotFound)
	if err != nil {
		return err
	} else if err := willing[0].from.RemoveImage(ctx, name); err != nil {
		return err
	}
	return g.announce(willing[0].from)
}

// PullImage fetches to one node, and has the tag mean that digest on all.
func (g *Gateway) PullImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	return changeName(g, imageKey(req.Image), func(m *member) (*api.Image, error) { return m.PullImage(ctx, req, progress) })
}

func (g *Gateway) ImportImage(ctx context.Context, name string, r io.Reader) (*api.Image, error) {
	return g.makeImage(ctx, imageKey(name), func(m *member) (*api.Image, error) { return m.ImportImage(ctx, name, unclosed{r}) })
}

func (g *Gateway) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	return g.makeImage(ctx, imageKey(name), func(m *member) (*api.Image, error) { return m.ImportLayer(ctx, name, unclosed{r}, opts) })
}

// unclosed keeps an upload that was not sent for the next node.
type unclosed struct{ io.Reader }

// BuildImage sends all tags of a repository to one node, which has their cached steps.
func (g *Gateway) BuildImage(ctx context.Context, req api.BuildRequest, contextTar io.Reader, progress func(api.BuildEvent)) (*api.Image, error) {
	repository := req.Name
	if tag := strings.LastIndexByte(repository, ':'); tag > strings.LastIndexByte(repository, '/') {
		repository = repository[:tag]
	}
	if contextTar != nil {
		contextTar = unclosed{contextTar}
	}
	return g.makeImage(ctx, imageKey(repository), func(m *member) (*api.Image, error) { return m.BuildImage(ctx, req, contextTar, progress) })
}

func (g *Gateway) PruneBuildCache(ctx context.Context) (*api.Pruned, error) {
	answers, err := gather(ctx, g, func(m *member) (*api.Pruned, error) { return m.PruneBuildCache(ctx) })
	if err != nil {
		return nil, err
	}
	sum := new(api.Pruned)
	for _, a := range answers {
		sum.Steps += a.value.Steps
	}
	return sum, nil
}

func (g *Gateway) PushImage(ctx context.Context, req api.PushRequest, progress func(api.PullProgress)) (*api.Pushed, error) {
	push := func(m *member) (*api.Pushed, error) { return m.PushImage(ctx, req, progress) }
	if req.Snapshot != "" {
		return onSnapshot(ctx, g, req.Snapshot, push)
	}
	return atHolder(ctx, g, req.Image, push)
}

func (g *Gateway) ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error) {
	return atKeeper(g, imageKey(req.Image), func(m *member) (*api.Converted, error) { return m.ConvertImage(ctx, req, progress) })
}

func (g *Gateway) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	return askKeeper(g, imageKey(req.Digest), func(m *member) (io.ReadCloser, error) { return m.ReadBlob(ctx, req) })
}

// PinImage returns once every node that is up has all of the image. The progress is that of the first.
func (g *Gateway) PinImage(ctx context.Context, req api.PullRequest, progress func(api.PullProgress)) (*api.Image, error) {
	image, err := changeName(g, imageKey(req.Image), func(m *member) (*api.Image, error) { return m.PinImage(ctx, req, progress) })
	if err != nil {
		return nil, err
	}
	pin := catalog.Key{Kind: catalog.Pin, Name: image.Name}
	if _, err := gatherLevel(ctx, g, func(m *member) (*struct{}, error) { return link.KeepRoute.Call(ctx, m.Peer, pin) }); err != nil {
		return nil, api.Errorf(api.CodeOf(err), "%s is pinned, but a node has yet to fetch it: %w", image.Name, err)
	}
	return image, nil
}

func (g *Gateway) UnpinImage(ctx context.Context, name string) error {
	return errorOf(changeName(g, imageKey(name), noValue(func(m *member) error { return m.UnpinImage(ctx, name) })))
}

// ScanImage scans each node's copy, as each judges by its own last scan.
func (g *Gateway) ScanImage(ctx context.Context, req api.ScanRequest) (scan *api.Scan, _ error) {
	call := func(m *member) (*api.Scan, error) { return m.ScanImage(ctx, req) }
	holders, err := g.holdersOf(ctx, req.Image)
	if err != nil {
		return nil, err
	} else if len(holders) == 0 {
		return atKeeper(g, imageKey(req.Image), call)
	}
	for _, a := range slices.Backward(each(holders, call)) {
		if scan = a.value; a.err != nil {
			return nil, a.err
		}
	}
	return scan, nil
}

func (g *Gateway) GetImageScan(ctx context.Context, name string) (*api.Scan, error) {
	return atHolder(ctx, g, name, func(m *member) (*api.Scan, error) { return m.GetImageScan(ctx, name) })
}

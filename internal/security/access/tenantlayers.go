package access

import (
	"context"
	"io"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

func (t *tenant) ImportLayer(ctx context.Context, name string, r io.Reader, opts api.LayerOptions) (*api.Image, error) {
	return t.claim(t.all.ImportLayer(ctx, t.ownImage(name), r, opts))
}

func (*tenant) PinImage(context.Context, api.PullRequest, func(api.PullProgress)) (*api.Image, error) {
	return nil, errAdminOnly
}

func (*tenant) UnpinImage(context.Context, string) error { return errAdminOnly }

func isOfHost(v api.Volume) bool { return v.HostPath != "" }

// partNames replaces the request's layers and volumes with copies, and returns the images' names in those.
func partNames(req *api.CreateRequest) []*string {
	names := copied(&req.Layers)
	req.Volumes = slices.Clone(req.Volumes)
	for i := range req.Volumes {
		names = append(names, &req.Volumes[i].Dataset)
	}
	return names
}

// copied replaces each list with a copy, and returns the places in those.
func copied(lists ...*[]string) (places []*string) {
	for _, list := range lists {
		*list = slices.Clone(*list)
		for i := range *list {
			places = append(places, &(*list)[i])
		}
	}
	return places
}

// unqualifyParts is unqualify for the names of layers and data sets.
func (t *tenant) unqualifyParts(reply any) {
	var names []*string
	switch r := reply.(type) {
	case *api.CreateRequest:
		names = partNames(r)
	case *api.Sandbox:
		parts := api.CreateRequest{Layers: r.Layers, Volumes: r.Volumes}
		names = partNames(&parts)
		if r.Layers, r.Volumes = parts.Layers, parts.Volumes; r.ImageIDs != nil {
			plain := map[string]string{}
			for name, id := range r.ImageIDs {
				t.stripImage(&name)
				plain[name] = id
			}
			r.ImageIDs = plain
		}
	case *api.Job:
		if r.Prefetch != nil {
			r.Prefetch = new(*r.Prefetch)
			unqualifyEach(t, &r.Prefetch.Failures)
		}
	case *api.ImageFailure:
		t.stripError(&r.Error)
		names = []*string{&r.Image}
	}
	for _, name := range names {
		t.stripImage(name)
	}
}

//go:build linux

package image

import (
	"context"
	"slices"

	"github.com/sandlot-rl/sandlot/internal/image/hostimage"
	"github.com/sandlot-rl/sandlot/internal/image/layer"
	"github.com/sandlot-rl/sandlot/internal/userns"
)

const hostLayers = 2

// usrLayer is the bottom of the host image, and the only layer that lies outside the store.
var usrLayer = Layer{ID: "usr", Dir: "/usr"}

// makeHost runs on the first use of the host image. An earlier run's serves if the host is unchanged.
func (s *Store) makeHost(ctx context.Context) (*Lease, error) {
	plan, err := hostimage.Survey(s.hostRoot, string(s.dir))
	if err != nil {
		return nil, err
	}
	if userns.Rootless() {
		plan = plan.WithoutUsr()
	}
	id, usr := plan.Digest(), s.usr
	if usr == usrLayer {
		usr.Dir = plan.Usr
	}
	s.mu.Lock()
	if rec := s.images[hostName]; rec != nil && rec.ID == id {
		defer s.mu.Unlock()
		if rec.unchecked {
			rec.layers, rec.unchecked = slices.Clip(append([]Layer{usr}, rec.layers...)), false
		}
		return s.lease(rec), nil
	}
	s.mu.Unlock()
	return s.assemble(&meter{}, func(a *assembly) (*record, error) {
		// It is never evicted, so it is left out of the budget.
		top, err := a.ensure(id, func(dir string, _ layer.Reserve) (layer.Facts, error) { return layer.Facts{}, plan.Write(ctx, dir) })
		if err != nil {
			return nil, err
		}
		rec := &record{
			Name: hostName, ID: id, Source: sourceBuiltin, LayerCount: hostLayers,
			Config: Config{Env: []string{"PATH=" + hostimage.Path}},
		}
		s.setStack(rec, []*storedLayer{top})
		rec.layers = []Layer{usr, top.Layer}
		return rec, nil
	})
}

package access

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

func (t *tenant) ScanImage(ctx context.Context, req api.ScanRequest) (_ *api.Scan, err error) {
	if req.Image, err = t.imageName(ctx, req.Image); err != nil {
		return nil, err
	}
	return t.all.ScanImage(ctx, req)
}

func (t *tenant) GetImageScan(ctx context.Context, name string) (_ *api.Scan, err error) {
	if name, err = t.imageName(ctx, name); err != nil {
		return nil, err
	}
	return t.all.GetImageScan(ctx, name)
}

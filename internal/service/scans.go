package service

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// Scans shows what the scanner of a node's image policy finds. With no scanner, both fail with api.CodeHostUnsupported.
type Scans interface {
	// ScanImage scans an image of the store now. The result decides whether sandboxes may start on it.
	ScanImage(ctx context.Context, req api.ScanRequest) (*api.Scan, error)
	// GetImageScan returns the last result, and scans only an image that has none.
	GetImageScan(ctx context.Context, name string) (*api.Scan, error)
}

package peer

import "context"

// Build runs `docker build` with no network, and returns the image's ID.
func (d *Docker) Build(ctx context.Context, dir string) (string, error) {
	return d.cli(ctx, "build", "--quiet", "--network", "none", dir)
}

package registry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// ReadRange fills the buffers, in order, with a blob's bytes from offset on. The caller checks them.
func (r *Repository) ReadRange(ctx context.Context, digest string, offset int64, buffers [][]byte) error {
	end := offset
	for _, buffer := range buffers {
		end += int64(len(buffer))
	}
	return r.retrying(ctx, func() error {
		response, err := r.get(ctx, "blobs/"+digest, http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", offset, end-1)}})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if offset > 0 && !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
			return api.Errorf(api.CodeRegistryUnavailable, "registry %s does not serve parts of blobs", r.name.RegistryStr())
		}
		for _, buffer := range buffers {
			if _, err := io.ReadFull(response.Body, buffer); err != nil {
				return fmt.Errorf("the transfer broke: %w", err)
			}
		}
		return nil
	})
}

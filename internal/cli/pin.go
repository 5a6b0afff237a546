package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) imagePinCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "pin NAME...",
		Short:   "Keep images from eviction, and fetch those that are missing",
		Example: "  sandlot image pin debian:12 python:3.13",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, names []string) (failures error) {
			pinned := api.ImageList{Images: []api.Image{}}
			for _, name := range names {
				progress := pullBar{label: printable(name), hidden: !isTerminal(os.Stderr)}
				image, err := c.PinImage(ctx, api.PullRequest{Image: name}, progress.show)
				if progress.clear(); err == nil {
					pinned.Images = append(pinned.Images, *image)
				}
				failures = errors.Join(failures, err)
			}
			if len(pinned.Images) == 0 {
				return failures
			}
			return errors.Join(failures, a.report(pinned, imageRows(pinned.Images...)...))
		}),
	}
}

func (a *app) imageUnpinCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "unpin NAME...",
		Short:   "Let images be evicted again",
		Example: "  sandlot image unpin debian:12",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, names []string) (failures error) {
			unpinned := []string{}
			for _, name := range names {
				err := c.UnpinImage(ctx, name)
				if failures = errors.Join(failures, err); err == nil {
					unpinned = append(unpinned, name)
				}
			}
			return errors.Join(failures, a.report(map[string][]string{"unpinned": unpinned}))
		}),
	}
}

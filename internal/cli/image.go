package cli

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func (a *app) imageCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "image",
		Short:   "Manage images",
		Example: "  sandlot image pull debian:12",
	}, a.imagePullCommand(), a.imageImportCommand(), a.imageBuildCommand(), a.imagePruneCommand(), a.imageListCommand(), a.imageRemoveCommand(),
		a.imagePinCommand(), a.imageUnpinCommand(), a.imageConvertCommand(), a.imageScanCommand(),
		a.pushCommand("NAME", "  sandlot image push task:17 example.com/team/task:17", func(name string) api.PushRequest { return api.PushRequest{Image: name} }))
}

func (a *app) imagePullCommand() *cobra.Command {
	var whole bool
	cmd := &cobra.Command{
		Use:     "pull [flags] REFERENCE",
		Short:   "Fetch an image from a registry, or refresh its tag",
		Example: "  sandlot image pull debian:12",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			progress := pullBar{label: printable(args[0]), hidden: !isTerminal(os.Stderr)}
			image, err := c.PullImage(ctx, api.PullRequest{Image: args[0], Whole: whole}, progress.show)
			progress.clear()
			if err != nil {
				return err
			}
			return a.report(image, imageRows(*image)...)
		}),
	}
	cmd.Flags().BoolVar(&whole, "whole", false, "fetch every file of a lazy image now, not as it is read")
	return cmd
}

func (a *app) imageImportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE NAME",
		Short: "Store an archive as an image",
		Long: `Store an archive as an image. FILE, or stdin for -, is a docker save archive,
an OCI archive or a root filesystem tar, compressed or not.`,
		Example: `  sandlot image import rootfs.tar.gz base
  docker save task:1 | sandlot image import - task:1`,
		Args: takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			archive := os.Stdin
			if args[0] != standardStream {
				if archive, err = os.Open(args[0]); err != nil {
					return api.Errorf(api.CodeInvalidRequest, "%w", err)
				}
				defer archive.Close()
			}
			body, done := withProgress(archive, args[0])
			image, err := c.ImportImage(ctx, args[1], body)
			if done(); err != nil {
				return err
			}
			return a.report(image, imageRows(*image)...)
		}),
	}
}

func (a *app) imageListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Short:   "List images",
		Example: "  sandlot image ls --json",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.ListImages(ctx)
			if err != nil {
				return err
			}
			return a.report(list, imageRows(list.Images...)...)
		}),
	}
}

func (a *app) imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove images that no sandbox uses",
		Example: "  sandlot image rm debian:12",
		Args:    takes(1, -1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, names []string) error {
			return a.removeEach(ctx, names, c.RemoveImage)
		}),
	}
}

func imageRows(images ...api.Image) [][]string {
	const shortIDLength = 12
	rows := [][]string{{"NAME", "ID", "SOURCE", "LAYERS", "SIZE", "TIER", "TRUST", "IN USE", "ADDED"}}
	for _, image := range images {
		id, inUse, added := strings.TrimPrefix(image.ID, "sha256:"), "no", "-"
		if image.Lazy {
			image.Source += " (lazy)"
		}
		if image.InUse {
			inUse = "yes"
		}
		if image.Pinned {
			inUse += ", pinned"
		}
		if !image.AddedAt.IsZero() {
			added = humanize.Time(image.AddedAt)
		}
		rows = append(rows, []string{
			image.Name, id[:min(len(id), shortIDLength)], image.Source, strconv.Itoa(image.Layers), byteSize(image.SizeBytes), string(image.Tier), trustOf(image), inUse, added,
		})
	}
	return rows
}

package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const maxParallelConverts = 64

func (a *app) imageConvertCommand() *cobra.Command {
	var listed nameFile
	var parallel int
	cmd := &cobra.Command{
		Use:   "convert [flags] [REFERENCE...]",
		Short: "Make images in registries load lazily, under the names that they have",
		Long: `Make images in registries load lazily, under the names that they have.

Each layer's seekable form goes into the node's lazy repository, once. An image
that fails does not stop the others. Run it again to go on: what is done is skipped.`,
		Example: "  sandlot image convert example.com/team/task:17\n  sandlot image convert --images-from images.txt",
	}
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, names []string) error {
		if parallel < 1 || parallel > maxParallelConverts {
			return usageError(cmd, "--parallel must be from 1 to %d", maxParallelConverts)
		}
		names = append(names, listed...)
		if len(names) == 0 {
			return usageError(cmd, "name at least one image, here or in --images-from")
		}
		return a.convertAll(ctx, c, names, parallel)
	})
	cmd.Flags().Var(&listed, "images-from", "also convert the images that a file lists, one a line")
	cmd.Flags().IntVar(&parallel, "parallel", 8, "images at once")
	return cmd
}

type conversionFailure struct {
	Image string `json:"image"`
	Error string `json:"error"`
}

func (a *app) convertAll(ctx context.Context, c *client.Client, names []string, parallel int) error {
	results, errs := make([]*api.Converted, len(names)), make([]error, len(names))
	progress := newConvertBar(len(names))
	var group errgroup.Group
	group.SetLimit(parallel)
	for i := 0; i < len(names) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			results[i], errs[i] = c.ConvertImage(ctx, api.ConvertRequest{Image: names[i]}, func(p api.PullProgress) {
				progress.set(i, float64(p.DoneBytes)/float64(max(p.TotalBytes, 1)))
			})
			progress.set(i, 1)
			return errs[i]
		})
	}
	first := group.Wait()
	if _ = progress.bar.Clear(); ctx.Err() != nil || first != nil && len(names) == 1 {
		return cmp.Or(context.Cause(ctx), first)
	}
	report := struct {
		Images []*api.Converted    `json:"images"`
		Failed []conversionFailure `json:"failed"`
	}{[]*api.Converted{}, []conversionFailure{}}
	rows := [][]string{{"IMAGE", "LAYERS", "CONVERTED", "UNSUITED"}}
	for i, result := range results {
		if errs[i] != nil {
			report.Failed = append(report.Failed, conversionFailure{names[i], errs[i].Error()})
			warn("%v", errs[i])
			continue
		}
		report.Images = append(report.Images, result)
		rows = append(rows, []string{result.Image, strconv.Itoa(result.Layers), strconv.Itoa(result.Converted), strconv.Itoa(result.Unsuited)})
	}
	if err := a.report(report, rows...); err != nil || first == nil {
		return err
	}
	return api.Errorf(api.CodeOf(first), "%d of %d images were not converted", len(report.Failed), len(names))
}

// convertBar gives each image an equal share. A failure to draw it is no failure of the work.
type convertBar struct {
	mu     sync.Mutex
	shares []int
	bar    *progressbar.ProgressBar
}

const convertSteps = 100

func newConvertBar(images int) *convertBar {
	out := io.Discard
	if isTerminal(os.Stderr) {
		out = os.Stderr
	}
	return &convertBar{shares: make([]int, images), bar: progressbar.NewOptions(images*convertSteps,
		progressbar.OptionSetWriter(out), progressbar.OptionSetDescription("converting"), progressbar.OptionThrottle(progressInterval))}
}

func (b *convertBar) set(image int, done float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if steps := int(done * convertSteps); steps > b.shares[image] {
		_ = b.bar.Add(steps - b.shares[image])
		b.shares[image] = steps
	}
}

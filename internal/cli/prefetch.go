package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

func addPrefetchFlags(flags *pflag.FlagSet, req *api.JobRequest) {
	flags.StringArrayVar(&req.Images, "image", nil, "fetch the image or layer `NAME` ahead, and keep it while the job lives (repeatable)")
	flags.StringArrayVar(&req.Datasets, "dataset", nil, "likewise, the data set `NAME` (repeatable)")
	flags.Var((*nameFile)(&req.Images), "images-from", "likewise, the images that a file lists, one a line")
}

// nameFile is a flag that adds the names in a file. Blank lines and comments are skipped.
type nameFile []string

func (n *nameFile) Type() string { return "FILE" }

func (n *nameFile) String() string { return "" }

func (n *nameFile) Set(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if *n == nil {
		*n = []string{} // an empty file empties the job's list
	}
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
	for number := 1; lines.Scan(); number++ {
		text, _, _ := strings.Cut(lines.Text(), "#")
		words := strings.Fields(text)
		if len(words) > 1 {
			return fmt.Errorf("line %d has more than one name", number)
		}
		*n = append(*n, words...)
	}
	return lines.Err()
}

func (a *app) jobPrefetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "prefetch NAME",
		Short: "Wait for the images and data sets that a job has named ahead",
		Long: `Wait for the images and data sets that a job has named ahead. The status is 1 if
any failed. This does not renew the job.`,
		Example: "  sandlot job prefetch $(sandlot job open --lease 1h --images-from tasks.txt)",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			progress := pullBar{hidden: !isTerminal(os.Stderr)}
			end, err := c.AwaitPrefetch(ctx, args[0], func(now api.Prefetch) {
				all := now.Ready + now.Pending + now.NoRoom + now.Used + now.Failed
				if progress.label = fmt.Sprintf("%d of %d images", all-now.Pending, all); progress.bar != nil {
					progress.bar.Describe(progress.label)
				}
				progress.show(api.PullProgress{DoneBytes: now.DoneBytes, TotalBytes: now.TotalBytes})
			})
			if progress.clear(); err != nil {
				return err
			}
			err = a.report(end, []string{"READY", "NO ROOM", "USED", "FAILED", "FETCHED"},
				[]string{strconv.Itoa(end.Ready), strconv.Itoa(end.NoRoom), strconv.Itoa(end.Used), strconv.Itoa(end.Failed), byteSize(end.DoneBytes)})
			for _, failure := range end.Failures {
				err = errors.Join(err, failure.Error)
			}
			return err
		}),
	}
}

package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

const sourceHelp = `SOURCE is a directory, a tar (compressed or not), or - for a tar on stdin. Root owns
a directory's files, and a tar's keep their owners, unless --owner is given.
The result is an image, which the image commands list, push, pin and remove.`

func (a *app) layerCommand() *cobra.Command {
	var opts api.LayerOptions
	store := a.importLayerCommand(&opts, "Store a directory or a tar as a layer", `  sandlot layer import ./repo workspace:42 --path /work
  git archive HEAD | sandlot layer import - workspace:43 --path /work --owner 1000`)
	store.Flags().Var(nonEmpty{&opts.Path}, "path", "put the contents in the sandbox's `DIR` (default /)")
	return group(&cobra.Command{
		Use:   "layer",
		Short: "Make layers, which a create stacks on its image",
		Long:  "Make layers, which a create stacks on its image. `snapshot tag --changes-only` makes one of a snapshot.",
		Example: `  sandlot layer import ./repo workspace:42 --path /work
  sandlot run --image debian:12 --layer workspace:42 -- ls /work`,
	}, store)
}

func (a *app) datasetCommand() *cobra.Command {
	const example = "  sandlot dataset import ./checkpoint weights:v3"
	return group(&cobra.Command{
		Use:     "dataset",
		Short:   "Make data sets, which sandboxes mount read-only and share",
		Example: example + "\n  sandlot run --dataset weights:v3:/models -- ls /models",
	}, a.importLayerCommand(new(api.LayerOptions), "Store a directory or a tar as a data set", example))
}

func (a *app) importLayerCommand(opts *api.LayerOptions, short, example string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "import [flags] SOURCE NAME",
		Short:   short,
		Long:    short + ".\n\n" + sourceHelp,
		Example: example,
		Args:    takes(2, 2),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			archive, err := openLayer(args[0])
			if err != nil {
				return err
			}
			defer archive.Close()
			body, done := withProgress(archive, args[0])
			image, err := c.ImportLayer(ctx, args[1], body, *opts)
			if done(); err != nil {
				return err
			}
			return a.report(image, imageRows(*image)...)
		}),
	}
	cmd.Flags().Var(nonEmpty{&opts.Owner}, "owner", "give everything to `UID[:GID]`, in numbers")
	return cmd
}

func openLayer(source string) (io.ReadCloser, error) {
	if source == standardStream {
		return os.Stdin, nil
	}
	if info, err := os.Stat(source); err == nil && info.IsDir() {
		return client.PackLayer(source)
	}
	file, err := os.Open(source)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	return file, nil
}

type uploadBar struct {
	io.Reader

	mu       sync.Mutex // a read may outlast a request that was refused
	bar      pullBar
	progress api.PullProgress
}

func (u *uploadBar) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.progress.DoneBytes = min(u.progress.DoneBytes+int64(n), u.progress.TotalBytes)
	u.bar.show(u.progress)
	return n, err
}

// seekingBar lets the client repeat an upload.
type seekingBar struct{ *uploadBar }

func (s seekingBar) Seek(offset int64, whence int) (int64, error) {
	at, err := s.Reader.(io.Seeker).Seek(offset, whence)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.DoneBytes = at
	return at, err
}

// packedSize is a file's size, or an estimate of a directory's tar. What it cannot read, the upload reports.
func packedSize(source string) (total int64) {
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		return info.Size()
	}
	const headerAndPadding = 3*512 + 256
	_ = fs.WalkDir(os.DirFS(source), ".", func(_ string, entry fs.DirEntry, err error) error {
		if total += headerAndPadding; err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func addLayerFlags(flags *pflag.FlagSet, req *api.CreateRequest) {
	flags.StringArrayVar(&req.Layers, "layer", nil, "stack the image `NAME` on top, pulled if missing (repeatable, bottom first)")
	flags.Var((*datasetList)(&req.Volumes), "dataset", "mount the image NAME, read-only, at PATH (repeatable)")
}

// datasetList is a repeatable NAME:PATH flag.
type datasetList []api.Volume

func (d *datasetList) Type() string { return "NAME:PATH" }

func (d *datasetList) String() string { return "" }

func (d *datasetList) Set(text string) error {
	name, path, found := strings.Cut(text, ":/") // a name has colons, but none before a slash
	if !found || name == "" {
		return errors.New("want NAME:PATH, with an absolute path, such as weights:v3:/models")
	}
	if strings.HasSuffix(path, ":rw") {
		return errors.New("a data set is always read-only")
	}
	*d = append(*d, api.Volume{Dataset: name, Path: "/" + strings.TrimSuffix(path, ":ro")})
	return nil
}

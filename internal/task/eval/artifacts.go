package eval

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/task"
)

// What is saved of one rollout.
const (
	maxArtifactBytes   = 1 << 30
	maxArtifactEntries = 100_000
)

var unfitForAName = pattern.Lazy(`[^\w.-]+|^[.-]`)

// saveArtifacts returns the directory that it has filled. Unlike a download it makes no link, which could lead its reader anywhere.
func saveArtifacts(ctx context.Context, c *client.Client, sandboxID string, t *api.Task, rollout int, dir string) (string, error) {
	const idChars = 8 // names need not be unique
	name := fmt.Sprintf("%.100s-%s", unfitForAName().ReplaceAllString(t.Name, "_"), t.ID[max(0, len(t.ID)-idChars):])
	dir = filepath.Join(dir, unfitForAName().ReplaceAllString(name, "_"), strconv.Itoa(rollout))
	if err := cmp.Or(os.RemoveAll(dir), os.MkdirAll(dir, fs.ModePerm)); err != nil { // an interrupted run may have begun it
		return "", err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	s := &saver{root: root, bytesLeft: maxArtifactBytes, entriesLeft: maxArtifactEntries}
	var errs []error
	for _, artifact := range append([]api.Artifact{{Source: task.ArtifactsDir, Destination: task.ArtifactsDir[1:]}}, t.Artifacts...) {
		archive, err := c.ReadArchive(ctx, sandboxID, artifact.Source)
		if err == nil {
			err = s.unpack(tar.NewReader(archive), artifact)
			archive.Close()
		}
		if err != nil && api.CodeOf(err) != api.CodePathNotFound { // an agent need not have made it
			errs = append(errs, fmt.Errorf("%s: %w", artifact.Source, err))
		}
	}
	return dir, errors.Join(errs...)
}

// saver writes untrusted tars beneath a root, as plain files and directories.
type saver struct {
	root        *os.Root
	bytesLeft   int64
	entriesLeft int
}

func (s *saver) unpack(archive *tar.Reader, artifact api.Artifact) error {
	for first := true; ; first = false {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if s.bytesLeft, s.entriesLeft = s.bytesLeft-min(entry.Size, maxArtifactBytes+1), s.entriesLeft-1; s.bytesLeft < 0 || s.entriesLeft < 0 {
			return fmt.Errorf("a rollout's artifacts may have %d files and %d MiB", maxArtifactEntries, maxArtifactBytes>>20)
		}
		name := path.Clean(entry.Name)
		if first && artifact.Destination != "." { // the artifact itself
			name = "."
		}
		if !filepath.IsLocal(name) {
			return fmt.Errorf("the entry %.200q leads out of the artifact", entry.Name)
		} else if isExcluded(name, artifact.Exclude) {
			continue
		}
		if err := s.place(path.Join(artifact.Destination, name), entry, archive, artifact); err != nil {
			return err
		}
	}
}

func isExcluded(name string, patterns []string) bool {
	return name != "." && slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return task.Excluded(part, patterns) })
}

func (s *saver) place(name string, entry *tar.Header, contents io.Reader, artifact api.Artifact) error {
	switch entry.Typeflag {
	case tar.TypeDir:
		return s.root.MkdirAll(name, fs.ModePerm)
	case tar.TypeLink:
		err := s.root.Link(path.Join(artifact.Destination, entry.Linkname), name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) { // its first name was left out, or it is in two artifacts
			return nil
		}
		return err
	case tar.TypeReg, tar.TypeGNUSparse:
	default:
		return nil
	}
	if err := s.root.MkdirAll(path.Dir(name), fs.ModePerm); err != nil {
		return err
	}
	file, err := s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666|fs.FileMode(entry.Mode)&0o111)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Close())
}

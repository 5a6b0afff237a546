package task

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// eachInLayer visits what one layer's directory holds, by its path in an image. A higher layer may hide it.
func eachInLayer(ctx context.Context, dir string, visit func(name string, entry fs.DirEntry) error) error {
	return filepath.WalkDir(dir+"/", func(at string, entry fs.DirEntry, err error) error {
		if err != nil || ctx.Err() != nil {
			return ctx.Err() // a path that is too long for the host holds nothing that is sought
		}
		return visit(path.Clean("/"+strings.TrimPrefix(at, dir)), entry)
	})
}

// RepositoriesIn returns the .git directories of one layer, and those of their submodules.
func RepositoriesIn(ctx context.Context, layer string) (found []string, _ error) {
	err := eachInLayer(ctx, layer, func(name string, entry fs.DirEntry) error {
		if dir := path.Dir(name); entry.Name() == "objects" && entry.IsDir() && (path.Base(dir) == ".git" || strings.Contains(dir, "/.git/modules/")) {
			found = append(found, dir)
			return fs.SkipDir
		}
		return nil
	})
	return found, err
}

// FindLeaks searches the layers that are named in search, of the image that has all of layers.
func (r *Record) FindLeaks(ctx context.Context, layers, search []string) (leaks []Leak, _ error) {
	tree, err := delta.OpenTree(layers)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	sizes, seen := map[int64]bool{}, map[string]bool{}
	for _, file := range r.Secrets {
		sizes[file.Size] = true
	}
	for _, layer := range search {
		if err := eachInLayer(ctx, layer, func(name string, entry fs.DirEntry) error {
			if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || seen[name] || !sizes[info.Size()] && !isScript(name) {
				return nil
			}
			seen[name] = true
			file, err := r.secretAt(tree, name)
			if file != "" && len(leaks) < api.MaxResultPaths {
				leaks = append(leaks, Leak{file, name})
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return leaks, nil
}

func isScript(name string) bool { return name == TestScript || name == SolutionDir+"/solve.sh" }

// secretAt returns the task's file that the image shows at a path, or "".
func (r *Record) secretAt(tree *delta.Tree, name string) (string, error) {
	entry, err := tree.At(name)
	if entry == nil || entry.Typeflag != tar.TypeReg {
		return "", err
	} else if isScript(name) { // in whatever version
		return name[1:], nil
	}
	file, err := entry.Open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	if i := slices.IndexFunc(r.Secrets, func(s SecretFile) bool { return s.SHA256 == digest }); i >= 0 {
		return r.Secrets[i].Path, nil
	}
	return "", nil
}

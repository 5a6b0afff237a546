package task

import (
	"archive/tar"
	"context"
	"io"
	"path"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// PackArtifacts writes a tar of what a root has at some paths, named from /. Rewritten has other contents for some of its files.
func PackArtifacts(ctx context.Context, w io.Writer, layers []string, artifacts []api.Artifact, rewritten map[string]string, mostBytes int64) error {
	tree, err := delta.OpenTree(layers)
	if err != nil {
		return err
	}
	defer tree.Close()
	p := &artifactPacker{ctx, tar.NewWriter(w), tree, rewritten, mostBytes}
	for _, artifact := range artifacts {
		at, entry, err := tree.Follow(artifact.Source)
		if err == nil {
			err = p.pack(artifact.Source, at, entry, artifact.Exclude)
		}
		if err != nil {
			return err
		}
	}
	return p.out.Close()
}

type artifactPacker struct {
	ctx       context.Context
	out       *tar.Writer
	tree      *delta.Tree
	rewritten map[string]string
	room      int64
}

// pack writes the entry that is at a path under another name. It takes nil.
func (p *artifactPacker) pack(name, at string, entry *delta.Entry, exclude []string) error {
	if entry == nil || entry.Typeflag == tar.TypeFifo || p.ctx.Err() != nil {
		return p.ctx.Err()
	}
	header := entry.Header
	text, isRewritten := p.rewritten[at]
	if header.Name, header.Format = name[1:], tar.FormatPAX; isRewritten {
		header.Size = int64(len(text))
	}
	if p.room -= header.Size; p.room < 0 {
		return api.Errorf(api.CodeDiskQuota, "the artifacts do not fit the verifier's disk")
	}
	err := p.out.WriteHeader(&header)
	switch {
	case err != nil:
	case isRewritten:
		_, err = io.WriteString(p.out, text)
	case header.Typeflag == tar.TypeReg:
		var file io.ReadCloser
		if file, err = entry.Open(); err == nil {
			defer file.Close()
			_, err = io.Copy(p.out, file)
		}
	case header.Typeflag == tar.TypeDir:
		var names []string
		names, err = entry.Names()
		for i := 0; err == nil && i < len(names); i++ {
			if Excluded(names[i], exclude) {
				continue
			}
			var child *delta.Entry
			if child, err = p.tree.Child(entry, names[i]); err == nil {
				err = p.pack(path.Join(name, names[i]), path.Join(at, names[i]), child, exclude)
			}
		}
	}
	return err
}

package client

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

// contextPacker reads as the tar of a build's context. It can seek to its start, for another attempt.
type contextPacker struct {
	dir     string
	ignored ignoreList
	// always are sent even if they are ignored, as the node reads them itself.
	always []string

	mu     sync.Mutex
	out    *io.PipeReader // nil until the first read
	closed bool
}

func newContextPacker(dir string, req api.BuildRequest) (*contextPacker, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, localError(err)
	} else if !info.IsDir() {
		return nil, api.Errorf(api.CodeInvalidPath, "the context %s is not a directory", dir)
	}
	p, lists := &contextPacker{dir: dir}, []string{".dockerignore"}
	if req.DockerfileText == "" {
		name := path.Join("/", cmp.Or(req.Dockerfile, "Dockerfile"))[1:]
		p.always, lists = []string{name, "dockerfile"}, []string{name + ".dockerignore", ".dockerignore"}
	}
	for _, name := range lists {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, localError(err)
		}
		if p.ignored, err = parseIgnoreList(string(text)); err != nil {
			return nil, api.Errorf(api.CodeInvalidDockerfile, "%s: %w", name, err)
		}
		p.always = append(p.always, name)
		break
	}
	return p, nil
}

func (p *contextPacker) Read(data []byte) (int, error) {
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		return 0, io.ErrClosedPipe
	}
	if p.out == nil {
		var in *io.PipeWriter
		p.out, in = io.Pipe()
		go func() { in.CloseWithError(localError(p.write(in))) }()
	}
	out := p.out
	p.mu.Unlock()
	return out.Read(data)
}

// Seek takes any position for the start.
func (p *contextPacker) Seek(int64, int) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out != nil {
		p.out.Close()
	}
	p.out = nil
	return 0, nil
}

func (p *contextPacker) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_, _ = p.Seek(0, io.SeekStart) // it cannot fail
}

func (p *contextPacker) write(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	out := &packer{tar: tar.NewWriter(buffered), linked: map[inode]string{}}
	if err := p.writeDir(out, ""); err != nil {
		return err
	}
	return errors.Join(out.tar.Close(), buffered.Flush())
}

func (p *contextPacker) writeDir(out *packer, dir string) error {
	children, err := os.ReadDir(p.dir + "/" + dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		name := path.Join(dir, child.Name())
		needed := slices.ContainsFunc(p.always, func(file string) bool { return strings.HasPrefix(file+"/", name+"/") })
		// The node hides a directory that turns out to hold nothing.
		if !needed && p.ignored.hides(name) && (!child.IsDir() || !p.ignored.mayShowWithin(name)) {
			continue
		}
		local := p.dir + "/" + name
		info, err := os.Lstat(local)
		if err == nil && info.Mode()&fs.ModeSymlink != 0 && slices.Contains(p.always, name) {
			// A Dockerfile may be a link to one that is not sent.
			if local, err = filepath.EvalSymlinks(local); err == nil {
				info, err = os.Lstat(local)
			}
		}
		if err == nil && portable(info) {
			err = out.packEntry(local, name, info)
		}
		if err == nil && child.IsDir() {
			err = p.writeDir(out, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package node

import (
	"context"
	"io"
	"maps"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// WriteFile stores r as a file in the sandbox.
func (n *Node) WriteFile(ctx context.Context, id, path string, r io.Reader, opts api.FileOptions) error {
	attributes, err := checkAttributes(opts.Attributes)
	if err := firstError(checkPath(path), checkText("user", opts.User, api.MaxNameBytes), err); err != nil {
		return err
	}
	req := &wire.WriteFile{Path: path, User: opts.User, Mode: -1, Attributes: attributes}
	if opts.Mode != nil {
		if req.Mode = int64(*opts.Mode); req.Mode > 0o7777 {
			return invalid("mode must be from 0 to 7777 in octal, not %o", req.Mode)
		}
	}
	recorder := trajectory.NewRecorder(r)
	return n.upload(ctx, id, req, recorder, func(event *api.Event) {
		event.Type = api.EventFileWritten
		event.Data, event.Cut = recorder.Data()
		event.Data.Path, event.Data.Mode, event.Data.User, event.Data.Attributes = path, opts.Mode, opts.User, maps.Clone(opts.Attributes)
	})
}

// checkAttributes returns names and values by turns.
func checkAttributes(attributes map[string]string) (pairs []string, err error) {
	total := 0
	for name, value := range attributes {
		if name == "" || strings.Contains(name, "=") || !utf8.ValidString(name) || !utf8.ValidString(value) {
			return nil, invalid("the attribute %.64q must have a name with no =, and be UTF-8", name)
		}
		if err := checkText("an attribute's name", name, api.MaxAttributeNameBytes); err != nil {
			return nil, err
		}
		pairs, total = append(pairs, name, value), total+len(name)+len(value)
	}
	if total > api.MaxAttributesBytes {
		return nil, tooLarge("attributes", total, api.MaxAttributesBytes)
	}
	return pairs, nil
}

// ReadFile returns a regular file's bytes.
func (n *Node) ReadFile(ctx context.Context, id, path string) (io.ReadCloser, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	return n.download(ctx, id, &wire.ReadFile{Path: path})
}

// upload sends r with the request, and then has describe fill in its event.
func (n *Node) upload(ctx context.Context, id string, req wire.Request, r io.Reader, describe func(*api.Event)) error {
	s, err := n.use(ctx, id)
	if err != nil {
		return err
	}
	defer s.done()
	var event api.Event
	if err = n.explain(s, s.guest.Upload(ctx, req, r)); err != nil {
		event.Error = service.AsError(err)
	}
	describe(&event)
	n.note(s.sandbox, event)
	return err
}

func (n *Node) download(ctx context.Context, id string, req wire.Request) (io.ReadCloser, error) {
	s, err := n.use(ctx, id)
	if err != nil {
		return nil, err
	}
	data, err := s.guest.Download(ctx, req)
	if err != nil {
		s.done()
		return nil, n.explain(s, err)
	}
	return &download{node: n, sandbox: s, data: data}, nil
}

type download struct {
	node    *Node
	sandbox *generation
	data    io.ReadCloser
	closed  sync.Once
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.data.Read(p)
	return n, d.node.explain(d.sandbox, err)
}

func (d *download) Close() error {
	d.closed.Do(d.sandbox.done)
	return d.data.Close()
}

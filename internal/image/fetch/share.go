package fetch

import (
	"context"
	"errors"
	"io"

	"github.com/sandlot-rl/sandlot/api"
)

// Serve answers a peer. Whatever keeps it from having the bytes is api.CodeImageNotFound: the peer has other ways.
func (f *Fetcher) Serve(ctx context.Context, req api.BlobRequest) ([]byte, error) {
	if req.Offset < 0 || req.Length <= 0 || req.Length > api.MaxBlobPartBytes || req.Size < req.Length || req.Offset > req.Size-req.Length {
		return nil, api.Errorf(api.CodeInvalidRequest, "the part must lie within the blob's size, and have from 1 to %d bytes", api.MaxBlobPartBytes)
	}
	b := Blob{Repository: req.Repository, Digest: req.Digest, Size: req.Size, Anonymous: req.Anonymous}
	from, to := req.Offset, req.Offset+req.Length
	if req.Repository != "" {
		blocks, err := f.blocks(ctx, b, from, to, askCaches)
		if err != nil {
			return nil, api.Errorf(api.CodeImageNotFound, "this node could not fetch it: %v", err)
		}
		return join(blocks, from, to), nil
	}
	var blocks []block
	for number := from / BlockBytes; number*BlockBytes < to; number++ {
		if blocks = append(blocks, f.cache.get(b.block(number))); blocks[len(blocks)-1].data == nil {
			return nil, api.Errorf(api.CodeImageNotFound, "this node does not have that part of %s", req.Digest)
		}
	}
	return join(blocks, from, to), nil
}

// Reads returns up to limit bytes of a peer's record of what was read in a lazy layer, or nil.
func (f *Fetcher) Reads(ctx context.Context, indexDigest string, limit int64) (record []byte) {
	f.peers.greet(ctx)
	f.peers.askCaches(ctx, api.BlobRequest{Digest: indexDigest, Reads: true}, 0, func(body io.Reader) (err error) {
		record, err = io.ReadAll(io.LimitReader(body, limit))
		return err
	})
	return record
}

// HasPeers reports whether there are any.
func (f *Fetcher) HasPeers() bool { return len(f.peers.all()) > 0 }

const stripesAhead = 3

// Stream is a whole blob, whose digest its reader checks. It needs no closing, as it holds nothing but memory.
type Stream struct {
	f      *Fetcher
	ctx    context.Context
	blob   Blob
	next   int64 // the first byte not asked for
	ahead  []chan stripe
	unread []block
}

type stripe struct {
	blocks []block
	err    error
}

// Open returns a reader that is good until ctx ends.
func (f *Fetcher) Open(ctx context.Context, b Blob) *Stream { return &Stream{f: f, ctx: ctx, blob: b} }

func (s *Stream) Read(p []byte) (int, error) {
	for len(s.ahead) < stripesAhead && s.next < s.blob.Size {
		from, to, arrival := s.next, min(s.next+stripeBytes, s.blob.Size), make(chan stripe, 1)
		s.next, s.ahead = to, append(s.ahead, arrival)
		go func() {
			blocks, err := s.f.blocks(s.ctx, s.blob, from, to, askOwner)
			arrival <- stripe{blocks, err}
		}()
	}
	if len(s.unread) == 0 {
		if len(s.ahead) == 0 {
			return 0, io.EOF
		}
		next := <-s.ahead[0]
		if s.unread, s.ahead = next.blocks, s.ahead[1:]; next.err != nil {
			return 0, next.err
		}
	}
	n := copy(p, s.unread[0].data)
	if s.unread[0].data = s.unread[0].data[n:]; len(s.unread[0].data) == 0 {
		s.unread = s.unread[1:]
	}
	return n, nil
}

// Expose compares what peers sent of a blob that failed its check with honest, as that is read, and skips those that lied.
func (f *Fetcher) Expose(b Blob, honest io.Reader) io.Reader {
	return io.TeeReader(honest, &comparison{f: f, blob: b})
}

type comparison struct {
	f       *Fetcher
	blob    Blob
	offset  int64
	suspect block
}

func (c *comparison) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		id, at := c.blob.block(c.offset/BlockBytes), int(c.offset%BlockBytes)
		if at == 0 {
			c.suspect = c.f.cache.get(id)
		}
		part := rest[:min(len(rest), BlockBytes-at)]
		if data := c.suspect.data; len(data) >= at+len(part) && string(data[at:][:len(part)]) != string(part) {
			if c.f.cache.remove(id); c.suspect.from != nil {
				c.suspect.from.shun(liarPause, errors.New("it sent wrong bytes for "+c.blob.Digest))
			}
			c.suspect = block{}
		}
		rest, c.offset = rest[len(part):], c.offset+int64(len(part))
	}
	return len(p), nil
}

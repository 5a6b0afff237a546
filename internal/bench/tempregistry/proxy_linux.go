package tempregistry

import (
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func (r *Registry) handler() http.Handler {
	return &httputil.ReverseProxy{
		Transport: r.backend, ErrorLog: silent, BufferPool: new(buffers),
		// The Host header stays, as the registry builds the addresses of uploads from it.
		Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "registry" },
		ModifyResponse: func(reply *http.Response) error {
			request := reply.Request
			if request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/sha") && reply.StatusCode < http.StatusMultipleChoices {
				reply.Body = &download{reply.Body, request.Context(), &r.link}
			}
			return nil
		},
	}
}

const bufferBytes = 128 << 10

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }

// link is a wire that all downloads share.
type link struct {
	bytesPerSecond int64
	served         atomic.Int64

	mu     sync.Mutex
	freeAt time.Time
}

// slack is how much idle time the link makes up for, since a sleep always lasts longer than it was asked to.
const slack = 5 * time.Millisecond

// carry returns once that many more bytes would have crossed.
func (l *link) carry(ctx context.Context, bytes int) error {
	if l.bytesPerSecond > 0 {
		l.mu.Lock()
		if earliest := time.Now().Add(-slack); l.freeAt.Before(earliest) {
			l.freeAt = earliest
		}
		l.freeAt = l.freeAt.Add(time.Duration(bytes) * time.Second / time.Duration(l.bytesPerSecond))
		wait := time.Until(l.freeAt)
		l.mu.Unlock()
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	l.served.Add(int64(bytes))
	return nil
}

type download struct {
	io.ReadCloser
	ctx  context.Context
	link *link
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if cut := d.link.carry(d.ctx, n); cut != nil {
		return 0, cut
	}
	return n, err
}

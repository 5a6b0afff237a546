package guest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/guest/wire"
)

// outputLog keeps the latest of a background process's stdout and stderr, in their order. It drops
// nothing that an attached reader has yet to see: the process waits for that reader instead.
type outputLog struct {
	mu         sync.Mutex
	changed    sync.Cond
	chunks     []wire.Frame
	start, end int64 // offsets of the first byte kept, and past the last
	readers    []*int64
	closed     bool
	// once says that the output is for one reading, and awaited that its reader has yet to come.
	once, awaited bool
}

const (
	logChunkSize = 16 << 10
	// maxLogChunks bounds the overhead of output that switches between the two kinds at every byte.
	maxLogChunks    = 4096
	firstReaderWait = time.Minute
)

func newOutputLog(once bool) *outputLog {
	l := &outputLog{once: once, awaited: once}
	l.changed.L = &l.mu
	return l
}

func (l *outputLog) add(kind wire.Kind, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.chunks) - 1; last >= 0 && l.chunks[last].Kind == kind && len(l.chunks[last].Payload) < logChunkSize {
		l.chunks[last].Payload = append(l.chunks[last].Payload, data...)
	} else {
		l.chunks = append(l.chunks, wire.Frame{Kind: kind, Payload: slices.Clone(data)})
	}
	l.end += int64(len(data))
	l.changed.Broadcast()
	for {
		next := l.start + int64(len(l.chunks[0].Payload))
		switch {
		case l.end-next < api.MaxProcessOutputBytes && len(l.chunks) <= maxLogChunks:
			return
		case l.awaited:
			l.awaitReader()
		case slices.ContainsFunc(l.readers, func(offset *int64) bool { return *offset < next }):
			l.changed.Wait()
		default:
			l.chunks[0] = wire.Frame{}
			l.chunks, l.start = l.chunks[1:], next
		}
	}
}

// awaitReader needs the caller to hold l.mu.
func (l *outputLog) awaitReader() {
	defer time.AfterFunc(firstReaderWait, func() { l.update(func() { l.awaited = false }) }).Stop()
	for l.awaited {
		l.changed.Wait()
	}
}

// close says that no more will come. A nil log takes it too.
func (l *outputLog) close() {
	if l != nil {
		l.update(func() { l.closed = true })
	}
}

func (l *outputLog) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

// follow sends the output from offset until the log closes.
func (l *outputLog) follow(stream *wire.Stream, offset int64) error {
	l.update(func() {
		offset, l.readers, l.awaited = min(max(offset, l.start), l.end), append(l.readers, &offset), false
	})
	defer l.update(func() {
		l.readers = slices.DeleteFunc(l.readers, func(reader *int64) bool { return reader == &offset })
		if l.once && l.closed && offset == l.end && len(l.readers) == 0 {
			l.chunks, l.start = nil, l.end
		}
	})
	defer context.AfterFunc(stream.Context(), func() { l.update(func() {}) })()
	for next := (wire.Frame{Kind: wire.KindStarted, Payload: wire.Encode(&wire.Attach{Offset: offset})}); next.Kind != 0; {
		if err := stream.Send(next.Kind, next.Payload); err != nil {
			return err
		}
		next = l.take(stream.Context(), &offset)
	}
	return stream.Context().Err()
}

// take waits for output at offset and moves that past it. At the end it returns the zero Frame.
func (l *outputLog) take(ctx context.Context, offset *int64) wire.Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	for *offset == l.end && !l.closed && ctx.Err() == nil {
		l.changed.Wait()
	}
	skip := *offset - l.start
	for _, chunk := range l.chunks {
		if size := int64(len(chunk.Payload)); skip >= size {
			skip -= size
			continue
		}
		chunk.Payload = chunk.Payload[skip:]
		*offset += int64(len(chunk.Payload))
		l.changed.Broadcast()
		return chunk
	}
	return wire.Frame{}
}

func (t *commandTable) attach(stream *wire.Stream, req *wire.Attach) (wire.Message, error) {
	cmd := t.find(req.ID)
	if cmd == nil || cmd.log == nil {
		return nil, api.Errorf(api.CodeExecNotFound, "no background process has exec_id %q", req.ID)
	}
	if err := cmd.log.follow(stream, req.Offset); err != nil {
		return nil, err
	}
	return cmd.deliver(stream)
}

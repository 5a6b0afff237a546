package tier

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
)

// A stream is a compressed pack on its way from one node to another, cut into frames: a kind, a length,
// the data, and a digest of the stream's label and all frames so far.
const (
	frameData    = 'd'
	frameEnd     = 'e'
	frameFailure = 'f' // its data is the sender's error

	frameBytes = 256 << 10
)

// Send writes a tree for Receive, which must be given the same label. The receiver learns of a failure too.
func Send(ctx context.Context, w io.Writer, label string, tree delta.PackSource) error {
	frames := &frameWriter{to: w, sum: labelled(label)}
	buffered := bufio.NewWriterSize(frames, frameBytes)
	err := compress(ctx, buffered, tree)
	if err == nil {
		err = buffered.Flush()
	}
	if err == nil {
		return frames.send(frameEnd, nil)
	}
	failure := api.Errorf(cmp.Or(api.CodeOf(err), api.CodeUnavailable), "its sender: %.2000w", err)
	told, _ := json.Marshal(failure)    // it holds nothing that JSON cannot
	_ = frames.send(frameFailure, told) // the failure may be the receiver's absence
	return err
}

// Receive fills an empty directory from Send's stream, and does not sync it. It unpacks nothing that it has not
// checked. It returns the size of the pack. After an error the caller removes the directory.
func Receive(ctx context.Context, dir, label string, r io.Reader) (packed int64, _ error) {
	frames := &frameReader{from: r, sum: labelled(label), buffer: make([]byte, frameBytes+sha256.Size)}
	pack, err := zstd.NewReader(frames, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return 0, err
	}
	defer pack.Close()
	counted := &countingReader{Reader: pack}
	if err = delta.Unpack(ctx, dir, counted); err == nil {
		_, err = io.Copy(io.Discard, pack)
	}
	if err != nil && ctx.Err() != nil {
		return 0, context.Cause(ctx)
	} else if err != nil && frames.err != nil && !errors.Is(frames.err, io.EOF) {
		return 0, frames.err // as it was, before the decoders told it their way
	}
	return counted.bytes, err
}

func labelled(label string) hash.Hash {
	sum := sha256.New()
	sum.Write([]byte(label))
	return sum
}

type countingReader struct {
	io.Reader
	bytes int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes += int64(n)
	return n, err
}

type frameWriter struct {
	to  io.Writer
	sum hash.Hash
}

func (f *frameWriter) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		data := p[n:min(len(p), n+frameBytes)]
		n, err = n+len(data), f.send(frameData, data)
	}
	return n, err
}

func (f *frameWriter) send(kind byte, data []byte) error {
	frame := append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(data))), data...)
	f.sum.Write(frame)
	_, err := f.to.Write(f.sum.Sum(frame))
	return err
}

type frameReader struct {
	from           io.Reader
	sum            hash.Hash
	buffer, unread []byte
	err            error
}

func (f *frameReader) Read(p []byte) (int, error) {
	for len(f.unread) == 0 && f.err == nil {
		f.unread, f.err = f.next()
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, f.err
}

var errAltered = api.Errorf(api.CodeUnavailable, "it was altered on its way from another node")

func (f *frameReader) next() ([]byte, error) {
	var head [5]byte
	if err := f.fill(head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > frameBytes {
		return nil, errAltered
	}
	data, digest := f.buffer[:size], f.buffer[size:size+sha256.Size]
	if err := f.fill(f.buffer[:size+sha256.Size]); err != nil {
		return nil, err
	}
	f.sum.Write(head[:])
	f.sum.Write(data)
	switch failure := new(api.Error); {
	case !bytes.Equal(f.sum.Sum(nil), digest):
	case head[0] == frameData:
		return data, nil
	case head[0] == frameEnd:
		return nil, io.EOF
	case json.Unmarshal(data, failure) == nil:
		return nil, failure
	}
	return nil, errAltered
}

func (f *frameReader) fill(p []byte) error {
	if _, err := io.ReadFull(f.from, p); err != nil {
		return api.Errorf(api.CodeUnavailable, "it was cut short on its way from another node: %v", err)
	}
	return nil
}

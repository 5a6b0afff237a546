package seekable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

var inflaters = sync.Pool{New: func() any { return new(gzip.Reader) }}

// Unpack fills data, which has the chunk's size, from its part of the blob, and checks its digest.
func (c Chunk) Unpack(data, packed []byte) error {
	inflater := inflaters.Get().(*gzip.Reader)
	defer inflaters.Put(inflater)
	err := inflater.Reset(bytes.NewReader(packed))
	if err == nil {
		_, err = io.CopyN(io.Discard, inflater, c.Skip)
	}
	if err == nil {
		_, err = io.ReadFull(inflater, data)
	}
	if err == nil && !c.Matches(data) {
		err = errors.New("it has the wrong digest")
	}
	if err != nil {
		return fmt.Errorf("the chunk at %d is damaged: %w", c.From, err)
	}
	return nil
}

//go:build linux

package lazy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/seekable"
)

const (
	parallelChunks = 8
	diskBlockBytes = 4096
)

// chunkMemory bounds the chunks on their way, in all layers.
var chunkMemory = semaphore.NewWeighted(4 * seekable.MaxChunkBytes)

type file struct {
	seekable.File
	contents *contents
	number   uint32
	inode    uint64
	state    atomic.Uint32
	read     bool // guarded by contents.mu
}

func (f *file) isWhole() bool { return f.state.Load() == whole }

// fill shares the work among all who want the file, and leaves it running if ctx ends.
func (f *file) fill(ctx context.Context) error {
	if f.isWhole() {
		return nil
	}
	c := f.contents
	flight := c.flights.DoChan(strconv.Itoa(int(f.number)), func() (any, error) {
		c.using.RLock()
		defer c.using.RUnlock()
		err := c.ctx.Err()
		if err == nil && !f.isWhole() {
			err = f.fillAlone()
		}
		if err != nil {
			err = describe(f.Path, err)
			c.layer.failure.Store(&failure{time.Now(), err})
		}
		return nil, err
	})
	select {
	case result := <-flight:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// describe blames the platform, even for a blob that is gone or forbidden: it was there when the image was accepted.
func describe(path string, err error) error {
	code := api.CodeRegistryUnavailable
	if api.CodeOf(err) == api.CodeNodeDiskFull || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		code = api.CodeNodeDiskFull
	} else if api.CodeOf(err) == "" {
		code = api.CodeInternal
	}
	return api.Errorf(code, "the image's file %.200q could not be loaded: %v", "/"+path, err)
}

func (f *file) fillAlone() error {
	c, missing := f.contents, f.Chunks
	if f.state.Load() == hollow {
		bytes := (f.Size + diskBlockBytes - 1) / diskBlockBytes * diskBlockBytes
		if err := c.layer.grow(bytes); err != nil {
			return err
		} else if err := c.setState(f, begun, bytes); err != nil {
			return err
		}
	} else if err := f.withDescriptor(unix.O_RDONLY, func(fd int) (err error) {
		missing, err = f.missingChunks(fd)
		return errors.Join(err, f.restore(fd))
	}); err != nil {
		return err
	}
	if len(missing) > 0 {
		if err := f.withDescriptor(unix.O_WRONLY, func(fd int) error { return f.writeChunks(fd, missing) }); err != nil {
			return err
		}
	}
	_ = c.setState(f, whole, 0) // if that is not stored, the next run checks the file
	return nil
}

func (f *file) withDescriptor(flags uint64, use func(fd int) error) error {
	fd, err := openBeneath(f.contents.root, f.Path, flags|unix.O_NOATIME|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	return errors.Join(use(fd), unix.Close(fd))
}

func (f *file) missingChunks(fd int) (missing []seekable.Chunk, _ error) {
	for _, chunk := range f.Chunks {
		if next, err := unix.Seek(fd, chunk.At, unix.SEEK_DATA); err != nil || next >= chunk.At+chunk.Size {
			missing = append(missing, chunk)
			continue
		}
		if err := f.withBuffer(chunk.Size, func(data []byte) error {
			if n, _ := unix.Pread(fd, data, chunk.At); n != len(data) || !chunk.Matches(data) {
				missing = append(missing, chunk)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return missing, nil
}

const pooledBytes = 1 << 20

var buffers = sync.Pool{New: func() any { return new([pooledBytes]byte) }}

func (f *file) withBuffer(size int64, use func([]byte) error) error {
	if err := chunkMemory.Acquire(f.contents.ctx, size); err != nil {
		return err
	}
	defer chunkMemory.Release(size)
	if size > pooledBytes || size < pooledBytes/8 {
		return use(make([]byte, size))
	}
	buffer := buffers.Get().(*[pooledBytes]byte)
	defer buffers.Put(buffer)
	return use(buffer[:size])
}

func (f *file) writeChunks(fd int, chunks []seekable.Chunk) error {
	group, ctx := errgroup.WithContext(f.contents.ctx)
	group.SetLimit(parallelChunks)
	for _, chunk := range chunks {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			return f.withBuffer(chunk.Size, func(data []byte) error {
				if err := f.contents.layer.fetchChunk(ctx, chunk, data); err != nil {
					return err
				}
				return errors.Join(writeAt(fd, data, chunk.At), f.restore(fd))
			})
		})
	}
	return errors.Join(group.Wait(), f.contents.ctx.Err())
}

func writeAt(fd int, data []byte, offset int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, offset)
		if err != nil {
			return os.NewSyscallError("write", err)
		}
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// restore undoes what a write does to a file's attributes.
func (f *file) restore(fd int) error {
	if f.Capability != nil {
		if err := unix.Fsetxattr(fd, seekable.CapabilityXattr, f.Capability, 0); err != nil {
			return os.NewSyscallError("setxattr", err)
		}
	}
	when := unix.Timespec{Sec: f.ModTime.Unix(), Nsec: int64(f.ModTime.Nanosecond())}
	return os.NewSyscallError("utimens", unix.UtimesNanoAt(unix.AT_FDCWD, fdPath(fd), []unix.Timespec{when, when}, 0))
}

// fetchChunk tries each source in turn, and then starts with the one that worked.
func (l *Layer) fetchChunk(ctx context.Context, chunk seekable.Chunk, data []byte) (first error) {
	if l.fetching.Add(1) == 1 {
		l.heardAt.Store(new(time.Now()))
	}
	defer l.fetching.Add(-1)
	known := l.sources.Load()
	start := int(l.preferred.Load())
	for i := range *known {
		source := (start + i) % len(*known)
		err := l.host.opts.Fetcher.Read(ctx, (*known)[source], chunk.From, chunk.To, func(packed []byte) error { return chunk.Unpack(data, packed) })
		if err == nil {
			l.preferred.Store(int32(source))
			l.heardAt.Store(new(time.Now()))
			return nil
		} else if first == nil {
			first = fmt.Errorf("%s: %w", (*known)[source].Repository, err)
		}
	}
	return first
}

package node

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
	"github.com/sandlot-rl/sandlot/internal/image/lazy"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// ConvertImage puts the seekable form of an image's layers into the lazy repository.
func (n *Node) ConvertImage(ctx context.Context, req api.ConvertRequest, progress func(api.PullProgress)) (*api.Converted, error) {
	return n.images.Convert(ctx, req.Image, progress)
}

// ReadBlob serves a peer.
func (n *Node) ReadBlob(ctx context.Context, req api.BlobRequest) (io.ReadCloser, error) {
	part, err := n.images.ServePeer(ctx, req)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(part)), nil
}

// trackLazyReads lets waitingForFile find a generation that has just got its box.
func (n *Node) trackLazyReads(g *generation) {
	b, isNative := g.box.(*native.Box)
	if !isNative || !g.lease.IsLazy() {
		return
	}
	name := b.State().Name
	n.lazyReaders.Store(name, g.sandbox)
	context.AfterFunc(g.guest.Context(), func() { n.lazyReaders.CompareAndDelete(name, g.sandbox) })
	if !n.hasRecovered() {
		g.loading.noteAbsence()
		if fault := n.earlyFault.Load(); fault != nil {
			g.loading.noteFault(fault)
		}
	}
}

func (n *Node) hasRecovered() bool {
	select {
	case <-n.recovered:
		return true
	default:
		return false
	}
}

// mayReadLazily reports whether a sandbox may need the relay once the node has stopped.
func (n *Node) mayReadLazily() bool {
	return !n.hasRecovered() || slices.ContainsFunc(n.all(), func(s *sandbox) bool {
		g := s.current.Load()
		return g.box != nil && g.lease.IsLazy()
	})
}

func (n *Node) mayHaveReadZeros(r record) bool {
	return r.Sandbox.Runtime != api.RuntimeDocker &&
		(n.images.Unwatched(r.Layers) || slices.ContainsFunc(r.Parts, func(part image.Part) bool { return n.images.Unwatched(part.Layers) }))
}

// waitingForFile notes a wait, and its failure, with the sandbox that the process is in.
func (n *Node) waitingForFile(pid int) (ended func(error)) {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)) // now, as it may be killed while it waits
	readers := func() (found []*sandbox) {
		if pid == lazy.Everyone {
			for _, s := range n.lazyReaders.Range {
				found = append(found, s.(*sandbox))
			}
		}
		for name := range strings.FieldsFuncSeq(string(cgroups), func(r rune) bool { return r == '/' || r == '\n' }) {
			if s, known := n.lazyReaders.Load(name); known {
				return []*sandbox{s.(*sandbox)}
			}
		}
		return found
	}
	waiting := readers()
	for _, s := range waiting {
		s.loading.begin()
	}
	return func(err error) {
		for _, s := range waiting {
			s.loading.end()
		}
		if err == nil {
			n.metrics.Pulled()
			return
		}
		n.metrics.PullFailed()
		fault := service.AsError(err)
		if !n.hasRecovered() {
			n.earlyFault.Store(fault) // for those that are yet to be adopted: it may be theirs
		}
		for _, s := range readers() {
			isNews := s.loading.noteFault(fault)
			if n.saveFault(s); isNews {
				n.note(s, api.Event{Type: api.EventFault, Error: fault})
				n.logFor(s, slog.LevelWarn, "a sandbox could not read its image", "error", err)
			}
		}
	}
}

// saveFault works in the background, as whoever holds s.change may be waiting for the caller.
func (n *Node) saveFault(s *sandbox) {
	if s.loading.saving.Swap(true) || n.enter() != nil {
		return
	}
	go func() {
		defer n.busy.Done()
		s.change.Lock()
		defer s.change.Unlock()
		if s.loading.saving.Store(false); s.ending.Load() == nil {
			_ = n.logFailure(s, n.update(s, func(r *record) { r.Fault = s.loading.lastFault() }))
		}
	}()
}

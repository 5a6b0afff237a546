//go:build linux

package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

// courier carries one store's layers, through spoil if that is set.
type courier struct {
	from  *fixture
	spoil func([]byte) []byte
	sent  atomic.Int32
}

func (c *courier) open(ctx context.Context, id string) (io.ReadCloser, error) {
	c.sent.Add(1)
	var stream bytes.Buffer
	if err := c.from.SendLayer(ctx, id, &stream); err != nil || c.spoil == nil {
		return io.NopCloser(&stream), err
	}
	return io.NopCloser(bytes.NewReader(c.spoil(stream.Bytes()))), nil
}

func overTheWire(t *testing.T, lease *Lease) (p *Parcel) {
	data, err := json.Marshal(lease.Parcel())
	check(t, errors.Join(err, json.Unmarshal(data, &p)))
	return p
}

func TestACopyIsTheSameImageAndTakesOnlyMissingLayersOnce(t *testing.T) {
	from, to := newFixture(t, Options{}), newFixture(t, Options{})
	base := it.Tar(t, it.File("base", "b"), it.File("gone", "g"))
	from.remote.Push(t, "app", layers(base, it.Tar(t, it.Whiteout("gone"), it.File("big", noise(1, megabyte)).WithOwner(7, 8))))
	lease := from.mustAcquire("app")
	lease.record.Restricted = true
	to.mustImport("base", base)
	c, parcel := &courier{from: from}, overTheWire(t, lease)
	var copies sync.WaitGroup
	for range 4 {
		copies.Go(func() {
			if lease, err := to.Receive(t.Context(), parcel, c.open, nil); err != nil {
				t.Error(err)
			} else {
				lease.Release()
			}
		})
	}
	copies.Wait()
	if c.sent.Load() != 1 {
		t.Errorf("its one missing layer was sent %d times", c.sent.Load())
	}
	to.restart()
	to.wantTree("app", it.Listing(t, mount(t, lease))...)
	lease.Release()
	if got, want := to.List()[0], from.List()[0]; got != want || got.Digest == "" {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestABrokenCopyLeavesNothing(t *testing.T) {
	from, to := newFixture(t, Options{}), newFixture(t, Options{})
	from.mustImport("app", it.OCIArchive(t, it.Tagged{Image: layers(it.Tar(t, it.File("a", "a")), bulky(t, 0, 1))}))
	parcel := overTheWire(t, from.mustAcquire("app"))
	for cause, spoil := range map[string]func([]byte) []byte{
		"cut short": func(data []byte) []byte { return data[:len(data)-1] },
		"altered":   func(data []byte) []byte { data[len(data)/2]++; return data },
	} {
		c := &courier{from: from, spoil: spoil}
		_, err := to.Receive(t.Context(), parcel, c.open, nil)
		wantError(t, err, api.CodeUnavailable, cause)
		_, err = to.ReceiveLayers(t.Context(), parcel, c.open)
		wantError(t, err, api.CodeUnavailable, cause)
	}
	c := &courier{from: from}
	_, err := to.Receive(t.Context(), parcel, c.open, func() error { return api.Errorf(api.CodeImageNotFound, "removed meanwhile") })
	wantError(t, err, api.CodeImageNotFound, "removed meanwhile")
	parcel.Layers[0].ID = "../layer"
	_, err = to.ReceiveLayers(t.Context(), parcel, c.open)
	wantError(t, err, api.CodeInvalidImage, "malformed")
	to.wantImages()
	to.wantLayers(0)
}

func TestHeldLayersAreCopiedAndLazyOnesStayLazy(t *testing.T) {
	from := newLazyFixture(t, Options{})
	from.publish("app", bulky(t, 0, 2))
	from.mustImport("data", it.Tar(t, it.File("rows", "1")))
	root := from.mustAcquire("app")
	check(t, root.Add(t.Context(), []Part{{Name: "data", Dataset: true}}))
	for _, whole := range []bool{false, true} {
		to, c := newLazyFixture(t, Options{NoLazy: whole}), &courier{from: from}
		_, err := to.ReceiveLayers(t.Context(), overTheWire(t, root), c.open)
		check(t, err)
		to.restart()
		held := to.Hold(root.ID, root.LayerIDs())
		check(t, held.Regain(root.Parts()))
		if held.IsLazy() == whole || (c.sent.Load() == 2) != whole || to.dossierOf(root.ID) == nil {
			t.Errorf("whole is %t, yet %d layers were sent and lazy is %t", whole, c.sent.Load(), held.IsLazy())
		}
		wantNoise(t, mount(t, held), 1, 0)
		to.wantImages()
	}
}

// otherStore is a cluster of one other store.
type otherStore struct{ *courier }

func (otherStore) Keeps(string) bool { return false }

func (n otherStore) Copy(ctx context.Context, name string, v Version, take func(*Parcel, LayerSource) error) error {
	if !n.from.Holds(name, v) {
		return ErrNoCopy
	}
	p, err := n.from.Offer(ctx, name, v)
	if err != nil {
		return err
	}
	return take(p, n.open)
}

func TestAnOutageOpensNoRestrictedImageAndServesNoOtherVersion(t *testing.T) {
	from, names := newFixture(t, Options{}), catalog.New()
	to := newFixture(t, Options{Catalog: names, Cluster: otherStore{&courier{from: from}}})
	digest := from.remote.Push(t, "private", layers(it.Tar(t, it.File("f", "secret"))))
	from.remote.Push(t, "old", layers(it.Tar(t, it.File("f", "old"))))
	from.mustAcquire("private").record.Restricted = true
	from.mustAcquire("old")
	_, err := names.Merge([]catalog.Entry{{Key: catalog.Key{Kind: catalog.Image, Name: "old"}, Stamp: 1, ID: digest, Digest: digest}})
	check(t, err)
	to.remote.Intercept(it.Refuse(http.StatusBadGateway))
	_, err = to.Acquire(Anonymously(t.Context()), "private")
	wantError(t, err, api.CodeRegistryUnavailable, "")
	_, err = to.Acquire(t.Context(), "old")
	wantError(t, err, api.CodeRegistryUnavailable, "")
	to.wantTree("private@"+digest, "f=secret")
	_, err = to.Acquire(Anonymously(t.Context()), "private@"+digest)
	wantError(t, err, api.CodeRegistryUnavailable, "")
}

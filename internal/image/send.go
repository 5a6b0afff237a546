//go:build linux

package image

import (
	"context"
	"io"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/image/tier"
)

const parcelVersion = 1

// Parcel is all that another store needs to have what a lease holds, but for the layers' files, which it
// asks for one by one. It travels as JSON.
type Parcel struct {
	Version int `json:"version"`
	// Image is nil unless the lease is of an image that has a name.
	Image    *record       `json:"image,omitempty"`
	Layers   []parcelLayer `json:"layers"`
	Dossiers []*dossier    `json:"dossiers,omitempty"`

	// registryIsOut has the receiver take filled lazy layers as ordinary ones.
	registryIsOut bool
}

type parcelLayer struct {
	ID string `json:"id"`
	// Filled marks a lazy layer of which the sender has every file.
	Filled bool `json:"filled,omitempty"`
	copyNote
}

// Parcel describes the lease's layers, those of its data sets, and what is known of their images. The
// lease may come from Hold. Keep it until the copy is made.
func (l *Lease) Parcel() *Parcel {
	s, p, listed := l.store, &Parcel{Version: parcelVersion}, map[string]bool{}
	add := func(id string, layers []*storedLayer) {
		if d := s.dossierOf(id); d != nil {
			p.Dossiers = append(p.Dossiers, d)
		}
		for _, stored := range layers {
			if !listed[stored.ID] {
				listed[stored.ID], p.Layers = true, append(p.Layers, parcelLayer{stored.ID, stored.isFilled(), s.noteOf(stored)})
			}
		}
	}
	add(l.ID, l.pinned)
	for _, part := range l.parts {
		if part.Dataset {
			add(part.ID, part.lease.pinned)
		} else {
			add(part.ID, nil)
		}
	}
	if rec := l.record; rec != nil {
		p.Image = &record{
			Name: rec.Name, ID: rec.ID, Source: rec.Source, Config: rec.Config, AddedAt: rec.AddedAt,
			LayerIDs: rec.LayerIDs, LayerCount: rec.LayerCount, OnHost: rec.OnHost, Restricted: rec.Restricted,
		}
	}
	return p
}

func (l *storedLayer) isFilled() bool {
	if l.lazy == nil {
		return false
	}
	rest, err := l.lazy.Plan(true)
	return err == nil && rest.Bytes == 0
}

func (s *Store) noteOf(l *storedLayer) copyNote {
	note := copyNote{Facts: s.factsOf(l)}
	if l.lazy != nil {
		note.Sources = l.lazy.Sources()
	}
	return note
}

// SendLayer writes a layer's files for another store's LayerSource. It writes nothing if it lacks the
// layer, and tells the receiver of any later failure.
func (s *Store) SendLayer(ctx context.Context, id string, w io.Writer) error {
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return typed("send layer "+id, err)
	}
	defer end()
	lease := s.Hold("", []string{id})
	defer lease.Release()
	if len(lease.pinned) == 0 || len(lease.Layers) == 0 {
		return api.Errorf(api.CodeImageNotFound, "the node does not have layer %.100q", id)
	}
	if err := tier.Send(ctx, w, id, delta.PackSource{Dir: lease.Layers[0].Dir, ReadHoles: true}); err != nil {
		return typed("send layer "+id, err)
	}
	return nil
}

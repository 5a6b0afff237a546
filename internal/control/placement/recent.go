package placement

import "hash/maphash"

// rememberedImages is how many of the latest images a recent holds for certain. It holds up to twice as many.
const rememberedImages = 1 << 16

var imageSeed = maphash.MakeSeed()

// recent holds a value for each image of late. Most images are used once, so this is written at every create:
// an LRU list cost several times as much. The zero value is empty.
type recent[V any] struct{ newer, older map[uint64]V }

func (r *recent[V]) get(image string) (V, bool) {
	key := maphash.String(imageSeed, image)
	value, known := r.newer[key]
	if !known {
		value, known = r.older[key]
	}
	return value, known
}

func (r *recent[V]) set(image string, value V) {
	if len(r.newer) == rememberedImages {
		clear(r.older)
		r.newer, r.older = r.older, r.newer
	}
	if r.newer == nil {
		r.newer = map[uint64]V{}
	}
	r.newer[maphash.String(imageSeed, image)] = value
}

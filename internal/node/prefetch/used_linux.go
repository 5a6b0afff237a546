package prefetch

import "math/big"

// A list may be far longer than the store has room for. Then the images that the job has used make way for the next.

// Used notes that a sandbox of the job has those images.
func (f *Fetch) Used(names ...string) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		if e := f.byName[f.short(name)]; e != nil && !e.whole && !e.used {
			e.used, f.used = true, append(f.used, e)
		}
	}
}

func (f *Fetcher) short(name string) string {
	if short, err := f.store.ShortName(name); err == nil {
		return short
	}
	return name
}

// spendUsed leaves the images that were used to ordinary eviction, and reports whether there were any. It needs f.mu.
func (f *Fetch) spendUsed() (some bool) {
	var later []*entry
	for _, e := range f.used {
		if e.state == fetching {
			later = append(later, e)
			continue
		}
		e.keep.Release()
		e.state, e.keep, some = spent, nil, true
	}
	f.used = later
	return some
}

// spentSet has a bit for each entry that has made way. It needs f.mu.
func (f *Fetch) spentSet() []byte {
	var set big.Int
	for i, e := range f.entries {
		if e.state == spent {
			set.SetBit(&set, i, 1)
		}
	}
	return set.Bytes()
}

// Resume takes what Run gave to save for the same list, before a restart. It comes before Run.
func (f *Fetch) Resume(saved []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	set := new(big.Int).SetBytes(saved)
	for i, e := range f.entries {
		if set.Bit(i) == 1 {
			e.state, e.used = spent, true
		}
	}
}

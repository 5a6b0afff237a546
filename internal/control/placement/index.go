package placement

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// maxViews bounds the selectors that stay indexed. Another costs one pass over the nodes with its rarest trait.
const maxViews = 256

// traitsOf words runtimes and labels alike, sorted, so that a selector is a set of traits.
func traitsOf(runtimes []string, labels map[string]string) (traits []string) {
	for _, runtime := range runtimes {
		if runtime != "" {
			traits = append(traits, "runtime "+strconv.Quote(runtime))
		}
	}
	for key, value := range labels {
		traits = append(traits, "label "+strconv.Quote(key)+"="+strconv.Quote(value))
	}
	slices.Sort(traits)
	return traits
}

// index holds sets of nodes that can be sampled.
type index map[string]*nodeSet

type nodeSet struct {
	nodes  []*node
	places map[*node]int
}

func (x index) add(key string, n *node) {
	set := x[key]
	if set == nil {
		set = &nodeSet{places: map[*node]int{}}
		x[key] = set
	}
	if _, in := set.places[n]; !in {
		set.places[n] = len(set.nodes)
		set.nodes = append(set.nodes, n)
	}
}

func (x index) remove(key string, n *node) {
	set := x[key]
	if set == nil {
		return
	}
	place, in := set.places[n]
	if !in {
		return
	}
	last := len(set.nodes) - 1
	set.nodes[place] = set.nodes[last]
	set.places[set.nodes[place]] = place
	set.nodes[last], set.nodes = nil, set.nodes[:last]
	if delete(set.places, n); last == 0 {
		delete(x, key)
	}
}

func (x index) nodes(key string) []*node {
	if set := x[key]; set != nil {
		return set.nodes
	}
	return nil
}

// view is the nodes that match one selector, under a binary tree that holds the most room below each branch.
type view struct {
	traits []string
	slots  []*node
	vacant []int
	tree   []room // the root is at 1, and the leaves are the second half
}

type seat struct {
	view *view
	slot int
}

// view finds or builds the view of a selector. The caller holds c.mu.
func (c *Cluster) view(traits []string) *view {
	key := strings.Join(traits, ",")
	if v, ok := c.views.Get(key); ok {
		return v
	}
	var nodes []*node
	if len(traits) == 0 {
		nodes = slices.Collect(maps.Values(c.nodes))
	} else {
		rarest := slices.MinFunc(traits, func(a, b string) int { return cmp.Compare(len(c.byTrait.nodes(a)), len(c.byTrait.nodes(b))) })
		nodes = slices.DeleteFunc(slices.Clone(c.byTrait.nodes(rarest)), func(n *node) bool { return !n.has(traits) })
	}
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.serial, b.serial) })
	v := &view{traits: traits, tree: []room{noRoom, noRoom}}
	for _, n := range nodes {
		v.add(n)
	}
	c.views.Add(key, v)
	return v
}

func (v *view) leaves() int { return len(v.tree) / 2 }

func (v *view) empty() bool { return len(v.slots) == len(v.vacant) }

func (v *view) add(n *node) {
	slot := len(v.slots)
	if last := len(v.vacant) - 1; last >= 0 {
		slot, v.vacant = v.vacant[last], v.vacant[:last]
		v.slots[slot] = n
	} else if v.slots = append(v.slots, n); slot == v.leaves() {
		old := v.tree[v.leaves():]
		v.tree = slices.Repeat([]room{noRoom}, 2*len(v.tree))
		for i, r := range old {
			v.set(i, r)
		}
	}
	n.seats = append(n.seats, seat{v, slot})
	v.set(slot, n.room)
}

func (v *view) vacate(slot int) {
	v.slots[slot] = nil
	v.vacant = append(v.vacant, slot)
	v.set(slot, noRoom)
}

func (v *view) close() {
	for _, n := range v.slots {
		if n != nil {
			n.seats = slices.DeleteFunc(n.seats, func(s seat) bool { return s.view == v })
		}
	}
}

// set stops at the first branch that it does not change, which is on average near the leaf.
func (v *view) set(slot int, r room) {
	for i := v.leaves() + slot; i > 0 && v.tree[i] != r; i /= 2 {
		v.tree[i] = r
		for way, sibling := range &v.tree[i^1] {
			r[way] = max(r[way], sibling)
		}
	}
}

// find returns a node under a branch that has room and is accepted, or nil. Each bit of turns chooses a side at one level.
func (v *view) find(branch int, turns uint64, want need, accept func(*node) bool) *node {
	if !v.tree[branch].fits(want) {
		return nil
	}
	if slot := branch - v.leaves(); slot >= 0 {
		if n := v.slots[slot]; accept(n) {
			return n
		}
		return nil
	}
	first := 2*branch + int(turns&1)
	if n := v.find(first, turns>>1, want, accept); n != nil {
		return n
	}
	return v.find(first^1, turns>>1, want, accept)
}

// sample returns a random node with room. A blind try or two is fair to all nodes, and mostly spares the descent.
func (v *view) sample(random *rand.Rand, want need, accept func(*node) bool) *node {
	if !v.tree[1].fits(want) {
		return nil
	}
	for range 2 {
		if slot := random.IntN(len(v.slots)); v.tree[v.leaves()+slot].fits(want) && accept(v.slots[slot]) {
			return v.slots[slot]
		}
	}
	return v.find(1, random.Uint64(), want, accept)
}

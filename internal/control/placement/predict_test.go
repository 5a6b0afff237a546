package placement

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestPredictions(t *testing.T) {
	c := New(Config{})
	expect := func(what string, got Use, least, most int64) {
		t.Helper()
		if got.MemoryBytes < least || got.MemoryBytes > most {
			t.Errorf("%s: %d MiB, want %d to %d", what, got.MemoryBytes/mib, least/mib, most/mib)
		}
	}
	expect("with nothing known", c.Predict("a", gib, 1), leastUse, leastUse)
	c.Observe(Run{"a", gib, 1, Use{100 * mib, 0.5}})
	c.Observe(Run{"b", gib, 1, Use{412 * mib, 0}})
	expect("a known image", c.Predict("a", 4*gib, 1), 100*mib, 100*mib)
	expect("a smaller limit", c.Predict("b", 64*mib, 1), 64*mib, 64*mib)
	expect("a new image", c.Predict("c", 4*gib, 1), gib, gib)
	if known, unknown := c.Predict("a", gib, 2).CPUs, c.Predict("c", gib, 2).CPUs; known != 0.5 || unknown != 0.5 {
		t.Errorf("%v and %v CPUs, want the image's 0.5 and a quarter of 2", known, unknown)
	}
	for range 10 {
		c.Observe(Run{"a", gib, 1, Use{MemoryBytes: 800 * mib}})
	}
	expect("an image that has changed", c.Predict("a", gib, 1), 750*mib, 800*mib)

	c.Update(Status{ID: "n", MemoryBytes: 2 * gib})
	if got := (&rig{Cluster: c}).fill(Request{Image: "a", MemoryBytes: gib}, 9)["n"]; got != 2 {
		t.Errorf("2 GiB took %d of those", got)
	}
}

func TestAPredictionLiesAmongTheImagesRuns(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 0)), New(Config{})
	for i := range 200 {
		image, least, most := fmt.Sprint(i), int64(gib), int64(0)
		for range 1 + random.IntN(20) {
			used := leastUse + random.Int64N(gib-leastUse)
			least, most = min(least, used), max(most, used)
			c.Observe(Run{Image: image, MemoryBytes: gib, Use: Use{MemoryBytes: used}})
			if got := c.Predict(image, gib, 1).MemoryBytes; got < least || got > most {
				t.Fatalf("predicted %d from runs of %d to %d", got, least, most)
			}
		}
	}
}

func TestOnlyRecentImagesAreRemembered(t *testing.T) {
	var r recent[int]
	const count = 5 * rememberedImages / 2
	for i := range count {
		r.set(fmt.Sprint(i), i)
	}
	if _, known := r.get("0"); known {
		t.Error("the first is still there")
	}
	if got, _ := r.get(fmt.Sprint(count - rememberedImages)); got != count-rememberedImages {
		t.Errorf("got %d for one that is recent enough", got)
	}
}

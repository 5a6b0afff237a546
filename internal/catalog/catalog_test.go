package catalog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func merge(t *testing.T, into *Table, entries ...Entry) {
	t.Helper()
	_, err := into.Merge(entries)
	check(t, err)
}

func TestTablesAgreeInWhateverOrderTheyExchange(t *testing.T) {
	random, tables := rand.New(rand.NewPCG(1, 2)), make([]*Table, 4)
	for i := range tables {
		tables[i] = New()
		tables[i].author = fmt.Sprint(i)
		merge(t, tables[i])
	}
	var seen [4][4]State
	pass := func(from, to int) {
		var news []Entry
		news, seen[to][from] = tables[from].Since(seen[to][from])
		merge(t, tables[to], news...)
	}
	for step := range 2000 {
		check(t, tables[random.IntN(4)].Set(Entry{Key: Key{Image, fmt.Sprint(random.IntN(20))}, ID: fmt.Sprint(step), Gone: random.IntN(3) == 0}))
		pass(random.IntN(4), random.IntN(4))
	}
	for i := range 8 {
		pass(i%4, (i+1)%4)
	}
	all, want := tables[0].Since(State{})
	for _, table := range tables {
		for _, e := range all {
			if got := table.Get(e.Kind, e.Name); got != e || table.State().Digest != want.Digest || len(all) != 20 {
				t.Fatalf("of %d entries, one table has %+v and another %+v", len(all), e, got)
			}
		}
	}
}

func TestARemovalOutlastsARestartAndAFastClock(t *testing.T) {
	path, key := filepath.Join(t.TempDir(), "catalog.db"), Key{Image, "app"}
	table, err := Open(path, "a")
	check(t, err, table.Set(Entry{Key: key, ID: "alone"}))
	if table.Get(Image, "app").Stands() {
		t.Fatal("a node outside any cluster keeps a catalog")
	}
	early := Entry{Key: key, ID: "old", Author: "b", Stamp: time.Now().Add(time.Hour).UnixNano()}
	merge(t, table, early)
	check(t, table.Set(Entry{Key: key, Gone: true}), table.Close())
	table, err = Open(path, "a")
	check(t, err)
	merge(t, table, early)
	if got := table.Get(Image, "app"); !got.Gone {
		t.Errorf("it has %+v", got)
	}
	check(t, table.Close())
}

// A killed node's mapping of the file can outlive it, and a lock with that.
func TestAnOpenTableHoldsNoLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "catalog.db")
	table, err := Open(path, "a")
	check(t, err)
	merge(t, table, Entry{Key: Key{Image, "app"}, Stamp: 1})
	next, err := os.Open(path)
	check(t, err)
	check(t, unix.Flock(int(next.Fd()), unix.LOCK_EX|unix.LOCK_NB), next.Close(), table.Close())
}

package anomaly

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

func doing(events ...monitor.Event) *Observer {
	o := NewObserver(nil)
	for _, e := range events {
		o.See(e)
	}
	return o
}

func ordinary(random *rand.Rand) *Observer {
	tool := []string{"make", "git", "python3"}[random.IntN(3)]
	return doing(started("bash"), started(tool), opened(tool, fmt.Sprintf("/work/%d.c", random.Int()), 0))
}

func prying() *Observer {
	return doing(started("bash"), started("id"), opened("cat", "/etc/shadow", 0), opened("cat", "/proc/mounts", 0), monitor.Event{Kind: monitor.Privileged})
}

func jobOf(size int, seed uint64) *Job {
	j, random := new(Job), rand.New(rand.NewPCG(seed, 0))
	for range size {
		j.Record(ordinary(random))
	}
	return j
}

func TestTheForestSetsApartOnlyWhatDoesMore(t *testing.T) {
	for seed := range uint64(5) {
		j := jobOf(100, seed)
		for _, o := range []*Observer{ordinary(rand.New(rand.NewPCG(seed, 1))), doing()} {
			if got := j.Judge(o); got.Score > Threshold {
				t.Errorf("seed %d: an ordinary or idle sandbox gets %+v", seed, got)
			}
		}
		got := j.Judge(prying())
		if got.Score <= Threshold || got.Features[0].Name != "rare_reads" || got.Features[0].Value != 2 || !strings.Contains(got.Rare, "read /etc/shadow") {
			t.Errorf("seed %d: a prying sandbox gets %+v", seed, got)
		}
		if first, again := jobOf(100, seed).Judge(prying()), jobOf(100, seed).Judge(prying()); !reflect.DeepEqual(first, again) {
			t.Errorf("seed %d: %+v, and then %+v", seed, first, again)
		}
	}
}

func TestAVerdictNeedsEnoughOthers(t *testing.T) {
	if few, enough := jobOf(MinPeers-1, 1).Judge(prying()), jobOf(MinPeers, 1).Judge(prying()); few.Score != 0 || enough.Score <= Threshold {
		t.Errorf("with too few %+v, and with enough %+v", few, enough)
	}
}

func TestWhatAJobHasLearnedIsNotRareUntilItIsForgotten(t *testing.T) {
	j, random := new(Job), rand.New(rand.NewPCG(1, 0))
	for range 100 {
		j.Record(prying())
		j.Record(ordinary(random))
	}
	if got := j.Judge(prying()); got.Score > Threshold || got.Rare != "" {
		t.Errorf("among its like: %+v", got)
	}
	for range maxPeers {
		j.Record(ordinary(random))
	}
	if got := j.Judge(prying()); got.Score <= Threshold || len(j.members) != maxPeers {
		t.Errorf("among %d later ones: %+v", len(j.members), got)
	}
}

func TestScoresGrowWithDistance(t *testing.T) {
	random, cloud := rand.New(rand.NewPCG(1, 0)), make([]vector, 300)
	for i := range cloud {
		cloud[i] = vector{random.NormFloat64(), random.NormFloat64()}
	}
	middle, edge, far := isolation(vector{}, cloud, random), isolation(vector{2, 2}, cloud, random), isolation(vector{20, 20}, cloud, random)
	if middle >= 0.5 || edge <= middle || far <= max(edge, 0.8) || far > 1 {
		t.Errorf("got %v, %v and %v", middle, edge, far)
	}
}

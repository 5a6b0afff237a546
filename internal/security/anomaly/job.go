package anomaly

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// MinPeers is how many other sandboxes a job needs before one of them can stand out.
	MinPeers = 30
	maxPeers = 512
	// Threshold is the score above which a sandbox is an anomaly.
	Threshold = 0.55
	// A habit is rare if at most this share of the others has it.
	rareShare = 0.03
)

// Job is the behaviour of a job's latest sandboxes, ended ones included. It is safe for concurrent use.
type Job struct {
	mu      sync.Mutex
	members []*member // oldest first
	having  map[habit]int

	peers   []vector // of the members, as they were when changed was last zero
	owners  []*Observer
	typical vector
	changed int
}

type member struct {
	observer *Observer
	counts   vector
	habits   []habit
}

// Verdict compares a sandbox with its job's others.
type Verdict struct {
	// Score is zero if there are too few of them, or if it exceeds none in anything.
	Score    float64
	Features []api.Feature
	// Rare names some of what it does and they do not.
	Rare string
}

// Record makes a sandbox, as it is now, one of those that the others are compared with.
func (j *Job) Record(o *Observer) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.record(o)
}

func (j *Job) record(o *Observer) *member {
	o.mu.Lock()
	m := &member{o, o.behaviour.counts, slices.Collect(maps.Keys(o.behaviour.habits))}
	o.mu.Unlock()
	at := slices.IndexFunc(j.members, func(old *member) bool { return old.observer == o })
	if at >= 0 && j.members[at].counts == m.counts && len(j.members[at].habits) == len(m.habits) {
		return j.members[at]
	} else if at < 0 && len(j.members) == maxPeers {
		at = 0
	}
	if at >= 0 {
		for _, h := range j.members[at].habits {
			if j.having[h]--; j.having[h] == 0 {
				delete(j.having, h)
			}
		}
		j.members = slices.Delete(j.members, at, at+1)
	}
	if j.having == nil {
		j.having = map[habit]int{}
	}
	for _, h := range m.habits {
		j.having[h]++
	}
	j.members, j.changed = append(j.members, m), j.changed+1
	return m
}

func (j *Job) isRare(h habit) bool {
	return float64(j.having[h]-1) <= rareShare*float64(len(j.members)-1)
}

func (j *Job) features(m *member) vector {
	v := m.counts
	for _, h := range m.habits {
		if j.isRare(h) {
			v[h.feature]++
		}
	}
	return v
}

// scaled keeps only the excess over what is typical: doing less is no sign of cheating.
func (j *Job) scaled(v vector) vector {
	for i := range v {
		v[i] = math.Log1p(max(v[i], j.typical[i]))
	}
	return v
}

// refresh is put off until a sixteenth of the job has changed.
func (j *Job) refresh() {
	if j.changed <= len(j.peers)/16 {
		return
	}
	j.peers, j.owners, j.changed = j.peers[:0], j.owners[:0], 0
	for _, m := range j.members {
		j.peers, j.owners = append(j.peers, j.features(m)), append(j.owners, m.observer)
	}
	column := make([]float64, len(j.peers))
	for feature := range featureCount {
		for i := range j.peers {
			column[i] = j.peers[i][feature]
		}
		slices.Sort(column)
		j.typical[feature] = column[len(column)/2]
	}
	for i := range j.peers {
		j.peers[i] = j.scaled(j.peers[i])
	}
}

// Judge records a sandbox, and compares it. The same behaviour among the same others gets the same score.
func (j *Job) Judge(o *Observer) (verdict Verdict) {
	j.mu.Lock()
	defer j.mu.Unlock()
	m := j.record(o)
	if len(j.members) <= MinPeers {
		return verdict
	}
	j.refresh()
	values := j.features(m)
	point, usual := j.scaled(values), j.scaled(j.typical)
	if point == usual {
		return verdict
	}
	others := j.peers
	if at := slices.Index(j.owners, o); at >= 0 {
		others = slices.Delete(slices.Clone(others), at, at+1)
	}
	verdict.Score = isolation(point, others, rand.New(rand.NewPCG(1, 1)))

	order := make([]int, 0, featureCount)
	for feature := range featureCount {
		if point[feature] > usual[feature] {
			order = append(order, feature)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(point[b]-usual[b], point[a]-usual[a]) })
	for _, feature := range order[:min(3, len(order))] {
		verdict.Features = append(verdict.Features, api.Feature{Name: featureNames[feature], Value: values[feature], Typical: j.typical[feature]})
	}
	var rare []string
	for _, h := range m.habits {
		if j.isRare(h) {
			rare = append(rare, habitVerbs[h.feature]+h.what)
		}
	}
	slices.Sort(rare)
	verdict.Rare = strings.Join(rare[:min(12, len(rare))], ", ")
	return verdict
}

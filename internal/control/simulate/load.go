package simulate

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/internal/control/placement"
)

// The load. docs/simulation.md says which of these are published and which assumed.
const (
	day = 24 * time.Hour

	medianLife, longestLife = 17 * time.Minute, 8 * time.Hour
	lifeSigma               = 1.0

	// Job sizes are uniform in their logarithm. A smaller day has smaller jobs, in proportion.
	largestJob = 32_000
	submitRate = 5000 // a job's creates a second

	// This share of jobs comes at any hour. The rest gather round a busy time, which moves from day to day.
	steadyShare = 0.25
	busyTime    = 14 * time.Hour
	busyJitter  = time.Hour

	// An image's use, as a share of the request, is log-normal. The CPU's is under 5% for nine in ten.
	medianMemoryShare, memorySigma = 0.08, 0.7
	medianCPUShare, cpuSigma       = 0.0139, 1.0
	// runSigma is the spread of one image's runs.
	runSigma = 0.25

	largeJobShare, largeJobSize = 0.03, 200
	gib                         = 1 << 30
)

// job is a burst of creates.
type job struct {
	name        string
	start       time.Duration // from the start of the measured day
	size        int
	memoryBytes int64
	cpus        float64
	priority    int
	seed        uint64
}

// jobsOfDay draws one day's jobs, in order. The busy time is narrowed until the sandboxes that would be
// live, if none had to wait, peak as near to Config.Peak as those jobs can.
func jobsOfDay(config Config, index int) []job {
	random := rand.New(rand.NewPCG(config.Seed, uint64(index)))
	largest := max(1, float64(largestJob)*min(1, float64(config.Sandboxes)/float64(Default.Sandboxes)))
	var jobs []job
	var offsets []float64 // from the busy time, in widths; NaN for a steady job
	for left := config.Sandboxes; left > 0; {
		j := job{
			name: fmt.Sprintf("job-%d-%d", index, len(jobs)), start: time.Duration(random.Int64N(int64(day))),
			size: int(math.Pow(largest+1, random.Float64())), priority: random.IntN(10) / 9, seed: random.Uint64(),
			memoryBytes: gib << random.IntN(3), cpus: float64(1 + random.IntN(2)),
		}
		if random.Float64() < largeJobShare {
			j.size, j.memoryBytes, j.cpus = min(j.size, largeJobSize), 64*gib, 16
		}
		j.size = min(j.size, left)
		left -= j.size
		offset := random.NormFloat64()
		if random.Float64() < steadyShare {
			offset = math.NaN()
		}
		jobs, offsets = append(jobs, j), append(offsets, offset)
	}
	busy := float64(busyTime) + random.NormFloat64()*float64(busyJitter)
	spread := func(width float64) {
		for i, offset := range offsets {
			if !math.IsNaN(offset) {
				jobs[i].start = (time.Duration(busy+offset*width)%day + day) % day
			}
		}
	}
	// The peak does not fall steadily with the width, so every width is tried.
	best, least := 0.0, math.Inf(1)
	for width := float64(12 * time.Hour); width > float64(10*time.Minute); width *= 0.99 {
		spread(width)
		if miss := math.Abs(slices.Max(offered(jobs, 0, day, func(*job) float64 { return 1 })) - float64(config.Peak)); miss < least {
			best, least = width, miss
		}
		if least < 0.01*float64(config.Peak) {
			break
		}
	}
	spread(best)
	for i := range jobs {
		jobs[i].start += time.Duration(index) * day
	}
	slices.SortStableFunc(jobs, func(a, b job) int { return cmp.Compare(a.start, b.start) })
	return jobs
}

// survival is the share of sandboxes that are live after each minute.
var survival = func() (shares [longestLife / time.Minute]float64) {
	for minute := range shares {
		shares[minute] = math.Erfc(math.Log(float64(minute)/medianLife.Minutes())/lifeSigma/math.Sqrt2) / 2
	}
	return shares
}()

// offered sums, for each minute of a span, the weight of the sandboxes expected to be live.
func offered(jobs []job, from, to time.Duration, weight func(*job) float64) []float64 {
	sums := make([]float64, (to-from)/time.Minute)
	for i := range jobs {
		if j := &jobs[i]; j.start >= from && j.start < to {
			rest, all := sums[(j.start-from)/time.Minute:], float64(j.size)*weight(j)
			for minute, share := range survival[:min(len(rest), len(survival))] {
				rest[minute] += all * share
			}
		}
	}
	return sums
}

func logNormal(random *rand.Rand, median, sigma float64) float64 {
	return median * math.Exp(sigma*random.NormFloat64())
}

// meanUse is what the job's sandboxes use on average.
func (j *job) meanUse() placement.Use {
	return placement.Use{
		MemoryBytes: int64(float64(j.memoryBytes) * medianMemoryShare * math.Exp((memorySigma*memorySigma+runSigma*runSigma)/2)),
		CPUs:        j.cpus * medianCPUShare * math.Exp(cpuSigma*cpuSigma/2),
	}
}

// image is used one to three times.
type image struct {
	name                  string
	usesLeft              int
	memoryShare, cpuShare float64
	nodes                 [2]*node // that have run it
}

// source makes sandboxes. What it draws does not depend on how they fare, so all policies meet the same ones.
type source struct {
	images int
	// later holds images whose next use is left to any later sandbox, the rest being used again at once.
	later []*image
}

// laterImages sets how long after its last use an image may come again.
const laterImages = 20_000

// burst is a job whose creates are being sent.
type burst struct {
	*job
	random *rand.Rand
	sent   int
	again  *image
}

func (s *source) next(b *burst) *sandbox {
	img := b.again
	if img == nil && b.random.IntN(laterImages) < len(s.later) {
		i, last := b.random.IntN(len(s.later)), len(s.later)-1
		img, s.later[i], s.later = s.later[i], s.later[last], s.later[:last]
	}
	if img == nil {
		s.images++
		img = &image{
			name: fmt.Sprint("image-", s.images), usesLeft: 1 + b.random.IntN(3),
			memoryShare: logNormal(b.random, medianMemoryShare, memorySigma), cpuShare: logNormal(b.random, medianCPUShare, cpuSigma),
		}
	}
	b.sent++
	b.again = nil
	if img.usesLeft--; img.usesLeft > 0 && b.random.IntN(2) == 0 {
		b.again = img
	} else if img.usesLeft > 0 {
		s.later = append(s.later, img)
	}
	life := min(time.Duration(logNormal(b.random, float64(medianLife), lifeSigma)), longestLife)
	return &sandbox{
		job: b.job, image: img, life: life, growsAfter: min(life/2, time.Duration(b.random.Int64N(int64(longestGrowth)))), seed: b.random.Uint64(),
		use: placement.Use{
			MemoryBytes: max(startingBytes, int64(float64(b.memoryBytes)*min(1, logNormal(b.random, img.memoryShare, runSigma)))),
			CPUs:        b.cpus * min(1, img.cpuShare),
		},
	}
}

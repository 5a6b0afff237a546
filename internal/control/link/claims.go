package link

import (
	"context"
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// ClaimsRoute settles claims in order, and returns a verdict for each.
const ClaimsRoute Route[[]Claim, []Verdict] = "claims"

// Claim gives Key the Value for TTL from now, if it has none, has that one, or has Replace.
// With no Value it releases Replace, and with neither it only reads.
type Claim struct {
	Key     string        `json:"k"`
	Value   string        `json:"v,omitempty"`
	Replace string        `json:"r,omitempty"`
	TTL     time.Duration `json:"t,omitempty"`
}

// Verdict is what a key has after a Claim.
type Verdict struct {
	Value string `json:"v,omitempty"`
	// First says that it had nothing before.
	First bool `json:"f,omitempty"`
}

const (
	maxClaims     = 1 << 21
	sweepInterval = time.Minute
)

// claimTable is kept in memory alone.
type claimTable struct {
	run string

	mu            sync.Mutex
	held          map[string]heldClaim
	used, sweptAt time.Time
}

type heldClaim struct {
	value string
	until time.Time
}

func newClaimTable() *claimTable {
	return &claimTable{run: rand.Text()[:8], held: map[string]heldClaim{}}
}

func (t *claimTable) settle(_ context.Context, claims []Claim) (*[]Verdict, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.sweptAt) > sweepInterval {
		t.sweptAt = now
		maps.DeleteFunc(t.held, func(_ string, c heldClaim) bool { return now.After(c.until) })
	}
	if len(t.held) >= maxClaims {
		return nil, api.Errorf(api.CodeUnavailable, "a node holds %d claims, which is the most", maxClaims)
	}
	verdicts := make([]Verdict, len(claims))
	for i, c := range claims {
		held := t.held[c.Key]
		if now.After(held.until) {
			held.value = ""
		}
		verdicts[i] = Verdict{Value: held.value, First: held.value == ""}
		if held.value != "" && held.value != c.Value && held.value != c.Replace {
			continue
		}
		if verdicts[i].Value = c.Value; c.Value == "" {
			delete(t.held, c.Key)
		} else if t.held[c.Key] = (heldClaim{c.Value, now.Add(c.TTL)}); c.Lasting() {
			t.used = now
		}
	}
	return &verdicts, nil
}

// Lasting tells a claim that must be found again from a lease, which its holder renews.
func (c Claim) Lasting() bool { return c.Value != "" && c.TTL >= time.Minute }

func (t *claimTable) inUse() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.used) < Memory
}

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
	// Version, unless zero, takes the place of Replace: the Value replaces any of a lower version.
	Version int `json:"n,omitempty"`
}

// Verdict is what a key has after a Claim.
type Verdict struct {
	Value   string `json:"v,omitempty"`
	Version int    `json:"n,omitempty"`
	// First says that it had nothing before.
	First bool `json:"f,omitempty"`
	// Acted says that this node has taken a call under the value: see Caller.Claim.
	Acted bool `json:"a,omitempty"`
}

// CodeSuperseded refuses a call whose Caller.Claim has lost to another. No client sees it.
const CodeSuperseded api.Code = "superseded"

const (
	maxClaims     = 1 << 21
	sweepInterval = time.Minute
)

// claimTable is kept in memory, but for the claims that the node acts under.
type claimTable struct {
	run  string
	keep func(Claim) error // may be nil

	mu            sync.Mutex
	held          map[string]heldClaim
	used, sweptAt time.Time
}

type heldClaim struct {
	value   string
	version int
	acted   bool
	until   time.Time
}

func newClaimTable() *claimTable {
	return &claimTable{run: rand.Text()[:8], held: map[string]heldClaim{}}
}

// KeepClaims has each claim stored before a call under it is served. Kept is those stored by earlier runs, with the time
// that they have left. Call it before the server serves.
func (s *Server) KeepClaims(kept []Claim, keep func(Claim) error) {
	for _, c := range kept {
		_, _ = s.claims.take([]Claim{c}, true) // no more fit than did before
	}
	if s.claims.keep = keep; len(kept) > 0 { // and those that it had as an arbiter are gone
		s.Roster.unsteady = map[string]time.Time{s.nodeID: time.Now().Add(Memory)}
	}
}

func (t *claimTable) settle(_ context.Context, claims []Claim) (*[]Verdict, error) {
	verdicts, err := t.take(claims, false)
	return &verdicts, err
}

// actUnder makes the node a witness of a claim, unless it knows of a later or a rival one.
func (t *claimTable) actUnder(c Claim) error {
	verdicts, err := t.take([]Claim{c}, true)
	switch {
	case err != nil:
		return err
	case verdicts[0].Value != c.Value || verdicts[0].Version != c.Version:
		return api.Errorf(CodeSuperseded, "another gateway has taken this call over")
	case t.keep != nil:
		return t.keep(c)
	}
	return nil
}

func (t *claimTable) take(claims []Claim, acting bool) ([]Verdict, error) {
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
			held = heldClaim{}
		}
		first, same := held.value == "", held.value == c.Value && held.version == c.Version
		switch {
		case !first && !same && c.Version <= held.version && (c.Version > 0 || held.value != c.Replace):
		case c.Value == "":
			held = heldClaim{}
			delete(t.held, c.Key)
		default:
			held = heldClaim{c.Value, c.Version, acting || same && held.acted, now.Add(c.TTL)}
			if t.held[c.Key] = held; c.Lasting() {
				t.used = now
			}
		}
		verdicts[i] = Verdict{Value: held.value, Version: held.version, First: first, Acted: held.acted}
	}
	return verdicts, nil
}

// Lasting tells a claim that must be found again from a lease, which its holder renews.
func (c Claim) Lasting() bool { return c.Value != "" && c.TTL >= time.Minute }

func (t *claimTable) inUse() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.used) < Memory
}

package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// Replicas agree on where a call with an idempotency key goes before any of them sends it, and that node does it once.
// The plan is a claim at the key's arbiter. Each node that is sent a part of it keeps it too, as a witness for when
// the arbiter has changed. A new plan has the next version, so of two that follow from the same one, one wins.

// plan is what has been agreed for a key. With no Content the key is free.
type plan struct {
	// At comes first, so that of two rivals the older sorts first.
	At      int64  `json:"t"`
	Content string `json:"c,omitempty"`
	Parts   []part `json:"p,omitempty"`
	// Shared says that a repeat follows it, and may have handed out what it has made. Until then it is its author's to undo.
	Shared bool `json:"s,omitempty"`
	// Dead has the parts of the plan before that may have been done, and are given up. Whoever meets the plan undoes them,
	// as its author may die first, or be overtaken by a repeat and never learn that it had won.
	Dead []part `json:"d,omitempty"`

	claim link.Claim // as it is held
	// contested says that some node holds another plan of the same version.
	contested bool
}

// part is a call to one node. Its name makes the idempotency key that the node sees.
type part struct {
	Node  string `json:"n"`
	Count int    `json:"c"`
	Name  string `json:"k"`
}

// longCall is how long a call may last for link.Memory to cover it.
const longCall = link.Memory - api.IdempotencySeconds*time.Second

var errMismatch = api.Errorf(api.CodeIdempotencyMismatch, "this idempotency key was used for another request")

// agreement is one call's side of the plan for its key.
type agreement struct {
	g       *Gateway
	key     string // the caller's
	content string
	ttl     time.Duration
	// wary has it ask every node, and not the arbiter alone.
	wary bool
	plan plan
}

func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:16])
}

// newAgreement returns nil for a call with no key.
func (g *Gateway) newAgreement(ctx context.Context, want *demand) (*agreement, error) {
	key := api.IdempotencyKey(ctx)
	if key == "" {
		return nil, nil //nolint:nilnil // as above
	}
	if len(key) > api.MaxNameBytes {
		return nil, api.Errorf(api.CodeTooLarge, "the idempotency key has %d bytes; the limit is %d", len(key), api.MaxNameBytes)
	}
	content, err := json.Marshal(want.content)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%w", err)
	}
	// The key is stored nowhere, so the digest confirms no guess at a secret.
	return &agreement{
		g: g, key: key, content: digest(append([]string{key, want.operation, string(content)}, want.exact...)...),
		ttl: link.Memory + want.lasts, wary: want.lasts > longCall && !want.knownNew,
	}, nil
}

// read finds the latest plan.
func (a *agreement) read(ctx context.Context) error {
	_, err := a.settle(ctx, link.Claim{}, "")
	return err
}

// propose offers the plan after the present one. If that loses, the present plan is then the winner.
func (a *agreement) propose(ctx context.Context, next plan) (won bool, _ error) {
	next.At = time.Now().UnixNano()
	value, _ := json.Marshal(next) // it has only plain fields
	a.g.claimedAt.Store(time.Now().Unix())
	var sole string
	if len(next.Parts) == 1 {
		sole = next.Parts[0].Node
	}
	next.claim = link.Claim{Key: a.claimKey(), Value: string(value), Version: a.plan.claim.Version + 1, TTL: a.ttl}
	won, err := a.settle(ctx, next.claim, sole)
	if won {
		next.contested = false
		a.plan = next
	}
	return won, err
}

func (a *agreement) claimKey() string { return "call/" + digest(a.key) }

// settle wins if every node that it asks holds the offer afterwards. Sole is the plan's node, if it has but one.
func (a *agreement) settle(ctx context.Context, offer link.Claim, sole string) (won bool, _ error) {
	offer.Key = a.claimKey()
	isOffer := func(v link.Verdict) bool { return v.Value == offer.Value && v.Version == offer.Version }
	var verdicts []link.Verdict
	var others []*member
	err := a.g.atArbiter(ctx, offer.Key, func(v *view, arbiter *member) error {
		verdict, err := arbiter.claims.Call(ctx, offer)
		if err != nil {
			return err
		}
		verdicts = append(verdicts, verdict)
		if a.wary = a.wary || !isOffer(verdict) || v.displaced(offer.Key, arbiter); !a.wary && sole != arbiter.id {
			return nil
		}
		others = slices.DeleteFunc(slices.Clone(v.up), func(m *member) bool { return m == arbiter })
		// The arbiter would be the only one to know, so its successor is told.
		if successor, err := (&view{up: others}).nodeFor(offer.Key); err == nil && !a.wary {
			others = []*member{successor}
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	ask := offer
	if !isOffer(verdicts[0]) {
		ask = link.Claim{Key: offer.Key}
	}
	for _, answer := range each(others, func(m *member) (link.Verdict, error) { return m.claims.Call(ctx, ask) }) {
		if answer.err == nil {
			verdicts = append(verdicts, answer.value)
		} else if !a.g.wentDown(ctx, answer.from, answer.err) {
			return false, answer.err
		}
	}
	if verdicts = slices.DeleteFunc(verdicts, isOffer); len(verdicts) == 0 {
		return offer.Value != "", nil
	}
	a.wary = true
	return false, a.adopt(ask, verdicts)
}

// adopt takes the latest of the plans that nodes hold in place of an offer.
func (a *agreement) adopt(offer link.Claim, held []link.Verdict) error {
	unacted := func(v link.Verdict) int {
		if v.Acted {
			return 0
		}
		return 1
	}
	best := slices.MinFunc(held, func(x, y link.Verdict) int {
		return cmp.Or(cmp.Compare(y.Version, x.Version), cmp.Compare(unacted(x), unacted(y)), cmp.Compare(x.Value, y.Value))
	})
	a.plan = plan{claim: link.Claim{Key: offer.Key, Value: best.Value, Version: best.Version, TTL: a.ttl}}
	a.plan.contested = offer.Version == best.Version ||
		slices.ContainsFunc(held, func(v link.Verdict) bool { return v.Version == best.Version && v.Value != best.Value })
	if err := json.Unmarshal([]byte(best.Value), &a.plan); err != nil {
		return api.Errorf(api.CodeInternal, "the plan for this idempotency key is from another release: %w", err)
	}
	if a.plan.Content == "" || a.plan.Content == a.content {
		return nil
	}
	return errMismatch
}

// holdKey refuses another content for the key in ctx, at every replica, from now on. It reports whether the call is a repeat.
func (g *Gateway) holdKey(ctx context.Context, want demand) (repeat bool, _ error) {
	a, err := g.newAgreement(ctx, &want)
	for won := a == nil; !won && err == nil; {
		if a.plan.Content != "" {
			return true, nil
		}
		won, err = a.propose(ctx, plan{Content: a.content})
	}
	return false, err
}

package node

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/node/trajectory"
)

// call names one request that may be repeated: a digest of its idempotency key, then one of its
// content. The empty call has no key. It is also the key by which a guest keeps a command's result.
type call string

const digestSize = 16

func digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return string(hash.Sum(nil)[:digestSize])
}

// callOf names the request in ctx. Bytes that JSON would not keep apart go in exact.
func callOf(ctx context.Context, operation string, request any, exact ...string) (call, error) {
	key := api.IdempotencyKey(ctx)
	if key == "" {
		return "", nil
	}
	if err := checkText("the idempotency key", key, api.MaxNameBytes); err != nil {
		return "", err
	}
	content, err := json.Marshal(request)
	if err != nil {
		return "", invalid("%w", err)
	}
	if bytes.Contains(content, []byte(`"secrets":`)) {
		exact = append(exact, key) // which is not stored, so the digest confirms no guess at a secret
	}
	return call(digest(key) + digest(append(exact, operation, string(content))...)), nil
}

// freshCall is for work that needs a name though its caller gave no key.
func freshCall() call { return call(digest(randomName(26)) + digest()) }

func (c call) key() string { return string(c[:digestSize]) }

// part names a step of the call, so that a repeat after a crash can pick up where it stopped.
func (c call) part(name string) call {
	if c == "" {
		return ""
	}
	return call(digest(c.key(), name)) + c[digestSize:]
}

var errMismatch = api.Errorf(api.CodeIdempotencyMismatch, "this idempotency key was used for another request")

// flights are the calls under way, by key.
type flights struct {
	mu    sync.Mutex
	byKey map[string]*flight
}

type flight struct {
	call call
	done chan struct{}
}

// begin waits until no other has the call's key. If it succeeds, the caller must call end.
func (f *flights) begin(ctx context.Context, c call) (end func(), err error) {
	for {
		f.mu.Lock()
		other := f.byKey[c.key()]
		if other == nil {
			mine := &flight{c, make(chan struct{})}
			f.byKey[c.key()] = mine
			f.mu.Unlock()
			return func() {
				f.mu.Lock()
				defer f.mu.Unlock()
				delete(f.byKey, c.key())
				close(mine.done)
			}, nil
		}
		f.mu.Unlock()
		if other.call != c {
			return nil, errMismatch
		}
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// keeping says how a call's result is stored.
type keeping struct {
	// The secrets of that sandbox, or else those that hider knows, are kept out of it.
	sandbox string
	hider   *trajectory.Redactor
	// kept, unless nil, is called once it is safe.
	kept func()
}

func (k keeping) redactor(n *Node) *trajectory.Redactor {
	if k.sandbox == "" {
		return k.hider
	}
	return n.redactorFor(k.sandbox)
}

// once returns the call's stored result, or else has work make it. Work that fails has done nothing
// that a second try would double, so only results are stored.
func once[T any](ctx context.Context, n *Node, c call, keep keeping, work func() (*T, error)) (*T, error) {
	if c == "" {
		return work()
	}
	end, err := n.flights.begin(ctx, c)
	if err != nil {
		return nil, err
	}
	defer end()
	return settle(n, c, keep, work)
}

// settle is once for a caller that has begun the flight.
func settle[T any](n *Node, c call, keep keeping, work func() (*T, error)) (result *T, err error) {
	result = new(T)
	found, hidden, err := n.store.hiddenResult(c, result)
	if err != nil {
		return nil, err
	}
	if found {
		if n.metrics.Replayed(); hidden {
			result = mapTexts(result, nil, keep.redactor(n).Reveal).(*T)
		}
	} else {
		before := keep.redactor(n) // the sandbox may be gone by the time that work returns
		if result, err = work(); result == nil {
			return nil, err
		}
		if err := n.store.putHiddenResult(c, keep.sandbox, result, cmp.Or(keep.redactor(n), before)); err != nil {
			n.log.Error("could not keep a result for its idempotency key", "error", err)
			keep.kept = nil
		}
	}
	if keep.kept != nil {
		keep.kept()
	}
	return result, err
}

// repeatable is once for a request whose work follows its caller's context.
func repeatable[T any](ctx context.Context, n *Node, operation string, request any, work func(call) (*T, error)) (*T, error) {
	return repeatableIn(ctx, n, "", operation, request, work)
}

// repeatableIn is repeatable for a request to one sandbox, whose result goes wherever that does.
func repeatableIn[T any](ctx context.Context, n *Node, id, operation string, request any, work func(call) (*T, error)) (*T, error) {
	c, err := callOf(ctx, operation, request)
	if err != nil {
		return nil, err
	}
	return once(ctx, n, c, keeping{sandbox: id}, func() (*T, error) { return work(c) })
}

// acknowledged is the result of a request that has none.
type acknowledged struct{ Done bool }

func (n *Node) repeatableAction(ctx context.Context, id, operation string, request any, work func(call) error) error {
	_, err := repeatableIn(ctx, n, id, operation, request, func(c call) (*acknowledged, error) {
		if err := work(c); err != nil {
			return nil, err
		}
		return &acknowledged{true}, nil
	})
	return err
}

// holdKey refuses another content for the call from now on, for work that is done in parts.
func (n *Node) holdKey(ctx context.Context, c call) error {
	_, err := once(ctx, n, c, keeping{}, func() (*acknowledged, error) { return &acknowledged{true}, nil })
	return err
}

// outliving runs work to its end even if ctx ends first, provided that a repeat can collect it.
func outliving[T any](ctx context.Context, c call, work func(context.Context) (*T, error)) (*T, error) {
	if c == "" {
		return work(ctx)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var result *T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work(context.WithoutCancel(ctx))
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

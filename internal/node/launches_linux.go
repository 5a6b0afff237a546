package node

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/bbolt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/control/link"
)

// This is the node's side of a gateway's creates.

func (n *Node) handleLaunches(s *link.Server) {
	kept, err := n.store.claims()
	if err != nil {
		n.log.Error("could not read which gateways' calls it has taken: a repeat of one may go to another node", "error", err)
	}
	s.KeepClaims(kept, n.store.putClaim)
	link.VoidRoute.Handle(s, n.void)
	link.KeepResultsRoute.Handle(s, func(_ context.Context, keys []string) (*struct{}, error) {
		calls := make([]call, len(keys))
		for i, key := range keys {
			calls[i] = voidCall(key)
		}
		return nil, n.store.renewResults(calls)
	})
}

// voidCall has a content that no request has, so its result refuses them all.
func voidCall(key string) call { return call(digest(key) + digest("void")) }

func (n *Node) void(ctx context.Context, v link.Void) (*link.Voided, error) {
	if v.Node != n.data.nodeID {
		return nil, api.Errorf(api.CodeUnavailable, "this is node %s, and not %.64s", n.data.nodeID, v.Node)
	}
	c := voidCall(v.Key)
	origins := map[string]bool{c.key(): true, c.part("sandbox").key(): true}
	for i := range min(v.Count, api.MaxBatch) {
		origins[c.part(strconv.Itoa(i)).key()] = true
	}
	made := func() []*sandbox {
		return slices.DeleteFunc(n.all(), func(s *sandbox) bool {
			origin := call(s.record.Load().Origin)
			return origin == "" || !origins[origin.key()] || !s.visible()
		})
	}
	undo := func() (err error) {
		for _, s := range made() {
			err = errors.Join(err, n.destroy(s, reasonRequested))
		}
		return err
	}
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	end, err := n.flights.begin(ctx, c)
	for errors.Is(err, errMismatch) && v.Undo { // the call is under way, and a run ends with its sandbox
		if err = firstError(undo(), ctx.Err(), n.closing.Err()); err == nil {
			time.Sleep(10 * time.Millisecond)
			end, err = n.flights.begin(ctx, c)
		}
	}
	if errors.Is(err, errMismatch) {
		return &link.Voided{Begun: true}, nil
	} else if err != nil {
		return nil, err
	}
	defer end()
	if v.Undo {
		return &link.Voided{}, errors.Join(undo(), n.store.putResult(c, acknowledged{true}))
	}
	for _, step := range []call{c, c.part("exec")} {
		if found, err := n.store.result(step, nil); errors.Is(err, errMismatch) {
			return &link.Voided{Begun: true}, nil
		} else if found || err != nil {
			return &link.Voided{}, err
		}
	}
	if len(made()) > 0 {
		return &link.Voided{Begun: true}, nil
	}
	return &link.Voided{}, n.store.putResult(c, acknowledged{true})
}

// A claim is stored under the time of its end and its key, so that the first is the next to go.
var claimBucket = []byte("claims")

type claimRecord struct {
	Version int        `json:"version"`
	Claim   link.Claim `json:"claim"`
	Until   time.Time  `json:"until"`
}

func (s *store) putClaim(c link.Claim) error {
	now := s.now()
	data, err := json.Marshal(claimRecord{recordVersion, c, now.Add(c.TTL)})
	if err != nil {
		return err
	}
	return s.update(claimBucket, func(b *bbolt.Bucket) error {
		for range 2 {
			if key, _ := b.Cursor().First(); key != nil && int64(binary.BigEndian.Uint64(key)) < now.UnixNano() {
				err = errors.Join(err, b.Delete(key))
			}
		}
		return errors.Join(err, b.Put(append(binary.BigEndian.AppendUint64(nil, uint64(now.Add(c.TTL).UnixNano())), c.Key...), data))
	})
}

// claims returns those that have time left, with that as their TTL.
func (s *store) claims() (claims []link.Claim, _ error) {
	records, err := readAll(s, claimBucket, func(r claimRecord) int { return r.Version })
	for _, r := range records {
		if r.Claim.TTL = r.Until.Sub(s.now()); r.Claim.TTL > 0 {
			claims = append(claims, r.Claim)
		}
	}
	return claims, err
}

func (r *record) isReserved() bool {
	select {
	case <-r.reserved:
		return false
	default:
		return r.reserved != nil
	}
}

func (n *Node) checkNodeLabels(wanted map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if value, has := n.cfg.Labels[key]; !has || value != wanted[key] {
			return invalid("this node lacks the label %.64q=%.64q: its operator gives it with --node-label", key, wanted[key])
		}
	}
	return nil
}

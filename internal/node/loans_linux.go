package node

import (
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/internal/snapshot"
)

// loanLife is how long a loan that nobody ends outlasts its last use.
const loanLife = 10 * time.Minute

// loans hold unlisted snapshots from one of a gateway's or a node's calls to the next.
type loans struct {
	mu      sync.Mutex
	byToken map[string]*loan
}

type loan struct {
	mu    sync.Mutex
	snap  *snapshot.Snapshot
	timer *time.Timer
	ended bool
}

// lend returns, held, the snapshot that has a token. The first to ask has get supply it, held.
func (n *Node) lend(token string, get func() (*snapshot.Snapshot, error)) (_ *snapshot.Snapshot, err error) {
	n.loans.mu.Lock()
	l := n.loans.byToken[token]
	if l == nil {
		l = &loan{timer: time.AfterFunc(loanLife, func() { n.endLoan(token) })}
		n.loans.byToken[token] = l
	}
	n.loans.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return get()
	}
	if l.snap == nil {
		l.snap, err = get()
	}
	l.timer.Reset(loanLife)
	return l.snap.Hold(), err
}

// endLoan reports whether the token had a snapshot.
func (n *Node) endLoan(token string) bool {
	n.loans.mu.Lock()
	l := n.loans.byToken[token]
	delete(n.loans.byToken, token)
	n.loans.mu.Unlock()
	if l == nil || n.enter() != nil {
		return false
	}
	defer n.busy.Done()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = true
	l.timer.Stop()
	l.snap.Release()
	return l.snap != nil
}

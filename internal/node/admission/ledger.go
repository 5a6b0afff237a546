package admission

import (
	"fmt"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// A ticket counts as youngAllowance, or its request if that is less, until youth after Started.
// By then its real use shows in the load.
const (
	youngAllowance = 8 << 20
	youth          = time.Second
)

// shortage is the capacity that a request lacks.
type shortage int

const (
	nothing shortage = iota
	liveSlots
	startingSlots
	measuredMemory
	requestedMemory
)

func (s shortage) ofMemory() bool { return s == measuredMemory || s == requestedMemory }

func (s shortage) ofRoom() bool { return s == liveSlots || s.ofMemory() }

// ledger counts what tickets hold against the capacity.
type ledger struct {
	config *Config

	live, starting                 int
	requested, requestedBestEffort int64
	measured, allowances           int64
	young                          []youngTicket // oldest first
}

type youngTicket struct {
	ticket *Ticket
	until  time.Time
}

func allowanceFor(requested int64) int64 { return min(requested, youngAllowance) }

func (l *ledger) capacity(bestEffort bool) int64 {
	if bestEffort {
		return l.config.MemoryBytes + l.config.BestEffortBytes
	}
	return l.config.MemoryBytes
}

func (l *ledger) overcommitted(requested int64, bestEffort bool) bool {
	return l.config.Overcommit > 0 && float64(requested) > l.config.Overcommit*float64(l.capacity(bestEffort))
}

// checkPossible refuses what an empty node would. It reads only the configuration.
func (l *ledger) checkPossible(req Request) error {
	bestEffort := req.BestEffort || req.AllowBestEffort
	most := l.capacity(bestEffort)
	switch {
	case req.MemoryBytes < 0:
		return api.Errorf(api.CodeInvalidRequest, "the memory asked for is negative")
	case l.config.MemoryBytes <= 0:
		return nil
	case l.overcommitted(req.MemoryBytes, bestEffort):
		most = int64(l.config.Overcommit * float64(most))
	case allowanceFor(req.MemoryBytes) <= most:
		return nil
	}
	return api.Errorf(api.CodeInvalidRequest, "%d MiB of memory can never fit: this node gives %d MiB to all its %s",
		req.MemoryBytes>>20, most>>20, l.config.Noun)
}

// fit returns the class that req can have now, or what it lacks.
func (l *ledger) fit(req Request) (bestEffort bool, short shortage) {
	if short = l.slotShortage(); short != nothing {
		return false, short
	}
	short = l.memoryShortage(req.MemoryBytes, req.BestEffort)
	if short != nothing && req.AllowBestEffort {
		return true, l.memoryShortage(req.MemoryBytes, true)
	}
	return req.BestEffort, short
}

func (l *ledger) slotShortage() shortage {
	switch {
	case l.config.MaxLive > 0 && l.live >= l.config.MaxLive:
		return liveSlots
	case l.config.MaxStarting > 0 && l.starting >= l.config.MaxStarting:
		return startingSlots
	}
	return nothing
}

func (l *ledger) memoryShortage(bytes int64, bestEffort bool) shortage {
	requested := l.requested + bytes
	if bestEffort {
		requested += l.requestedBestEffort
	}
	switch {
	case l.config.MemoryBytes <= 0:
		return nothing
	case l.overcommitted(requested, bestEffort):
		return requestedMemory
	case l.measured+l.allowances+allowanceFor(bytes) > l.capacity(bestEffort):
		return measuredMemory
	}
	return nothing
}

func (l *ledger) describe(short shortage) string {
	c := l.config
	switch short {
	case liveSlots:
		return fmt.Sprintf("the node has %d %s and its limit is %d", l.live, c.Noun, c.MaxLive)
	case startingSlots:
		return fmt.Sprintf("%d %s are starting, which is the most at once", l.starting, c.Noun)
	case measuredMemory:
		return fmt.Sprintf("memory is short, with %d MiB of %d MiB in use", (l.measured+l.allowances)>>20, c.MemoryBytes>>20)
	case requestedMemory:
		return fmt.Sprintf("memory is overcommitted, with %d MiB requested and a limit of %g times %d MiB",
			(l.requested+l.requestedBestEffort)>>20, c.Overcommit, c.MemoryBytes>>20)
	default:
		return "the free memory is being saved for a larger request ahead"
	}
}

func (l *ledger) requestedBy(t *Ticket) *int64 {
	if t.BestEffort {
		return &l.requestedBestEffort
	}
	return &l.requested
}

func (l *ledger) charge(t *Ticket) {
	t.allowance = allowanceFor(t.requested)
	l.allowances += t.allowance
	*l.requestedBy(t) += t.requested
	l.live++
	l.starting++
}

func (l *ledger) start(t *Ticket) {
	if !t.started {
		t.started = true
		l.starting--
	}
}

func (l *ledger) mature(t *Ticket) {
	l.allowances -= t.allowance
	t.allowance = 0
}

func (l *ledger) matureLater(t *Ticket, now time.Time) {
	if t.allowance > 0 {
		l.young = append(l.young, youngTicket{t, now.Add(youth)})
	}
}

func (l *ledger) age(now time.Time) {
	for len(l.young) > 0 && !l.young[0].until.After(now) {
		l.mature(l.young[0].ticket)
		l.young[0] = youngTicket{}
		l.young = l.young[1:]
	}
}

func (l *ledger) refund(t *Ticket) {
	l.start(t)
	l.mature(t)
	*l.requestedBy(t) -= t.requested
	l.live--
}

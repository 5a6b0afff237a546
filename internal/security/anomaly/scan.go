package anomaly

import (
	"net/netip"
	"syscall"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/security/egress"
	"github.com/sandlot-rl/sandlot/internal/security/monitor"
)

// scanSize is how many internal addresses or ports make a scan.
const scanSize = 8

// scan joins two accounts, which come in either order. The kernel knows the command, but not what becomes of a
// non-blocking connect; the gateway knows what it has refused, but not for whom.
type scan struct {
	failed  map[netip.AddrPort]bool
	pending map[netip.AddrPort]string // to the command
}

func isTarget(to netip.AddrPort) bool {
	return egress.IsInternal(to.Addr()) && to.Port() != 53 && to.Port() != 0
}

func (o *Observer) networkScan(e monitor.Event) *Suspicion {
	if e.Kind != monitor.Connect || !isTarget(e.To) {
		return nil
	}
	switch e.Errno {
	case 0, syscall.EISCONN:
		return nil
	case syscall.EINPROGRESS, syscall.EALREADY, syscall.EINTR, errRestart:
		if remember(&o.scan.pending, e.To, e.ExecID); !o.scan.failed[e.To] && len(o.scan.failed) < maxRemembered {
			return nil
		}
	default:
		remember(&o.scan.failed, e.To, true)
	}
	return o.scan.verdict(e.To)
}

// errRestart is the kernel's own ERESTARTSYS, which the monitor sees of a call that a signal has interrupted.
const errRestart = syscall.Errno(512)

// Refused takes a destination that the gateway has refused, and returns any suspicion with its command.
// In a sandbox that is monitored, that waits for the kernel to name the command.
func (o *Observer) Refused(to netip.AddrPort, monitored bool) (_ *Suspicion, execID string) {
	if !isTarget(to) {
		return nil, ""
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	remember(&o.scan.failed, to, true)
	execID, named := o.scan.pending[to]
	if monitored && !named {
		return nil, ""
	}
	return o.scan.verdict(to), execID
}

func (s *scan) verdict(last netip.AddrPort) *Suspicion {
	if len(s.failed) < scanSize {
		return nil
	}
	clear(s.failed)
	return suspect(api.RuleNetworkScan, "it tried %d internal addresses or ports, the last %s", scanSize, last)
}

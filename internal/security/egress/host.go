package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	"github.com/sandlot-rl/sandlot/api"
)

// Options are the operator's.
type Options struct {
	// Open names the internal destinations that a sandbox's allow-list may have.
	Open []string
	// Resolver is a DNS server's address, with or without a port. The default is the host's.
	Resolver string
	// MaxFlows bounds the connections of all sandboxes together.
	MaxFlows int
}

// Host is what a node's gateways share.
type Host struct {
	opened   Rules
	resolver *net.Resolver
	flows    chan struct{} // one for each
	answers  *lru.Cache[string, answer]
	lookups  singleflight.Group
}

type answer struct {
	addresses []netip.Addr
	until     time.Time
}

const (
	answerLife  = 30 * time.Second
	lookupLimit = 10 * time.Second
)

// NewHost checks the options.
func NewHost(opts Options) (h *Host, err error) {
	h = &Host{resolver: &net.Resolver{PreferGo: true}, flows: make(chan struct{}, opts.MaxFlows)}
	h.answers, _ = lru.New[string, answer](4096) // the size is valid
	if h.opened, err = ParseRules(opts.Open); err != nil {
		return nil, err
	} else if h.opened.hasPublic(0) {
		return nil, api.Errorf(api.CodeInvalidRequest, "internal destinations are opened by name or by CIDR, not by *")
	}
	if opts.Resolver == "" {
		return h, nil
	}
	if !strings.Contains(opts.Resolver, ":") {
		opts.Resolver += ":53"
	}
	if _, err := netip.ParseAddrPort(opts.Resolver); err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "the resolver must be ADDRESS or ADDRESS:PORT: %w", err)
	}
	h.resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, opts.Resolver)
	}
	return h, nil
}

// lookUp returns a name's IPv4 addresses, which the caller must not change.
func (h *Host) lookUp(name string) ([]netip.Addr, error) {
	if known, found := h.answers.Get(name); found && time.Now().Before(known.until) {
		return known.addresses, nil
	}
	found, err, _ := h.lookups.Do(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), lookupLimit)
		defer cancel()
		addresses, err := h.resolver.LookupNetIP(ctx, "ip4", name+".") // rooted, so that the host's search domains stay out
		for i := range addresses {
			addresses[i] = addresses[i].Unmap()
		}
		if err == nil {
			h.answers.Add(name, answer{addresses, time.Now().Add(answerLife)})
		}
		return addresses, err
	})
	return found.([]netip.Addr), err
}

// isHost asks the routing table, so it knows an address as soon as the host has it. It sends nothing.
// The kernel routes only from addresses of its own, even where it lets programs bind to others.
func isHost(address netip.Addr) bool {
	to := net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 9))
	probe, err := net.DialUDP("udp4", &net.UDPAddr{IP: to.IP}, to)
	if err == nil {
		probe.Close()
	}
	// Any other error leaves no telling.
	return !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.ENETUNREACH)
}

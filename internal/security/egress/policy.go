// Package egress is a sandbox's only way out: its packets end here, and the node makes the connections that its policy allows.
package egress

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// Rules is an allow-list. The zero value allows nothing.
type Rules []rule

// rule has one of public, name, suffix and prefix.
type rule struct {
	public       bool
	name, suffix string // the suffix starts with a dot
	prefix       netip.Prefix
	port         uint16 // zero is any
}

// ParseRules takes entries as api.Network describes them.
func ParseRules(entries []string) (Rules, error) {
	if len(entries) > api.MaxNetworkRules {
		return nil, api.Errorf(api.CodeTooLarge, "the allow-list has %d entries; the limit is %d", len(entries), api.MaxNetworkRules)
	}
	var rules Rules
	for _, entry := range entries {
		r, problem := parseRule(strings.ToLower(strings.TrimSpace(entry)))
		if problem != "" {
			return nil, api.Errorf(api.CodeInvalidRequest, "the allow-list's entry %.100q %s", entry, problem)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

func parseRule(text string) (r rule, problem string) {
	host, port, hasPort := strings.Cut(text, ":")
	switch number, err := strconv.ParseUint(port, 10, 16); {
	case strings.HasPrefix(port, "//"):
		return r, "is a URL: give its host alone"
	case strings.Contains(port, ":"):
		return r, "looks like IPv6, and a sandbox's network is IPv4"
	case hasPort && (err != nil || number == 0):
		return r, "has no port from 1 to 65535 after its colon"
	default:
		r.port = uint16(number)
	}
	if address, err := netip.ParseAddr(host); err == nil {
		r.prefix = netip.PrefixFrom(address, address.BitLen())
	} else if prefix, err := netip.ParsePrefix(host); err == nil {
		r.prefix = prefix.Masked()
	} else if host == "*" {
		r.public = true
	} else if name, wild := strings.CutPrefix(strings.TrimSuffix(host, "."), "*."); !isName(name) {
		return r, "is no name, *.suffix, IPv4 address, CIDR or *"
	} else if wild {
		r.suffix = "." + name
	} else {
		r.name = name
	}
	return r, ""
}

// isName refuses a last label of digits, as that is a mistyped address.
func isName(name string) bool {
	labels := strings.Split(name, ".")
	return len(name) <= 253 && strings.Trim(labels[len(labels)-1], "0123456789") != "" && !slices.ContainsFunc(labels, func(label string) bool {
		return label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != ""
	})
}

func (r rule) hasName(name string) bool {
	return r.name != "" && name == r.name || r.suffix != "" && strings.HasSuffix(name, r.suffix)
}

// names reports whether a rule other than * has the destination, by its address or by one of those names for it.
func (rules Rules) names(to netip.AddrPort, names []string) bool {
	return slices.ContainsFunc(rules, func(r rule) bool {
		return (r.port == 0 || to.Port() == 0 || r.port == to.Port()) && (r.prefix.Contains(to.Addr()) || slices.ContainsFunc(names, r.hasName))
	})
}

func (rules Rules) hasPublic(port uint16) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.public && (r.port == 0 || port == 0 || r.port == port) })
}

// mayLookUp keeps other names from the resolver, which would carry them out.
func (rules Rules) mayLookUp(name string) bool {
	return isName(name) && slices.ContainsFunc(rules, func(r rule) bool { return r.public || r.hasName(name) })
}

var (
	// unreachable are never opened: they are the sandbox's own, or no single host's.
	unreachable = prefixes("0.0.0.0/8", "127.0.0.0/8", "192.0.0.0/29", "224.0.0.0/3")
	// internal are the private, shared, link-local and benchmarking ranges, and two clouds' metadata services outside them.
	internal = prefixes("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16", "198.18.0.0/15", "192.0.0.0/24", "168.63.129.16/32")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func within(address netip.Addr, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address) })
}

// IsInternal reports whether an address is in a range that stays closed unless the operator opens it.
func IsInternal(address netip.Addr) bool { return within(address.Unmap(), internal) }

// ParseExceptions takes the addresses and CIDRs of api.Network.Except.
func ParseExceptions(entries []string) (ranges []netip.Prefix, _ error) {
	if len(entries) > api.MaxNetworkRules {
		return nil, api.Errorf(api.CodeTooLarge, "the network has %d exceptions; the limit is %d", len(entries), api.MaxNetworkRules)
	}
	for _, entry := range entries {
		r, _ := parseRule(strings.TrimSpace(entry))
		if !r.prefix.IsValid() || r.port != 0 {
			return nil, api.Errorf(api.CodeInvalidRequest, "the network's exception %.100q is no IPv4 address or CIDR", entry)
		}
		ranges = append(ranges, r.prefix)
	}
	return ranges, nil
}

// Policy decides for one sandbox.
type Policy struct {
	Allowed Rules
	// Except are left out of *.
	Except []netip.Prefix
	// Opened are the operator's exceptions among the host's and internal addresses.
	Opened Rules
	IsHost func(netip.Addr) bool
}

// Refusal returns why a destination, which those names have resolved to, is refused, or "". Port 0 stands for any.
func (p Policy) Refusal(to netip.AddrPort, names []string) string {
	named := p.Allowed.names(to, names)
	switch address := to.Addr(); {
	case !address.Is4() || within(address, unreachable):
		return "it is no address of another host"
	case !named && !p.Allowed.hasPublic(to.Port()):
		return "it is not on the allow-list"
	case !named && within(address, p.Except):
		return "it is among the exceptions to *"
	case !IsInternal(address) && !p.IsHost(address):
		return ""
	case !p.Opened.names(to, names):
		return "it is internal, and the operator has not opened it"
	case !named:
		return "it is internal, so * does not cover it"
	}
	return ""
}

package e2b

import (
	"encoding/json"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandlot-rl/sandlot/api"
)

const everyAddress, everyPublicAddress = "0.0.0.0/0", "*"

type network struct {
	egress
	ingress
}

// egress allows all that it does not deny, and an allowance beats a denial.
type egress struct {
	AllowOut []string `json:"allowOut,omitempty"`
	DenyOut  []string `json:"denyOut,omitempty"`

	Rules       map[string]json.RawMessage `json:"rules,omitempty"`
	EgressProxy map[string]json.RawMessage `json:"egressProxy,omitempty"`
	DNSServers  []string                   `json:"dnsServers,omitempty"`
}

type ingress struct {
	AllowPublicTraffic *bool  `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost    string `json:"maskRequestHost,omitempty"`
	HTTPSPorts         []int  `json:"httpsPorts,omitempty"`
}

// policy is nil for no network. With offered false, only the destinations that the program names are open.
func (e *egress) policy(offered bool, wanted *bool) (*api.Network, error) {
	switch {
	case len(e.Rules) > 0:
		return nil, unsupported("network.rules, since it does not look inside connections")
	case len(e.EgressProxy) > 0:
		return nil, unsupported("network.egressProxy")
	case len(e.DNSServers) > 0:
		return nil, unsupported("network.dnsServers: the node answers every lookup")
	}
	policy, internet := new(api.Network), !isFalse(wanted)
	for _, entry := range e.DenyOut {
		denied, err := parseRange(entry)
		if err != nil {
			return nil, invalid("denyOut has %.100q, which is no address or CIDR", entry)
		} else if denied.Addr().Is4() { // IPv6 is closed anyway
			internet, policy.Except = internet && denied.Bits() > 0, append(policy.Except, entry)
		}
	}
	for _, entry := range e.AllowOut {
		if entry == everyAddress || entry == everyPublicAddress {
			internet, policy.Except = true, nil
		} else {
			policy.Allow = append(policy.Allow, entry)
		}
	}
	if internet && offered {
		policy.Allow = append(policy.Allow, everyPublicAddress)
	} else if policy.Except = nil; len(policy.Allow) == 0 {
		return nil, nil
	}
	return policy, nil
}

func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Prefix(address.BitLen())
	}
	return netip.ParsePrefix(text)
}

func (in *ingress) putInto(labels map[string]string) error {
	setFlag(labels, labelPrivatePorts, isFalse(in.AllowPublicTraffic))
	if mask := in.MaskRequestHost; mask != "" {
		if labels[labelHostMask] = mask; !httpguts.ValidHostHeader(maskedHost(mask, 1)) {
			return invalid("maskRequestHost %.100q is no host, with or without :${PORT}", mask)
		}
	}
	for _, port := range in.HTTPSPorts {
		if port < 1 || port > math.MaxUint16 {
			return invalid("httpsPorts has %d, which is no port", port)
		}
		labels[labelHTTPSPorts] = strings.TrimSpace(labels[labelHTTPSPorts] + " " + strconv.Itoa(port))
	}
	return nil
}

func maskedHost(mask string, port int) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(port))
}

// hasPublicPorts is false of a sandbox that another API made, whose owner never asked for that.
func hasPublicPorts(box *api.Sandbox) bool {
	return hasFlag(box, labelFormat) && !hasFlag(box, labelPrivatePorts)
}

func ingressOf(box *api.Sandbox) ingress {
	in := ingress{AllowPublicTraffic: new(hasPublicPorts(box)), MaskRequestHost: box.Labels[labelHostMask]}
	for text := range strings.FieldsSeq(box.Labels[labelHTTPSPorts]) {
		if port, err := strconv.Atoi(text); err == nil {
			in.HTTPSPorts = append(in.HTTPSPorts, port)
		}
	}
	return in
}

func networkOf(box *api.Sandbox) network {
	n := network{egress{DenyOut: []string{everyAddress}}, ingressOf(box)}
	if policy := box.Network; policy != nil {
		if n.AllowOut = slices.DeleteFunc(slices.Clone(policy.Allow), func(entry string) bool { return entry == everyPublicAddress }); len(n.AllowOut) < len(policy.Allow) {
			n.DenyOut = policy.Except
		}
	}
	return n
}

func (c *call) updateNetwork() error {
	var req struct {
		egress
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&req); err != nil {
		return err
	}
	policy, err := req.policy(c.Internet, req.AllowInternetAccess)
	if err != nil {
		return err
	} else if policy == nil {
		policy = new(api.Network)
	}
	_, err = c.svc.SetNetwork(c.ctx, c.r.PathValue("id"), *policy)
	return c.acknowledge(err)
}

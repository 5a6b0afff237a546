package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// ErrRefused marks a destination that the policy does not allow.
var ErrRefused = errors.New("the network policy refuses it")

// Dial makes, for the node itself, a TCP connection that a sandbox with those rules could.
func (h *Host) Dial(ctx context.Context, allowed Rules, hostPort string) (net.Conn, error) {
	host, portText, _ := net.SplitHostPort(hostPort)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return nil, fmt.Errorf("%.300q has no port from 1 to 65535", hostPort)
	}
	var addresses []netip.Addr
	var names []string
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	if address, notOne := netip.ParseAddr(host); notOne == nil {
		addresses = append(addresses, address)
	} else if !allowed.mayLookUp(name) {
		return nil, fmt.Errorf("%w: it is not on the allow-list", ErrRefused)
	} else if addresses, err = h.lookUp(name); err != nil {
		return nil, err
	} else {
		names = append(names, name)
	}
	policy := Policy{Allowed: allowed, Opened: h.opened, IsHost: isHost}
	err = errors.New("it has no IPv4 address")
	for _, address := range addresses {
		to := netip.AddrPortFrom(address, uint16(port))
		if why := policy.Refusal(to, names); why != "" {
			err = fmt.Errorf("%w: %s", ErrRefused, why)
			continue
		}
		var conn net.Conn
		if conn, err = (&net.Dialer{Timeout: connectLimit}).DialContext(ctx, "tcp4", to.String()); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

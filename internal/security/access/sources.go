package access

import (
	"net/netip"
	"slices"

	"github.com/sandlot-rl/sandlot/api"
)

// CheckSource refuses an address and port outside the sources, if there are any.
func CheckSource(sources []netip.Prefix, remote string) error {
	from, err := netip.ParseAddrPort(remote)
	address := from.Addr().Unmap().WithZone("")
	if len(sources) > 0 && (err != nil || !slices.ContainsFunc(sources, func(p netip.Prefix) bool { return p.Contains(address) })) {
		return api.Errorf(api.CodeForbidden, "this server takes no requests from %s", address)
	}
	return nil
}

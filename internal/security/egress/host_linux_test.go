package egress

import (
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// No packet is sent here.
func TestEveryAddressOfTheHostIsKnown(t *testing.T) {
	ip := testenv.Program(t, "ip")
	if !testenv.InOwnNamespaces(t) {
		return
	}
	setUp := exec.Command(ip, "-batch", "-")
	setUp.Stdin = strings.NewReader(`link add near type veth peer name far
link set near up
link set far up
address add 203.0.113.1/26 dev near
address add 203.0.113.2/26 dev near
address add 203.0.113.129/26 dev lo
route add default dev near
`)
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, bindAnywhere := range []string{"0", "1"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_nonlocal_bind", []byte(bindAnywhere), 0); err != nil {
			t.Fatal(err)
		}
		for address, want := range map[string]bool{
			"203.0.113.1": true, "203.0.113.2": true, "203.0.113.130": true, // the first, a secondary one, and one of a local range
			"203.0.113.3": false, "198.51.100.1": false,
		} {
			if got := isHost(netip.MustParseAddr(address)); got != want {
				t.Errorf("%s with ip_nonlocal_bind=%s: got %v", address, bindAnywhere, got)
			}
		}
	}
}

package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

// No packet is sent here.
func TestPolicy(t *testing.T) {
	for _, c := range []struct {
		allow, opened, to, name string
		allowed                 bool
	}{
		{"", "", "203.0.113.9:80", "", false},
		{"*", "", "203.0.113.9:80", "", true},
		{"*:443", "", "203.0.113.9:80", "", false},
		{"203.0.113.7/24:80", "", "203.0.113.9:80", "", true},
		{"Files.Example.", "", "203.0.113.9:80", "files.example", true},
		{"*.example", "", "203.0.113.9:80", "a.b.example", true},
		{"*.example", "", "203.0.113.9:80", "example", false},
		{"*.example", "", "203.0.113.9:80", "badexample", false},
		{"* 0.0.0.0/0 x.example", "", "169.254.169.254:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "100.100.100.200:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "168.63.129.16:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "192.0.0.192:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "172.31.0.1:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "192.168.0.1:80", "x.example", false},
		{"* 0.0.0.0/0 x.example", "", "203.0.113.1:80", "x.example", false}, // the host
		{"0.0.0.0/0", "0.0.0.0/0", "127.0.0.1:80", "", false},
		{"0.0.0.0/0", "0.0.0.0/0", "0.0.0.0:80", "", false},
		{"0.0.0.0/0", "0.0.0.0/0", "224.0.0.1:80", "", false},
		{"0.0.0.0/0", "0.0.0.0/0", "255.255.255.255:80", "", false},
		{"x.example", "x.example", "[::ffff:10.0.0.1]:80", "x.example", false},
		{"*", "10.0.0.0/8", "10.0.0.1:80", "", false},
		{"10.0.0.1", "10.0.0.0/8:443", "10.0.0.1:80", "", false},
		{"x.example", "y.example", "10.0.0.1:80", "x.example", false},
		{"x.example", "10.0.0.0/8", "10.0.0.1:80", "x.example", true},
		{"x.example", "x.example:80", "203.0.113.1:80", "x.example", true},
	} {
		allow, errAllow := ParseRules(strings.Fields(c.allow))
		opened, errOpened := ParseRules(strings.Fields(c.opened))
		policy := Policy{Allowed: allow, Opened: opened, IsHost: func(address netip.Addr) bool { return address.String() == "203.0.113.1" }}
		if why := policy.Refusal(netip.MustParseAddrPort(c.to), strings.Fields(c.name)); errAllow != nil || errOpened != nil || (why == "") != c.allowed {
			t.Errorf("%+v: %q, %v, %v", c, why, errAllow, errOpened)
		}
	}
}

func TestExceptionsNarrowOnlyTheStar(t *testing.T) {
	allow, _ := ParseRules([]string{"*", "203.0.113.9", "x.example"})
	except, _ := ParseExceptions([]string{"203.0.113.0/24"})
	policy := Policy{Allowed: allow, Except: except, IsHost: func(netip.Addr) bool { return false }}
	for to, allowed := range map[string]bool{"198.51.100.1:80": true, "203.0.113.8:80": false, "203.0.113.9:80": true, "203.0.113.8:80 x.example": true} {
		words := strings.Fields(to)
		if why := policy.Refusal(netip.MustParseAddrPort(words[0]), words[1:]); (why == "") != allowed {
			t.Errorf("%s: %q", to, why)
		}
	}
	for _, entry := range []string{"", "*", "x.example", "10.0.0.1:80", "10.0.0.1:x", "::1"} {
		if _, err := ParseExceptions([]string{entry}); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("%q: got %v", entry, err)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, entry := range []string{"", ":80", "a:0", "a:65536", "a:", "https://a.example", "::1", "10.0.0", "10.0.0.0/33", "a*.example", "*.", "a..b", "a b", "a.example/path"} {
		if _, err := ParseRules([]string{entry}); api.CodeOf(err) != api.CodeInvalidRequest {
			t.Errorf("%q: got %v", entry, err)
		}
	}
}

func FuzzPackets(f *testing.F) {
	from, to := netip.MustParseAddrPort("192.0.0.2:40000"), netip.MustParseAddrPort("203.0.113.9:80")
	f.Add([]byte(newSegment(from, to, flagSYN, 1, 0)))
	f.Add([]byte(newDatagram(from, to, []byte("odd"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		p := parsePacket(data)
		if p == nil || p.portUnreachable() == nil || p.protocol() != protocolTCP {
			return
		}
		before := fold(sum(p[12:])) % 0xffff
		p.reset()
		if p.redirect(to, from); fold(sum(p[12:]))%0xffff != before || fold(sum(p[:ipBytes])) != 0xffff || p.source() != to {
			t.Errorf("the checksums of %x are wrong", p)
		}
	})
}

package testenv

import (
	"net"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"
)

// ServeNames is a resolver until conn is closed. Lookup gets a name with its final dot, and returns an IPv4 address or "".
func ServeNames(conn net.PacketConn, lookup func(name string) string) {
	buf := make([]byte, 1<<16)
	for size, from, err := conn.ReadFrom(buf); err == nil; size, from, err = conn.ReadFrom(buf) {
		var m dnsmessage.Message
		if m.Unpack(buf[:size]) != nil || len(m.Questions) == 0 {
			continue
		}
		name := m.Questions[0].Name
		m.Response, m.RecursionAvailable, m.RCode, m.Additionals = true, true, dnsmessage.RCodeNameError, nil
		if address := lookup(name.String()); address != "" {
			m.RCode, m.Answers = 0, []dnsmessage.Resource{{
				Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET}, Body: &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			}}
		}
		if answer, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(answer, from)
		}
	}
}

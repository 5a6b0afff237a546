package egress

import (
	"encoding/binary"
	"net/netip"
)

const (
	protocolICMP, protocolTCP, protocolUDP = 1, 6, 17

	ipBytes, tcpBytes, udpBytes = 20, 20, 8

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
)

var be = binary.BigEndian

// packet is a whole IPv4 packet without options that holds a TCP or UDP header.
type packet []byte

// parsePacket returns nil for anything else. No packet is too large for the device, so none is a fragment.
func parsePacket(data []byte) packet {
	const fragmentBits = 0x3fff
	if len(data) < ipBytes+udpBytes || data[0] != 0x45 || int(be.Uint16(data[2:])) != len(data) || be.Uint16(data[6:])&fragmentBits != 0 {
		return nil
	}
	if p := packet(data); p.protocol() == protocolUDP || p.protocol() == protocolTCP && len(p) >= ipBytes+tcpBytes {
		return p
	}
	return nil
}

func (p packet) protocol() byte { return p[9] }

func (p packet) source() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(p[12:])), be.Uint16(p[ipBytes:]))
}

func (p packet) destination() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(p[16:])), be.Uint16(p[ipBytes+2:]))
}

func (p packet) sequence() uint32     { return be.Uint32(p[ipBytes+4:]) }
func (p packet) acknowledged() uint32 { return be.Uint32(p[ipBytes+8:]) }
func (p packet) flags() byte          { return p[ipBytes+13] }
func (p packet) datagram() []byte     { return p[ipBytes+udpBytes:] }

func (p packet) setEnds(from, to netip.AddrPort) {
	source, destination := from.Addr().As4(), to.Addr().As4()
	copy(p[12:], source[:])
	copy(p[16:], destination[:])
	be.PutUint16(p[ipBytes:], from.Port())
	be.PutUint16(p[ipBytes+2:], to.Port())
}

// redirect gives a TCP packet other ends. Its checksum is adjusted, so the payload is not read.
func (p packet) redirect(from, to netip.AddrPort) {
	ends := p[12 : ipBytes+4] // the addresses, and the ports that follow them
	before := fold(sum(ends))
	p.setEnds(from, to)
	be.PutUint16(p[ipBytes+16:], ^fold(uint32(^be.Uint16(p[ipBytes+16:]))+uint32(^before)+sum(ends)))
	p.sealHeader()
}

func (p packet) sealHeader() {
	be.PutUint16(p[10:], 0)
	be.PutUint16(p[10:], ^fold(sum(p[:ipBytes])))
}

func sum(data []byte) (total uint32) {
	for ; len(data) >= 2; data = data[2:] {
		total += uint32(be.Uint16(data))
	}
	return total
}

func fold(total uint32) uint16 {
	total = total&0xffff + total>>16
	return uint16(total + total>>16)
}

func newPacket(protocol byte, from, to netip.AddrPort, size int) packet {
	p := make(packet, ipBytes+size)
	p[0], p[8], p[9] = 0x45, 64, protocol
	be.PutUint16(p[2:], uint16(len(p)))
	p.setEnds(from, to)
	p.sealHeader()
	return p
}

// newSegment returns a TCP packet with no payload.
func newSegment(from, to netip.AddrPort, flags byte, sequence, acknowledged uint32) packet {
	p := newPacket(protocolTCP, from, to, tcpBytes)
	be.PutUint32(p[ipBytes+4:], sequence)
	be.PutUint32(p[ipBytes+8:], acknowledged)
	p[ipBytes+12], p[ipBytes+13] = tcpBytes/4<<4, flags
	be.PutUint16(p[ipBytes+16:], ^fold(sum(p[12:])+protocolTCP+tcpBytes))
	return p
}

// reset returns what a closed port would answer to a TCP packet, or nil.
func (p packet) reset() packet {
	switch {
	case p.flags()&flagRST != 0:
		return nil
	case p.flags()&flagACK != 0:
		return newSegment(p.destination(), p.source(), flagRST, p.acknowledged(), 0)
	}
	return newSegment(p.destination(), p.source(), flagRST|flagACK, 0, p.sequence()+1)
}

// newDatagram leaves out the checksum, as UDP may.
func newDatagram(from, to netip.AddrPort, payload []byte) packet {
	p := newPacket(protocolUDP, from, to, udpBytes+len(payload))
	be.PutUint16(p[ipBytes+4:], uint16(udpBytes+len(payload)))
	copy(p.datagram(), payload)
	return p
}

// portUnreachable returns the ICMP error that refuses a UDP packet.
func (p packet) portUnreachable() packet {
	const header, quoted, unreachable, port = 8, ipBytes + udpBytes, 3, 3
	reply := newPacket(protocolICMP, p.destination(), p.source(), header+quoted)
	be.PutUint32(reply[ipBytes:], unreachable<<24|port<<16)
	copy(reply[ipBytes+header:], p[:quoted])
	be.PutUint16(reply[ipBytes+2:], ^fold(sum(reply[ipBytes:])))
	return reply
}

package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const datagramIdle = time.Minute

func (g *Gateway) passDatagram(p packet) {
	key := flowKey{protocolUDP, p.source().Port(), p.destination()}
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.flows[key]
	if f == nil {
		if f = g.open(key); f == nil {
			return
		}
		f.outgoing = make(chan []byte, 16)
		go g.relayDatagrams(f, p.portUnreachable())
	}
	if limit := g.up.Load(); limit == nil || limit.AllowN(time.Now(), len(p)) {
		select {
		case f.outgoing <- slices.Clone(p.datagram()):
		default:
		}
	}
}

func (g *Gateway) relayDatagrams(f *flow, refusal packet) {
	defer g.end(f)
	var outer *net.UDPConn
	if g.admit(f) {
		outer, _ = net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(f.to)) // any failure is a refusal inside
	}
	if outer == nil {
		g.send(refusal)
		return
	}
	defer outer.Close()
	idle := time.AfterFunc(datagramIdle, f.cut)
	defer idle.Stop()
	defer context.AfterFunc(f.alive, func() { outer.Close() })()
	go func() {
		defer f.cut()
		readEach(outer, func(data []byte) {
			if limit := g.down.Load(); limit == nil || limit.AllowN(time.Now(), len(data)) {
				idle.Reset(datagramIdle)
				g.send(newDatagram(f.to, netip.AddrPortFrom(sandboxAddress, f.port), data))
			}
		})
	}()
	for {
		select {
		case data := <-f.outgoing:
			idle.Reset(datagramIdle)
			_, _ = outer.Write(data) // a datagram may be lost
		case <-f.alive.Done():
			return
		}
	}
}

// answer is the resolver for a question to any address.
func (g *Gateway) answer(p packet) {
	var parser dnsmessage.Parser
	header, err := parser.Start(p.datagram())
	question, errQuestion := parser.Question()
	if err != nil || errQuestion != nil || header.Response {
		return
	}
	select {
	case g.lookups <- struct{}{}:
	default:
		return // it asks again
	}
	from, to := p.source(), p.destination()
	go func() {
		reply := dnsmessage.Message{
			Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
			Questions: []dnsmessage.Question{question},
		}
		var addresses []netip.Addr
		addresses, reply.RCode = g.resolve(strings.TrimSuffix(strings.ToLower(question.Name.String()), "."), question.Type)
		for _, address := range addresses {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: uint32(answerLife.Seconds())},
				Body:   &dnsmessage.AResource{A: address.As4()},
			})
		}
		<-g.lookups
		if data, err := reply.Pack(); err == nil {
			g.send(newDatagram(to, from, data))
		}
	}()
}

// resolve gives only IPv4 addresses, and of those only the ones that the sandbox may reach.
func (g *Gateway) resolve(name string, kind dnsmessage.Type) (addresses []netip.Addr, code dnsmessage.RCode) {
	const maxAnswers, maxNames = 12, 64 // the first keeps a reply within 512 bytes
	policy := g.policy.Load()
	switch {
	case !policy.Allowed.mayLookUp(name):
		if kind == dnsmessage.TypeA {
			g.denied(name, "it is not on the allow-list")
		}
		return nil, dnsmessage.RCodeNameError
	case kind != dnsmessage.TypeA:
		return nil, dnsmessage.RCodeSuccess
	}
	found, err := g.host.lookUp(name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil, dnsmessage.RCodeNameError
	} else if err != nil {
		return nil, dnsmessage.RCodeServerFailure
	}
	why := ""
	for _, address := range found[:min(len(found), maxAnswers)] {
		if why = policy.Refusal(netip.AddrPortFrom(address, 0), []string{name}); why != "" {
			continue
		}
		addresses = append(addresses, address)
		g.mu.Lock()
		if names, _ := g.names.Get(address); !slices.Contains(names, name) {
			g.names.Add(address, append([]string{name}, names[:min(len(names), maxNames-1)]...))
		}
		g.mu.Unlock()
	}
	if len(addresses) == 0 {
		g.denied(name, why)
		return nil, dnsmessage.RCodeNameError
	}
	return addresses, dnsmessage.RCodeSuccess
}

package egress

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/sandlot-rl/sandlot/api"
)

// maxFlows bounds one sandbox's connections, and maxLookups its questions under way.
const maxFlows, maxLookups = 1024, 128

// Every sandbox with a network has the same addresses, from a range that is reserved for such translators.
const (
	DeviceName = "eth0"
	NameServer = "192.0.0.1"
)

var sandboxAddress = netip.MustParseAddr("192.0.0.2")

// Link is the node's hold on a sandbox's network.
type Link struct {
	// Device is a TUN that carries all but the sandbox's loopback.
	Device *os.File
	// Listener is in the sandbox's network namespace, on the device's address.
	Listener *net.TCPListener
	// Stale are connections from before the link, each as its inner and outer end.
	Stale [][2]netip.AddrPort
}

// Gateway serves one sandbox.
//
// It has no TCP of its own. It holds back a connection's first packet until the real one is made, and from then
// on turns each packet back into the sandbox, readdressed to or from the listener there.
type Gateway struct {
	host   *Host
	link   Link
	inner  netip.AddrPort // the listener's
	denied func(address, why string)

	alive context.Context
	stop  context.CancelFunc

	policy   atomic.Pointer[Policy]
	up, down atomic.Pointer[rate.Limiter] // nil is no limit
	names    *lru.Cache[netip.Addr, []string]
	lookups  chan struct{}

	mu      sync.Mutex
	flows   map[flowKey]*flow
	byAlias map[netip.Addr]*flow
	ended   []*flow // oldest first: their last packets may still be on the way
	live    int
	aliases uint32
}

// flowKey is a connection as the sandbox sees it.
type flowKey struct {
	protocol byte
	port     uint16
	to       netip.AddrPort
}

// flow's fields are under the gateway's lock, but for those that never change.
type flow struct {
	flowKey
	alive context.Context
	cut   context.CancelFunc
	names []string

	alias    netip.Addr // where a TCP connection seems to the listener to come from; set once it is allowed
	sequence uint32     // of its first packet
	accepted chan net.Conn
	outgoing chan []byte // UDP
}

// Serve takes over the link. Denied hears of each refusal, and may be called from several goroutines.
func (h *Host) Serve(link Link, network api.Network, denied func(address, why string)) *Gateway {
	g := &Gateway{
		host: h, link: link, denied: denied, lookups: make(chan struct{}, maxLookups),
		flows: map[flowKey]*flow{}, byAlias: map[netip.Addr]*flow{},
	}
	at := link.Listener.Addr().(*net.TCPAddr).AddrPort()
	g.inner = netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
	g.names, _ = lru.New[netip.Addr, []string](4096) // the size is valid
	g.alive, g.stop = context.WithCancel(context.Background())
	g.SetPolicy(network)
	go g.readPackets()
	go g.accept()
	for _, ends := range link.Stale {
		// The kernel answers with its place in the stream, and that packet gets a reset which it believes.
		g.send(newSegment(ends[1], ends[0], flagSYN, 0, 0))
	}
	return g
}

// SetPolicy cuts the connections that the new policy does not allow. One that does not parse allows nothing.
func (g *Gateway) SetPolicy(network api.Network) {
	allowed, _ := ParseRules(network.Allow)
	except, err := ParseExceptions(network.Except)
	if err != nil {
		allowed = nil
	}
	policy := &Policy{Allowed: allowed, Except: except, Opened: g.host.opened, IsHost: isHost}
	for _, limit := range [...]*atomic.Pointer[rate.Limiter]{&g.up, &g.down} {
		if limit.Store(nil); network.MBps > 0 {
			limit.Store(rate.NewLimiter(rate.Limit(network.MBps*(1<<20)), max(mtu, int(network.MBps*(1<<20)/50))))
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.policy.Store(policy)
	for _, f := range g.flows {
		if f.alive.Err() == nil && f.names != nil && policy.Refusal(f.to, f.names) != "" {
			f.cut()
		}
	}
}

// Close resets the outer ends of all connections. The next gateway on the link resets the inner ones.
func (g *Gateway) Close() {
	g.stop()
	g.link.Listener.Close()
	g.link.Device.Close()
}

func (g *Gateway) send(p packet) {
	if p != nil {
		_, _ = g.link.Device.Write(p) // a packet may be lost
	}
}

const mtu = 1<<16 - 1

var buffers = sync.Pool{New: func() any { return new([mtu]byte) }}

// readEach passes on the packets or datagrams of a file until it fails. It holds no buffer while it waits.
func readEach(from syscall.Conn, handle func([]byte)) {
	raw, err := from.SyscallConn()
	for err == nil {
		var buf *[mtu]byte
		var size int
		var errRead error
		err = raw.Read(func(fd uintptr) bool {
			buf = buffers.Get().(*[mtu]byte)
			if size, errRead = syscall.Read(int(fd), buf[:]); errRead != nil {
				buffers.Put(buf)
			}
			return errRead != syscall.EAGAIN
		})
		if err == nil && errRead == nil {
			handle(buf[:size])
			buffers.Put(buf)
		} else if err == nil && errRead != syscall.EINTR {
			err = errRead
		}
	}
}

func (g *Gateway) readPackets() {
	readEach(g.link.Device, func(data []byte) {
		switch p := parsePacket(data); {
		case p == nil || p.source() != g.inner && p.source().Addr() != sandboxAddress:
		case p.protocol() == protocolTCP:
			g.send(g.turnBack(p))
		case p.destination().Port() == 53:
			g.answer(p)
		default:
			g.passDatagram(p)
		}
	})
}

// open returns nil if there is no room. The caller holds g.mu, and calls end if it gets a flow.
func (g *Gateway) open(key flowKey) *flow {
	if g.live >= maxFlows {
		return nil
	}
	select {
	case g.host.flows <- struct{}{}:
	default:
		return nil
	}
	f := &flow{flowKey: key}
	f.alive, f.cut = context.WithCancel(g.alive)
	g.flows[key], g.live = f, g.live+1
	return f
}

func (g *Gateway) end(f *flow) {
	f.cut()
	<-g.host.flows
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.live--; f.alias.IsValid() {
		if g.ended = append(g.ended, f); len(g.ended) <= maxFlows {
			return
		}
		f, g.ended = g.ended[0], g.ended[1:]
	}
	if delete(g.byAlias, f.alias); g.flows[f.flowKey] == f {
		delete(g.flows, f.flowKey)
	}
}

// admit reports whether the policy allows a flow, and has it judged again at each change.
func (g *Gateway) admit(f *flow) bool {
	names, _ := g.names.Get(f.to.Addr())
	if policy := g.policy.Load(); policy.Refusal(f.to, names) != "" {
		names = slices.Concat(names, g.exactNamesOf(f.to.Addr(), policy.Allowed))
	}
	g.mu.Lock()
	f.names = append([]string{}, names...)
	why := g.policy.Load().Refusal(f.to, names)
	g.mu.Unlock()
	if why != "" {
		g.denied(f.to.String(), why)
	}
	return why == ""
}

// exactNamesOf serves a program that looked a name up before a restart of the node, or in the source of a fork.
func (g *Gateway) exactNamesOf(address netip.Addr, rules Rules) (names []string) {
	const most = 16
	for _, r := range rules[:min(len(rules), most)] {
		if r.name == "" {
			continue
		}
		if addresses, _ := g.host.lookUp(r.name); slices.Contains(addresses, address) {
			names = append(names, r.name)
		}
	}
	return names
}

package cli

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/frontend/console"
	"github.com/sandlot-rl/sandlot/internal/frontend/e2b"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// door is who may reach a server, and how.
type door struct {
	address           string
	certFile, keyFile string
	apiKeyFile        string
	sources           []string
	requireSignatures bool
	e2b               e2b.Settings
	telemetry         telemetry
	cert              *certificate // nil without TLS
}

func (d *door) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&d.address, "listen", defaultListen, "listen on `ADDRESS`; port 0 picks a free one")
	flags.Var(nonEmpty{&d.apiKeyFile}, "api-key-file", "take the admin key from `FILE`, in place of $SANDLOT_API_KEY")
	flags.Var(nonEmpty{&d.certFile}, "tls-cert", "serve HTTPS with the certificate chain in the PEM `FILE`, which is read again when it changes")
	flags.Var(nonEmpty{&d.keyFile}, "tls-key", "its private key's PEM `FILE`")
	flags.StringArrayVar(&d.sources, "allow-source", nil, "take requests only from the address or `CIDR` (repeatable)")
	flags.BoolVar(&d.requireSignatures, "require-signatures", false, "take only signed requests")
	d.telemetry.addFlags(flags)
	flags.BoolVar(&d.e2b.Enabled, "e2b", true, "serve the E2B API too")
	flags.StringVar(&d.e2b.BaseImage, "e2b-base", api.HostImage, "make E2B's template base of this `IMAGE`")
	flags.BoolVar(&d.e2b.Internet, "e2b-internet", true, "let E2B sandboxes reach every public address, unless they ask not to")
	flags.StringVar(&d.e2b.Domain, "e2b-domain", "", "`HOST[:PORT]` whose subdomains lead here, for E2B sandboxes' ports (default the one that the request names)")
}

// frontEnds returns all that is served at the door.
func (d *door) frontEnds(svc service.Service, opts rest.Options, replicas e2b.Replicas, guestPath, dataDir string) http.Handler {
	// E2B comes first: on a sandbox's own host name, / is that sandbox's.
	own := console.New(rest.New(svc, opts), console.Options{Sources: opts.Sources, RequireSignatures: opts.RequireSignatures})
	return e2b.New(svc, own, e2b.Options{
		Settings: d.e2b, Access: opts.Access, Sources: opts.Sources, RequireSignatures: opts.RequireSignatures, Logger: opts.Logger,
		GuestPath: guestPath, SpoolDir: dataDir, Replicas: replicas,
	})
}

func (d *door) options() (opts rest.Options, err error) {
	for _, source := range d.sources {
		prefix, err := netip.ParsePrefix(source)
		if address, errAddress := netip.ParseAddr(source); errAddress == nil {
			prefix = netip.PrefixFrom(address, address.BitLen())
		} else if err != nil {
			return opts, api.Errorf(api.CodeInvalidRequest, "--allow-source takes an address or a CIDR, not %q", source)
		}
		opts.Sources = append(opts.Sources, prefix)
	}
	opts.RequireSignatures = d.requireSignatures
	return opts, nil
}

func (d *door) checkAddress() error {
	if d.address == "" {
		// An unset shell variable must not open the node on every interface.
		return api.Errorf(api.CodeInvalidRequest, "--listen is empty")
	}
	_, port, err := net.SplitHostPort(d.address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil {
		return api.Errorf(api.CodeInvalidRequest, "%w; choose another address with --listen, such as %s", err, defaultListen)
	}
	return nil
}

func (d *door) listen(log *slog.Logger) (net.Listener, error) {
	if err := d.checkAddress(); err != nil {
		return nil, err
	}
	if err := d.loadCertificate(log); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", d.address)
	if err != nil {
		return nil, api.Errorf(api.CodeInvalidRequest, "%w; choose another address with --listen", err)
	}
	return listener, nil
}

func (d *door) loadCertificate(log *slog.Logger) error {
	if d.certFile == "" && d.keyFile == "" {
		return nil
	}
	d.cert = &certificate{door: d, log: log}
	if _, err := d.cert.get(nil); err != nil {
		return api.Errorf(api.CodeInvalidRequest, "--tls-cert and --tls-key must name a certificate and its key: %w", err)
	}
	return nil
}

// secure adds the door's TLS, if it has any.
func (d *door) secure(l net.Listener) net.Listener {
	if d.cert == nil {
		return l
	}
	// HTTP/1.1 alone, which the connections to ports need.
	return tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: d.cert.get})
}

func (d *door) url(l net.Listener) string {
	if d.cert == nil {
		return "http://" + l.Addr().String()
	}
	return "https://" + l.Addr().String()
}

// certificate follows its files, and keeps the last good pair while they are being replaced.
type certificate struct {
	door *door
	log  *slog.Logger

	mu      sync.Mutex
	loaded  *tls.Certificate
	changed [2]time.Time
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	var changed [2]time.Time
	for i, path := range [...]string{c.door.certFile, c.door.keyFile} {
		if info, err := os.Stat(path); err == nil {
			changed[i] = info.ModTime()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.loaded == nil || changed != c.changed {
		c.changed = changed
		if pair, err := tls.LoadX509KeyPair(c.door.certFile, c.door.keyFile); err == nil {
			c.loaded = &pair
		} else if c.loaded == nil {
			return nil, err
		} else {
			c.log.Warn("keeping the last certificate", "error", err)
		}
	}
	return c.loaded, nil
}

package bench

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/bench/standin"
	"github.com/sandlot-rl/sandlot/internal/bench/tempnode"
)

const (
	gatewayName = "gateway"

	standInNodes, gatewayCallers = 8, 512
)

func measureGateway(ctx context.Context, r *rig, result *Result) error {
	return errors.Join(measureGatewayDelay(ctx, r, result), r.stop(), measureGatewayRate(ctx, r, result))
}

// measureGatewayDelay makes each call in turn at a real node and through a gateway, as a machine's speed drifts.
func measureGatewayDelay(ctx context.Context, r *rig, result *Result) error {
	if err := r.startWarmNode(ctx); err != nil {
		return err
	}
	url, key := r.node.Address()
	_, through, err := r.startGateway(ctx, key, []string{url})
	if err != nil {
		return err
	}
	names := [...]string{"create", "exec", "get", "destroy"}
	var took [2][len(names)]latencies
	for i := range 2 * r.Samples {
		c, id := [...]*client.Client{r.node.Client, through}[i%2], ""
		if err := errors.Join(ctx.Err(), r.node.AwaitFullPool(ctx)); err != nil {
			return err
		}
		for step, op := range [len(names)]operation{
			func(ctx context.Context) error {
				sandbox, err := c.Create(ctx, api.CreateRequest{Image: r.image})
				if err == nil {
					id = sandbox.ID
				}
				return err
			},
			func(ctx context.Context) error { return errorOf(c.Exec(ctx, id, trueByArgv)) },
			func(ctx context.Context) error { return errorOf(c.Get(ctx, id)) },
			func(ctx context.Context) error { return c.Destroy(ctx, id) },
		} {
			one, err := operation(op.finish).timed(ctx)
			if err = errors.Join(err, r.node.AwaitFullPool(ctx)); err != nil { // or the next would race the new blank
				return err
			}
			took[i%2][step] = append(took[i%2][step], one)
		}
	}
	for step, name := range names {
		direct := took[0][step].percentile(50)
		result.add(
			figure(name+" at the node, p50", direct, milliseconds),
			figure("added by the gateway", took[1][step].percentile(50)-direct, milliseconds).atMost(1),
		)
	}
	result.note("%d samples each way, one at a time. The node is called over plain HTTP, and the gateway over TLS.", r.Samples)
	return nil
}

func errorOf[T any](_ T, err error) error { return err }

func measureGatewayRate(ctx context.Context, r *rig, result *Result) error {
	key := rand.Text()
	nodes, err := standin.Start(key, standInNodes)
	if err != nil {
		return err
	}
	defer nodes.Close()
	gateway, c, err := r.startGateway(ctx, key, nodes.Addresses)
	if err != nil {
		return err
	}
	create := func(ctx context.Context) error { return errorOf(c.Create(ctx, api.CreateRequest{})) }
	if err := measureStandInDelay(ctx, r, nodes, create, result); err != nil {
		return err
	}
	// The callers and the stand-ins are not what is measured, so they leave the gateway what CPU they can.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	if err := repeat(ctx, gatewayCallers, 8*gatewayCallers, create); err != nil {
		return err
	}
	warmUp := nodes.Created()
	before, errBefore := cpuSecondsOf(gateway.PID())
	l, err := runLoad(ctx, gatewayCallers, create, lasting(r.Duration))
	after, errAfter := cpuSecondsOf(gateway.PID())
	if err := errors.Join(errBefore, err, errAfter); err != nil {
		return err
	}
	if made, answered := nodes.Created()-warmUp, len(l.ends); l.failures == 0 && made != answered {
		return fmt.Errorf("the stand-ins got %d creates for %d answers", made, answered)
	}
	result.add(
		figure("creates forwarded to stand-in nodes", l.rate(), perSecond).atLeast(5000),
		figure("the gateway's CPU time for each", 1000*(after-before)/float64(max(len(l.ends), 1)), milliseconds),
		l.failureFigure(),
	)
	result.note("%d callers for %.0f s, over TLS, each create with an idempotency key. They and the %d stand-ins, which make no sandbox, share the gateway's CPUs.",
		gatewayCallers, l.elapsed.Seconds(), standInNodes)
	l.noteFailure(result, "of a create")
	return r.stop()
}

// measureStandInDelay has no sandbox's start compete with the gateway for the CPUs.
func measureStandInDelay(ctx context.Context, r *rig, nodes *standin.Nodes, through operation, result *Result) error {
	node, err := nodes.First()
	if err != nil {
		return err
	}
	defer node.Cut()
	direct := func(ctx context.Context) error { return errorOf(node.Create(ctx, api.CreateRequest{})) }
	var took [2]latencies
	for i := range 2 * r.Samples {
		one, err := [...]operation{direct, through}[i%2].timed(ctx)
		if err != nil {
			return err
		}
		took[i%2] = append(took[i%2], one)
	}
	result.add(
		figure("create at a stand-in node, p50", took[0].percentile(50), milliseconds),
		figure("added by the gateway", took[1].percentile(50)-took[0].percentile(50), milliseconds).atMost(1),
	)
	return nil
}

func cpuSecondsOf(pid int) (float64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	stat, err := process.Stat()
	return stat.CPUTime(), err
}

// startGateway starts one that serves TLS. Its client never retries.
func (r *rig) startGateway(ctx context.Context, key string, nodes []string) (*tempnode.Gateway, *client.Client, error) {
	file := filepath.Join(r.dir, "gateway.pem")
	roots, err := writeCertificate(file)
	if err != nil {
		return nil, nil, err
	}
	gateway, err := tempnode.StartGateway(ctx, r.Binary, key, nodes, "--tls-cert", file, "--tls-key", file)
	if err != nil {
		return nil, nil, err
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: gatewayCallers, DisableCompression: true}
	r.stopOthers = append(r.stopOthers, func() error {
		transport.CloseIdleConnections()
		return gateway.Stop()
	})
	c, err := client.New(gateway.URL, key, client.WithRetryFor(0), client.WithHTTPClient(&http.Client{Transport: transport}))
	return gateway, c, err
}

// writeCertificate puts one for loopback in a file, with its key.
func writeCertificate(file string) (*x509.CertPool, error) {
	public, private, errKey := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, errCertificate := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return roots, errors.Join(errKey, errCertificate, err, os.WriteFile(file, text, 0o600))
}

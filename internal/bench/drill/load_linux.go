package drill

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/bench/tempcluster"
)

const (
	layerName = tempcluster.RegistryHost + "/drill:1"
	// maxLives bounds the sandboxes of a cluster that has stopped answering.
	maxLives = 300
	// lifeLimit only stops a hang.
	lifeLimit       = 3 * time.Minute
	commandsPerLife = 3
)

// load is a trainer: it has a key of its own, reaches the gateways in turn, and retries as the Go client does by default.
type load struct {
	client *client.Client
	// witnessDir is a volume of every sandbox. Each command starts by adding its token to a file there,
	// which the drill reads from the host, so that no reply, record or surviving node is taken at its word.
	witnessDir string

	mu     sync.Mutex
	window *window
	ledger ledger
}

// window collects the creates that begin while it is open.
type window struct {
	pending sync.WaitGroup
	creates []create
}

func newLoad(ctx context.Context, cluster *tempcluster.Cluster) (*load, error) {
	l := &load{witnessDir: filepath.Join(cluster.VolumeRoot(), "witness")}
	if err := errors.Join(os.Mkdir(l.witnessDir, 0o755), os.WriteFile(l.witnessDir+"/log", nil, 0o644), pushLayer(ctx)); err != nil {
		return nil, err
	}
	key, err := cluster.Gateways[0].CreateKey(ctx, api.KeyRequest{Name: "drill"})
	if err != nil {
		return nil, err
	}
	for _, gateway := range cluster.Gateways {
		with, err := gateway.Connect(key.Secret)
		if err == nil {
			err = tempcluster.Await(ctx, gateway.Name+" knows the key", func(ctx context.Context) error { _, err := with.Info(ctx); return err })
		}
		if err != nil {
			return nil, err
		}
	}
	if l.client, err = cluster.Connect(key.Secret); err != nil {
		return nil, err
	}
	// Each node then has the layer, and all else that it keeps on purpose.
	for _, node := range cluster.Nodes {
		box, err := node.Create(ctx, l.request())
		if err != nil {
			return nil, err
		}
		_, err = node.Exec(ctx, box.ID, api.ExecRequest{Command: "true"})
		if err := errors.Join(err, node.Destroy(ctx, box.ID)); err != nil {
			return nil, err
		}
	}
	return l, l.proveWitness(ctx)
}

func pushLayer(ctx context.Context) error {
	layer, err := random.Image(64<<10, 1)
	ref, errRef := name.ParseReference(layerName)
	if err := errors.Join(err, errRef); err != nil {
		return err
	}
	return remote.Write(ref, layer, remote.WithContext(ctx))
}

func (l *load) request() api.CreateRequest {
	return api.CreateRequest{Layers: []string{layerName}, Volumes: []api.Volume{{HostPath: l.witnessDir, Path: "/witness"}}, TTLSeconds: 3600}
}

func command(token string) api.ExecRequest {
	return api.ExecRequest{Command: fmt.Sprintf("echo %s >> /witness/log && sleep 0.3 && echo %[1]s", token)}
}

// proveWitness runs a command twice on purpose, which the audit must find.
func (l *load) proveWitness(ctx context.Context) error {
	box, err := l.client.Create(ctx, l.request())
	if err != nil {
		return err
	}
	_, errFirst := l.client.Exec(ctx, box.ID, command("control"))
	_, errSecond := l.client.Exec(ctx, box.ID, command("control"))
	var control Report
	if err := errors.Join(errFirst, errSecond, l.client.Destroy(ctx, box.ID), l.audit(ctx, &control)); err != nil {
		return err
	}
	if control.RunTwice != 1 {
		return errors.New("the witness has missed a command that ran twice")
	}
	return os.Truncate(l.witnessDir+"/log", 0)
}

// start begins lives at a steady rate until finish, which waits for them.
func (l *load) start(ctx context.Context, rate float64) (finish func()) {
	var lives sync.WaitGroup
	stop, room := make(chan struct{}), make(chan struct{}, maxLives)
	lives.Go(func() {
		for ticks := time.Tick(time.Duration(float64(time.Second) / rate)); ; <-ticks {
			select {
			case <-stop:
				return
			case room <- struct{}{}:
				lives.Go(func() { l.live(ctx); <-room })
			}
		}
	})
	return func() { close(stop); lives.Wait() }
}

// watch opens a window. Its result closes that, and waits for the creates.
func (l *load) watch() (creates func() []create) {
	w := new(window)
	l.locked(func() { l.window = w })
	return func() []create {
		l.locked(func() { l.window = nil })
		w.pending.Wait()
		return w.creates
	}
}

func (l *load) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *load) create(ctx context.Context) (*api.Sandbox, error) {
	var w *window
	l.locked(func() {
		if w = l.window; w != nil {
			w.pending.Add(1)
		}
	})
	began := time.Now()
	box, err := l.client.Create(ctx, l.request())
	l.locked(func() {
		if w != nil {
			w.creates = append(w.creates, create{began, time.Since(began), err})
			w.pending.Done()
		} else if err != nil {
			l.ledger.wrong = append(l.ledger.wrong, fmt.Errorf("a create between two faults: %w", err))
		}
	})
	return box, err
}

// live is one sandbox's life.
func (l *load) live(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lifeLimit)
	defer cancel()
	box, err := l.create(ctx)
	if err != nil {
		return
	}
	for i := 0; i < commandsPerLife && err == nil; i++ {
		token := rand.Text()
		var result *api.ExecResult
		result, err = l.client.Exec(ctx, box.ID, command(token))
		l.locked(func() { l.ledger.note(token, result, err) })
	}
	err = l.client.Destroy(ctx, box.ID)
	l.locked(func() {
		if l.ledger.sandboxes++; err != nil {
			l.ledger.undestroyed = append(l.ledger.undestroyed, box.ID)
		}
	})
}

// audit follows healing. Like a trainer, it repeats only the destroys that failed: one that was acknowledged must hold.
func (l *load) audit(ctx context.Context, report *Report) error {
	for _, id := range l.ledger.undestroyed {
		if err := l.client.Destroy(ctx, id); err != nil {
			report.fail("%s cannot be destroyed after healing: %v", id, err)
		}
	}
	witnessed, err := os.ReadFile(l.witnessDir + "/log")
	l.ledger.audit(string(witnessed), report)
	return err
}

package env

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
)

// Option changes what New, Dial or Segment does.
type Option func(*options)

type options struct {
	node        func(context.Context) (*client.Client, error)
	sandboxes   Sandboxes
	outageLimit time.Duration
	program     string
	timeout     time.Duration
	instances   int
	log         *slog.Logger
}

func gather(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	if o.node == nil {
		o.node = nodeFromEnv
	}
	o.outageLimit, o.timeout, o.log = cmp.Or(o.outageLimit, 10*time.Minute), cmp.Or(o.timeout, defaultTimeout), cmp.Or(o.log, slog.Default())
	return o
}

// WithNode has connect called when an environment needs a node. The default is client.FromEnv.
// Environments that get the same client share one job.
func WithNode(connect func(context.Context) (*client.Client, error)) Option {
	return func(o *options) { o.node = connect }
}

// WithOutageLimit sets how long an environment's sandboxes last while their node is down. The default is ten minutes.
func WithOutageLimit(d time.Duration) Option { return func(o *options) { o.outageLimit = d } }

// WithProgram names the sandlot program that the process runtime starts. The default is SANDLOT_BIN,
// else the one on PATH.
func WithProgram(path string) Option { return func(o *options) { o.program = path } }

// WithTimeout bounds each request of a proxy that has no Container to say so. The default is a minute.
func WithTimeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// WithMaxInstances is Container.MaxInstances for an llenvs adapter that has no Container.
func WithMaxInstances(n int) Option { return func(o *options) { o.instances = n } }

// WithLogger sets where warnings go. The default is slog's.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.log = log } }

// Sandboxes is all of a node that the code and shell environments can use. Every sandbox is made from
// the environment's config, and only these can be reached.
type Sandboxes interface {
	Create(ctx context.Context) (id string, err error)
	Exec(ctx context.Context, id string, req api.ExecRequest) (*api.ExecResult, error)
	Destroy(ctx context.Context, id string) error
	// Run runs one command in a sandbox of its own.
	Run(ctx context.Context, req api.ExecRequest) (*api.ExecResult, error)
}

// WithSandboxes has a local environment use s in place of a node.
func WithSandboxes(s Sandboxes) Option { return func(o *options) { o.sandboxes = s } }

var clientsFromEnv sync.Map

func nodeFromEnv(context.Context) (*client.Client, error) {
	c, err := client.FromEnv()
	if err != nil {
		return nil, api.Errorf(api.CodeOf(err), "%w: run `sudo sandlot serve`, and set SANDLOT_URL and SANDLOT_API_KEY", err)
	}
	shared, _ := clientsFromEnv.LoadOrStore([...]string{os.Getenv("SANDLOT_URL"), os.Getenv("SANDLOT_API_KEY"), os.Getenv("SANDLOT_SIGN")}, c)
	return shared.(*client.Client), nil
}

package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
	"github.com/sandlot-rl/sandlot/internal/jsonl"
)

// envHostCommand is how the Python package reads configs and starts runtimes, so that both exist once.
// Each line of stdin is a hostRequest, and is answered by a line with its id and a result or an error.
// Every environment ends with stdin.
func (a *app) envHostCommand() *cobra.Command {
	return &cobra.Command{
		Use: "host", Short: "Start environments for the Python package", Hidden: true, Example: "  sandlot env host", Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			h := &envHost{app: a, log: envLogger(slog.LevelWarn)}
			return h.run(cmd.Context())
		},
	}
}

type hostRequest struct {
	ID     int64           `json:"id"`
	Op     string          `json:"op" enum:"load,start,stop"`
	Path   string          `json:"path"`
	Config json.RawMessage `json:"config"`
	Cwd    string          `json:"cwd"`
	Node   struct {
		URL  string `json:"url"`
		Key  string `json:"key"`
		Sign bool   `json:"sign"`
	} `json:"node"`
	Handle string `json:"handle"`
}

type envHost struct {
	app     *app
	log     *slog.Logger
	clients sync.Map // by a request's Node
	stops   sync.Map // by handle
	writing sync.Mutex
}

func (h *envHost) run(ctx context.Context) error {
	input, err := openInput(ctx, "-")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var work sync.WaitGroup
	for line, readErr := range jsonl.Lines(input) {
		if err = readErr; err == nil {
			work.Go(func() { h.answer(ctx, line.Text) })
		}
	}
	cancel()
	work.Wait()
	// All at once: each may wait for a node that has gone.
	for handle := range h.stops.Range {
		work.Go(func() {
			if err := h.stop(handle.(string)); err != nil && api.CodeOf(err) != api.CodeUnavailable {
				warn("%v", err)
			}
		})
	}
	work.Wait()
	return err
}

func (h *envHost) answer(ctx context.Context, text []byte) {
	var req hostRequest
	var result any = env.Object{}
	err := env.Unmarshal(text, &req)
	switch {
	case err != nil:
	case req.Op == "load":
		result, err = env.Load(req.Path)
	case req.Op == "start":
		result, err = h.start(ctx, req)
	default:
		err = h.stop(req.Handle)
	}
	reply := env.Object{"id": req.ID, "result": result}
	if err != nil {
		failure, typed := errors.AsType[*env.Error](err)
		if !typed {
			failure = &env.Error{Type: env.TypeRuntimeError, Message: err.Error(), Blame: api.BlamePlatform}
		}
		reply = env.Object{"id": req.ID, "error": failure}
	}
	h.writing.Lock()
	defer h.writing.Unlock()
	_ = h.app.printLine(reply) // a reader that has gone has closed stdin too
}

func (h *envHost) start(ctx context.Context, req hostRequest) (env.Object, error) {
	configs, err := env.Parse(req.Config, req.Cwd)
	if err != nil {
		return nil, err
	}
	self, _ := os.Executable() // without it, the process runtime looks on PATH
	e, err := env.New(ctx, configs[0], env.WithProgram(self), env.WithLogger(h.log), env.WithNode(func(context.Context) (*client.Client, error) {
		var opts []client.Option
		if req.Node.Sign {
			opts = append(opts, client.WithSignatures())
		}
		c, err := client.New(req.Node.URL, req.Node.Key, opts...)
		if err != nil {
			return nil, err
		}
		shared, _ := h.clients.LoadOrStore(req.Node, c)
		return shared.(*client.Client), nil
	}))
	if err != nil {
		return nil, err
	}
	url, stop, err := h.expose(e)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	handle, timeout := rand.Text(), 60.0
	h.stops.Store(handle, stop)
	if c := configs[0].Container; c != nil && c.Timeout > 0 {
		timeout = c.Timeout
	}
	return env.Object{"handle": handle, "url": url, "timeout": timeout}, nil
}

// expose serves an environment from this process, unless it is one server already.
func (h *envHost) expose(e env.Environment) (url string, stop func() error, err error) {
	if proxy, ok := e.(*env.Proxy); ok {
		return proxy.URL(), e.Close, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	// The caller gets each failure, and needs no log of it.
	server := rest.NewServer(env.NewServer(e, env.ServerOptions{Logger: slog.New(slog.DiscardHandler)}), h.log)
	go server.Serve(listener) //nolint:errcheck // it ends only with stop
	return "http://" + listener.Addr().String(), func() error { return errors.Join(server.Close(), e.Close()) }, nil
}

func (h *envHost) stop(handle string) error {
	if stop, found := h.stops.LoadAndDelete(handle); found {
		return stop.(func() error)()
	}
	return nil
}

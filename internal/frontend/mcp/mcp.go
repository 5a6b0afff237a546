// Package mcp offers a Service's sandboxes to a model, as tools of the Model Context Protocol.
package mcp

import (
	"context"
	"io"
	"log/slog"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/version"
)

const maxMessageBytes = 16 << 20

// Options are the operator's bounds on a session. Start from DefaultOptions.
type Options struct {
	// Sandbox is what each sandbox is like, but for its job and TTL.
	Sandbox api.CreateRequest
	// Images are the others that a model may ask for, as patterns of path.Match. A lone * is any.
	Images                     []string
	MaxSandboxes, MaxSnapshots int
	// Timeout is for a command that names none.
	Timeout, MaxTimeout time.Duration
	// OutputBytes bounds each of a command's streams. A read returns up to twice that.
	OutputBytes int
	// Lease is how long sandboxes outlive this process if it is killed.
	Lease time.Duration

	// SessionTimeout ends a session over HTTP that has had no request open for so long.
	SessionTimeout time.Duration
	// MaxSessions bounds those of each key.
	MaxSessions int

	Logger *slog.Logger
}

// DefaultOptions returns bounds that suit one agent at work.
func DefaultOptions() Options {
	return Options{
		MaxSandboxes: 16, MaxSnapshots: 32, Timeout: 2 * time.Minute, MaxTimeout: time.Hour, OutputBytes: 16 << 10,
		Lease: api.DefaultLeaseSeconds * time.Second, SessionTimeout: 30 * time.Minute, MaxSessions: 256,
		Logger: slog.New(slog.DiscardHandler),
	}
}

// ServeStream serves one client until in or ctx ends, and then destroys its sandboxes.
func ServeStream(ctx context.Context, svc service.Service, opts Options, in io.ReadCloser, out io.Writer) error {
	s := newSession(ctx, svc, &opts)
	defer s.close()
	err := newServer(&opts).Run(s.attach(ctx), &sdk.IOTransport{Reader: in, Writer: leftOpen{out}, MaxLineLength: maxMessageBytes})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

type leftOpen struct{ io.Writer }

func (leftOpen) Close() error { return nil }

// newServer makes a server for any number of sessions. Each call finds its own in its context.
func newServer(opts *Options) *sdk.Server {
	about := &sdk.Implementation{Name: "sandlot", Title: "Sandlot", Version: version.String()}
	server := sdk.NewServer(about, &sdk.ServerOptions{
		Instructions: "Sandlot gives you disposable Linux machines. Make one with sandbox_create, and pass its ID to the other tools. " +
			"They share no files with your own machine, and are destroyed when this session ends: read out whatever must be kept.",
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	addTools(server, opts)
	return server
}

// Package tempregistry runs docker-registry on a directory that is thrown away, behind a proxy that
// paces and counts downloads.
package tempregistry

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandlot-rl/sandlot/internal/bench/tether"
)

// startLimit only stops a hang.
const startLimit = time.Minute

// silent drops the complaints about downloads that their clients gave up.
var silent = log.New(io.Discard, "", 0)

// Registry is a running registry, which speaks plain HTTP and asks for no credentials.
type Registry struct {
	// Host is the proxy's address on loopback, as 127.0.0.1:port.
	Host string

	dir, socket string
	process     *os.Process
	exited      chan struct{}
	backend     *http.Transport
	proxy       *http.Server
	link        link
}

// Start returns once the registry answers; ctx bounds only that. All downloads together get bytesPerSecond,
// or no limit if that is 0. Without docker-registry on PATH, the error wraps exec.ErrNotFound.
func Start(ctx context.Context, dir string, bytesPerSecond int64) (*Registry, error) {
	if bytesPerSecond < 0 {
		return nil, fmt.Errorf("a registry's rate cannot be negative, as %d is", bytesPerSecond)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// An abstract socket needs no free port, and no short path.
	r := &Registry{dir: dir, socket: "@sandlot-registry-" + rand.Text(), exited: make(chan struct{})}
	r.link.bytesPerSecond = bytesPerSecond
	r.backend = &http.Transport{DialContext: r.dial, MaxIdleConnsPerHost: 64, DisableCompression: true}
	r.proxy = &http.Server{Handler: r.handler(), ErrorLog: silent}
	if err := r.spawn(); err != nil {
		return nil, fmt.Errorf("start the registry: %w", err)
	}
	var listener net.Listener
	if err = r.awaitSocket(ctx); err == nil {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the registry: %w", err), r.Close())
	}
	r.Host = listener.Addr().String()
	r.Serve(listener)
	return r, nil
}

func (r *Registry) storageDir() string { return filepath.Join(r.dir, "storage") }

func (r *Registry) logFile() string { return filepath.Join(r.dir, "registry.log") }

func (r *Registry) spawn() error {
	type object = map[string]any
	config, _ := json.Marshal(object{ // which is YAML too, and holds nothing that JSON cannot
		"version": "0.1",
		"log":     object{"level": "error", "accesslog": object{"disabled": true}},
		"storage": object{"filesystem": object{"rootdirectory": r.storageDir()}, "delete": object{"enabled": true}},
		"http":    object{"net": "unix", "addr": r.socket, "secret": rand.Text()},
	})
	configFile := filepath.Join(r.dir, "config.yml")
	if err := errors.Join(os.MkdirAll(r.dir, 0o700), os.WriteFile(configFile, config, 0o600)); err != nil {
		return err
	}
	output, err := os.Create(r.logFile())
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command("docker-registry", "serve", configFile)
	cmd.Env = []string{"OTEL_TRACES_EXPORTER=none"} // it reads every REGISTRY_ variable as a setting, and version 3 sends traces unasked
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	exited, err := tether.Start(cmd, syscall.SIGKILL)
	if err != nil {
		return err
	}
	r.process = cmd.Process
	go func() {
		<-exited // its log says why
		close(r.exited)
	}()
	return nil
}

func (r *Registry) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", r.socket)
}

func (r *Registry) awaitSocket(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		if conn, err := r.dial(ctx, "", ""); err == nil {
			return conn.Close()
		}
		select {
		case <-r.exited:
			said, _ := os.ReadFile(r.logFile())
			return fmt.Errorf("it ended, and said %.1000q", said)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Serve has the proxy answer on that listener too, under the same limit. It returns at once, and Close closes the listener.
func (r *Registry) Serve(listener net.Listener) {
	go r.proxy.Serve(listener) //nolint:errcheck // it ends only with the listener
}

// Served returns how many bytes of blobs have been sent.
func (r *Registry) Served() int64 { return r.link.served.Load() }

// Close ends the registry and leaves its directory. It may be repeated.
func (r *Registry) Close() error {
	err := r.proxy.Close()
	r.backend.CloseIdleConnections()
	_ = r.process.Kill() // it may have ended
	<-r.exited
	return err
}

package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/internal/env/launch"
	"github.com/sandlot-rl/sandlot/internal/env/scope"
	"github.com/sandlot-rl/sandlot/internal/frontend/rest"
)

const (
	secretVariable = "SANDLOT_ENV_SECRET"
	maxForks       = 64
)

func (a *app) envServeCommand() *cobra.Command {
	var source, name, host, module string
	var port uint16
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "serve --config CONFIG [flags]",
		Short: "Serve one environment to llenvs and OpenEnv clients",
		Long: `Serve one environment over llenvs's protocol, and over OpenEnv's at /ws.
CONFIG is inline JSON or a YAML file. Neither protocol has any authentication.

Hidden state is signed with ` + secretVariable + `, or else with a new random secret.`,
		Example: `  sandlot env serve --config '{"name": "sudoku", "size": 100}' --port 8080`,
		Args: func(cmd *cobra.Command, args []string) error {
			// llenvs's docker runtime puts its own command after an image's entrypoint.
			if len(args) == 1 && strings.HasPrefix(args[0], "python") && module == "llenvs.container" {
				args = nil
			}
			if source == "" || host == "" {
				return usageError(cmd, "--config is required, and --host cannot be empty")
			}
			return takes(0, 0)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := loadConfig(source, name)
			if err != nil {
				return err
			}
			listener, err := listenOrInherit(net.JoinHostPort(host, strconv.Itoa(int(port))))
			if err != nil {
				return api.Errorf(api.CodeInvalidRequest, "%w; choose another with --port", err)
			}
			defer listener.Close()
			return a.serveEnv(cmd.Context(), config, listener, envLogger(level))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&source, "config", "", "the environment: inline JSON, or a YAML `FILE`")
	flags.StringVar(&name, "name", "", "serve the environment `NAME` of a file that has several")
	flags.StringVar(&host, "host", cmp.Or(os.Getenv(launch.HostVariable), "127.0.0.1"), "listen on `ADDRESS`")
	flags.Uint16Var(&port, "port", 8080, "listen on `PORT`; 0 picks a free one")
	flags.Var(logLevel{&level}, "log-level", "least `LEVEL` to log: debug, info, warn or error")
	flags.StringVarP(&module, "module", "m", "", "")
	flags.Lookup("module").Hidden = true
	return cmd
}

// takeVariable reads what was meant for this process alone.
func takeVariable(name string) string {
	defer os.Unsetenv(name)
	return os.Getenv(name)
}

func listenOrInherit(address string) (net.Listener, error) {
	fd, err := strconv.Atoi(takeVariable(launch.ListenerVariable))
	if err != nil {
		return net.Listen("tcp", address)
	}
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	return net.FileListener(file)
}

func (a *app) serveEnv(ctx context.Context, config env.Config, listener net.Listener, log *slog.Logger) (err error) {
	// Unset, each is zero, which is the default.
	timeout, _ := time.ParseDuration(os.Getenv(launch.TimeoutVariable))
	instances, _ := strconv.Atoi(os.Getenv(launch.InstancesVariable))
	opts := append(a.envOptions(ctx, log), env.WithTimeout(timeout), env.WithMaxInstances(instances))
	var channel *scope.Channel
	if key := takeVariable(scope.KeyVariable); key != "" {
		channel = scope.NewChannel(key)
		opts = append(opts, env.WithSandboxes(channel))
	}
	secret := cmp.Or(takeVariable(secretVariable), rand.Text())
	e, err := env.New(ctx, config, opts...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	serverOptions := env.ServerOptions{Secret: []byte(secret), Logger: log}
	// A fork is a new server of the same config, which is a true copy only if there is no state, and no owner to lose.
	if e.Spec().PureStep && channel == nil {
		serverOptions.Fork = forker{config, secret, make(chan struct{}, maxForks)}.fork
	}
	handler := env.NewServer(e, serverOptions)
	server := rest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if channel != nil && r.URL.Path == scope.ChannelPath {
			channel.ServeHTTP(w, r)
		} else {
			handler.ServeHTTP(w, r)
		}
	}), log)
	url := "http://" + listener.Addr().String()
	if err := a.report(map[string]string{"url": url, "name": config.Name}, []string{"serving " + config.Name + " on " + url}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

type forker struct {
	config  env.Config
	secret  string
	running chan struct{}
}

// fork starts the copy in this process's group, so that it outlives this server but not the server's owner.
func (f forker) fork(ctx context.Context) (env.Fork, error) {
	select {
	case f.running <- struct{}{}:
	default:
		return env.Fork{}, &env.Error{Type: env.TypeCapacityError, Blame: api.BlameClient, Message: fmt.Sprintf("%d forks are running: end some", maxForks)}
	}
	cmd, url, err := f.start()
	if err != nil {
		<-f.running
		return env.Fork{}, err
	}
	go func() {
		_ = cmd.Wait() // whoever asked for it ends it
		<-f.running
	}()
	proxy, err := env.Dial(ctx, url, env.WithTimeout(10*time.Second))
	if err != nil {
		return env.Fork{}, errors.Join(err, cmd.Process.Kill())
	}
	return env.Fork{URL: url, PID: cmd.Process.Pid}, proxy.Close()
}

func (f forker) start() (cmd *exec.Cmd, url string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	config, err := env.Marshal(f.config)
	if err != nil {
		return nil, "", err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, "", err
	}
	defer listener.Close()
	cmd = exec.Command(self, "env", "serve", "--config", string(config))
	cmd.Env = append(os.Environ(), secretVariable+"="+f.secret)
	return cmd, "http://" + listener.Addr().String(), launch.WithListener(cmd, listener, (*exec.Cmd).Start)
}

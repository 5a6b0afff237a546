package cli

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/client"
	"github.com/sandlot-rl/sandlot/internal/service/relay"
)

func (a *app) forwardCommand() *cobra.Command {
	var local, port int
	return &cobra.Command{
		Use:   "forward ID [LOCAL:]PORT",
		Short: "Reach a sandbox's port from this machine's loopback",
		Long: `Listen on 127.0.0.1:LOCAL, print that address, and pass each connection on to PORT
in the sandbox, until interrupted. LOCAL is PORT by default, and 0 picks a free one.`,
		Example: `  sandlot forward $id 8000
  sandlot forward $id 0:8000`,
		Args: cobra.MatchAll(takes(2, 2), func(cmd *cobra.Command, args []string) (err error) {
			if local, port, err = parsePorts(args[1]); err != nil {
				return usageError(cmd, "%q: %v", args[1], err)
			}
			return nil
		}),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if _, err := c.Get(ctx, args[0]); err != nil {
				return err
			}
			listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(local))
			if err != nil {
				return api.Errorf(api.CodeInvalidRequest, "%w; 0:%d picks a free port", err, port)
			}
			defer listener.Close()
			address := listener.Addr().String()
			if err := a.report(map[string]string{"address": address}, []string{address}); err != nil {
				return err
			}
			return forward(ctx, c, listener, args[0], port)
		}),
	}
}

func parsePorts(text string) (local, port int, err error) {
	localText, portText, found := strings.Cut(text, ":")
	if !found {
		portText = localText
	}
	from, localErr := strconv.ParseUint(localText, 10, 16)
	to, portErr := strconv.ParseUint(portText, 10, 16)
	if localErr != nil || portErr != nil || to == 0 {
		return 0, 0, errors.New("want PORT or LOCAL:PORT, with ports from 1 to 65535")
	}
	return int(from), int(to), nil
}

// forward serves until ctx ends, or a connection finds the sandbox gone.
func forward(ctx context.Context, c *client.Client, listener net.Listener, id string, port int) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	relay.Forward(ctx, listener, func(ctx context.Context) (net.Conn, error) {
		conn, err := c.DialPort(ctx, id, port)
		if code := api.CodeOf(err); code == api.CodeSandboxNotFound || code == api.CodeSandboxLost {
			stop(err)
		} else if err != nil && ctx.Err() == nil {
			warn("%v", err)
		}
		return conn, err
	})
	return context.Cause(ctx)
}

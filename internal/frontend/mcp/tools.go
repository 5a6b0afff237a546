package mcp

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandlot-rl/sandlot/api"
)

// addTools describes each tool with the operator's bounds, so that a model need not find them by failing.
func addTools(server *sdk.Server, opts *Options) {
	online := opts.Sandbox.Network != nil && len(opts.Sandbox.Network.Allow) > 0
	network := "It has no network, so nothing can be downloaded."
	if online {
		network = "Its network reaches only: " + strings.Join(opts.Sandbox.Network.Allow, ", ") + " (* is a wildcard)."
	}
	reads := sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
	adds := sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	changes := sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	replaces, runs := changes, changes
	replaces.IdempotentHint, runs.OpenWorldHint = true, &online

	create := describe("sandbox_create", "Create a sandbox", adds,
		"Create a Linux sandbox and return its ID. It starts from %s, or from one of your snapshots. %s You may have %d at once.",
		origin(opts.Sandbox), network, opts.MaxSandboxes)
	create.InputSchema = createSchema(opts.Images)
	add(server, create, (*session).create)
	add(server, describe("sandbox_run", "Run a command", runs,
		"Run shell text in a sandbox, and return its output and exit status. The working directory, variables and functions carry over to "+
			"the next command, so commands in one sandbox take turns. There is no terminal and no input. A command is killed after %g seconds, "+
			"or after timeout_seconds, which may be up to %g. Start a server in the background, as in `server >/tmp/log 2>&1 &`. "+
			"Of stdout or stderr over %d bytes you get the start and the end: send long output to a file, and search or read that.",
		opts.Timeout.Seconds(), opts.MaxTimeout.Seconds(), opts.OutputBytes), (*session).run)
	add(server, describe("sandbox_read", "Read a file", reads,
		"Read a text file in a sandbox, up to %d bytes at a time. If there is more, a last line in brackets says how to go on. "+
			"A PNG, JPEG or GIF of up to %d MiB is returned as an image. To list a directory or search, use sandbox_run.",
		opts.readBytes(), maxImageBytes>>20), (*session).read)
	add(server, describe("sandbox_write", "Write a file", replaces,
		"Create or replace a file of up to %d MiB in a sandbox. Missing directories are made, and an existing file keeps its mode and owner.",
		maxFileBytes>>20), (*session).write)
	add(server, describe("sandbox_edit", "Edit a file", changes,
		"Replace an exact string in a sandbox's file of up to %d MiB. Unless replace_all is set, old_string must occur just once: "+
			"include enough of the lines around it. A failed edit changes nothing.",
		maxFileBytes>>20), (*session).edit)
	add(server, describe("sandbox_snapshot", "Snapshot a sandbox", adds,
		"Save a sandbox's files as they are now, as before a risky step. To get back to them, give the snapshot's ID to sandbox_create. "+
			"A snapshot outlives its sandbox, but not this session. You may have %d at once.",
		opts.MaxSnapshots), (*session).snapshot)
	add(server, describe("sandbox_fork", "Fork a sandbox", adds,
		"Make independent copies of a sandbox as it is now, to try several things from one state. "+
			"Unless memory is set, each has the files alone: a new shell, and nothing running."), (*session).fork)
	add(server, describe("sandbox_destroy", "Destroy a sandbox or a snapshot", replaces,
		"Destroy a sandbox with its files and processes, or a snapshot. Forks, and whatever else was made from it, are unharmed."), (*session).destroy)
	add(server, describe("sandbox_list", "List sandboxes and snapshots", reads,
		"List this session's sandboxes and snapshots, oldest first."), (*session).list)
}

func describe(name, title string, hints sdk.ToolAnnotations, format string, args ...any) *sdk.Tool {
	hints.Title = title // where older clients look for it
	return &sdk.Tool{Name: name, Title: title, Annotations: &hints, Description: fmt.Sprintf(format, args...)}
}

func origin(req api.CreateRequest) string {
	if req.Snapshot != "" {
		return "a prepared state"
	} else if cmp.Or(req.Image, api.HostImage) == api.HostImage {
		return "a basic set of programs"
	}
	return "the image " + req.Image
}

// createSchema offers a choice of image only where there is one.
func createSchema(images []string) *jsonschema.Schema {
	schema, err := jsonschema.For[createInput](nil)
	if err != nil {
		panic(err)
	}
	schema.Properties["image"].Description = "Another container image to start from. It must match one of: " + strings.Join(images, ", ")
	if len(images) == 0 {
		delete(schema.Properties, "image")
		schema.PropertyOrder = nil
	}
	return schema
}

// shown is an output that a model reads better in another form than JSON.
type shown interface{ show() *sdk.CallToolResult }

func text(words string) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: words}}}
}

func add[In, Out any](server *sdk.Server, tool *sdk.Tool, do func(*session, context.Context, In) (Out, error)) {
	sdk.AddTool(server, tool, func(ctx context.Context, req *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		s := sessionOf(ctx)
		var reporter sync.WaitGroup
		defer reporter.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		if req.Params.GetProgressToken() != nil {
			reporter.Go(func() { reportProgress(ctx, req, s.beat()) })
		}
		out, err := do(s, ctx, in)
		if err != nil {
			return nil, out, explain(err)
		} else if own, ok := any(out).(shown); ok {
			return own.show(), out, nil
		}
		return nil, out, nil
	})
}

// reportProgress keeps a client from giving up on a long command or pull.
func reportProgress(ctx context.Context, req *sdk.CallToolRequest, period time.Duration) {
	for began := time.Now(); ; {
		select {
		case <-time.After(period):
		case <-ctx.Done():
			return
		}
		progress := &sdk.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: time.Since(began).Seconds(), Message: "still working"}
		if req.Session.NotifyProgress(ctx, progress) != nil {
			return
		}
	}
}

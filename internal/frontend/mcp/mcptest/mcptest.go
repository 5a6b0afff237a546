// Package mcptest uses Sandlot's tools through the official SDK's client.
package mcptest

import (
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// Args are a call's arguments.
type Args = map[string]any

// Client is a session that fails its test on any error of the protocol.
type Client struct {
	*sdk.ClientSession
	t *testing.T
}

// Connect opens a session, and closes it when the test ends.
func Connect(t *testing.T, transport sdk.Transport, opts *sdk.ClientOptions) *Client {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, opts).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return &Client{session, t}
}

type bearer string

func (key bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(key))
	return http.DefaultTransport.RoundTrip(r)
}

// HTTP returns a transport that sends key, and does not reconnect.
func HTTP(url, key string) *sdk.StreamableClientTransport {
	return &sdk.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: bearer(key)}, MaxRetries: -1}
}

// Result is what a tool answered.
type Result struct {
	*sdk.CallToolResult
	Text   string
	Fields map[string]any
}

// Call calls the tool sandbox_NAME.
func (c *Client) Call(name string, args Args) Result {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: "sandbox_" + name, Arguments: args})
	if err != nil {
		c.t.Fatalf("%s: %v", name, err)
	}
	fields, _ := result.StructuredContent.(map[string]any)
	return Result{result, result.Content[0].(*sdk.TextContent).Text, fields}
}

// OK makes a call that must succeed.
func (c *Client) OK(name string, args Args) Result {
	c.t.Helper()
	result := c.Call(name, args)
	if result.IsError {
		c.t.Fatalf("%s: %s", name, result.Text)
	}
	return result
}

// Fails makes a call that must be a tool error with all of the phrases.
func (c *Client) Fails(name string, args Args, phrases ...string) {
	c.t.Helper()
	result := c.Call(name, args)
	for _, phrase := range phrases {
		if !result.IsError || !strings.Contains(result.Text, phrase) {
			c.t.Errorf("%s %.200v: got %.300q (an error: %v), want an error with %q", name, args, result.Text, result.IsError, phrase)
		}
	}
}

// Create returns the ID of a new sandbox.
func (c *Client) Create(args Args) string {
	c.t.Helper()
	return c.OK("create", args).Fields["sandbox_id"].(string)
}

// Snapshot returns the ID of a new snapshot.
func (c *Client) Snapshot(id string) string {
	c.t.Helper()
	return c.OK("snapshot", Args{"sandbox_id": id}).Fields["snapshot_id"].(string)
}

// Fork returns the ID of the first copy.
func (c *Client) Fork(args Args) string {
	c.t.Helper()
	return c.OK("fork", args).Fields["sandboxes"].([]any)[0].(map[string]any)["sandbox_id"].(string)
}

// Prints runs a command, and checks what the model reads.
func (c *Client) Prints(id, command, want string) {
	c.t.Helper()
	if got := c.OK("run", Args{"sandbox_id": id, "command": command}).Text; got != want {
		c.t.Errorf("%s: got %q, want %q", command, got, want)
	}
}

// Work does an agent's usual round with every tool. It leaves two sandboxes and a snapshot.
func (c *Client) Work() {
	c.t.Helper()
	id := c.Create(nil)
	c.OK("write", Args{"sandbox_id": id, "path": "/work/sum.sh", "content": "echo $((6 + 7))\n"})
	saved := c.Snapshot(id)
	c.OK("edit", Args{"sandbox_id": id, "path": "/work/sum.sh", "old_string": "+", "new_string": "*"})
	c.Prints(id, "cd /work; script=sum.sh", "[exit status 0]")
	c.Prints(id, "sh $script", "42\n")

	fork := c.Fork(Args{"sandbox_id": id})
	c.OK("edit", Args{"sandbox_id": fork, "path": "/work/sum.sh", "old_string": "7", "new_string": "8"})
	c.Prints(fork, "sh /work/sum.sh", "48\n")
	if got := c.OK("read", Args{"sandbox_id": id, "path": "/work/sum.sh"}).Text; got != "echo $((6 * 7))\n" {
		c.t.Errorf("the fork's source has %q", got)
	}

	c.OK("destroy", Args{"sandbox_id": id})
	restored := c.Create(Args{"snapshot_id": saved})
	c.Prints(restored, "sh /work/sum.sh", "13\n")
	list := c.OK("list", nil)
	if len(list.Fields["sandboxes"].([]any)) != 2 || !strings.Contains(list.Text, restored) || !strings.Contains(list.Text, saved) {
		c.t.Errorf("the list is %s", list.Text)
	}
}

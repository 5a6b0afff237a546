package client

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// DrainNode closes a node to new sandboxes, and has the cluster move what it holds. It returns at once: repeat it to follow the drain.
func (c *Client) DrainNode(ctx context.Context, nodeID string, req api.DrainRequest) (*api.Drain, error) {
	return post[api.Drain](ctx, c, "/v1/nodes/"+segment(nodeID)+"/drain", req)
}

// Restore starts a lost node's sandbox on another, under the same ID, from its latest periodic snapshot in the tier repository.
func (c *Client) Restore(ctx context.Context, id string, req api.RestoreRequest) (*api.Sandbox, error) {
	return post[api.Sandbox](ctx, c, sandboxPath(id)+"/restore", req)
}

package client

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// followProgress posts a request whose reply is lines of progress, and then one result or error. A retry's progress starts again.
func followProgress[Event, Result any](
	ctx context.Context, c *Client, path string, req any, progress func(api.PullProgress), fields func(Event) (*api.PullProgress, *Result, *api.Error),
) (result *Result, err error) {
	r := request{method: http.MethodPost, path: path, json: req}
	handle := func(line []byte) (bool, error) {
		var event Event
		if err := json.Unmarshal(line, &event); err != nil {
			return true, malformedReply(err)
		}
		step, last, failure := fields(event)
		if failure != nil {
			return true, failure
		}
		if result = last; step != nil && progress != nil {
			progress(*step)
		}
		return result != nil, nil
	}
	err = c.retry(ctx, &r, func() error { return c.follow(ctx, &r, handle) })
	return result, err
}

package e2b

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const maxPage = 100

func (c *call) list() error {
	found, err := c.findSandboxes(cmp.Or(strings.Join(c.r.URL.Query()["state"], ","), stateRunning+","+statePaused))
	if err == nil {
		found, err = page(c, found, func(d detail) string { return service.Position(d.StartedAt, d.SandboxID) })
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, found)
}

// listRunning is the older route, which has no pages.
func (c *call) listRunning() error {
	found, err := c.findSandboxes(stateRunning)
	if err != nil {
		return err
	}
	slices.Reverse(found)
	return c.reply(http.StatusOK, found)
}

// findSandboxes returns those that the query asks for, oldest first.
func (c *call) findSandboxes(stateList string) ([]detail, error) {
	query, states := c.r.URL.Query(), strings.Split(stateList, ",")
	if slices.ContainsFunc(states, func(state string) bool { return state != stateRunning && state != statePaused }) {
		return nil, invalid("state must be running, paused or both, not %.64q", stateList)
	}
	labels, err := parseMetadataFilter(query.Get("metadata"))
	if err != nil {
		return nil, err
	}
	var since time.Time
	if text := query.Get("startedAfter"); text != "" {
		if since, err = time.Parse(time.RFC3339, text); err != nil {
			return nil, invalid("startedAfter must be an RFC 3339 time, not %.64q", text)
		}
	}
	found, template := []detail{}, query.Get("template")
	for box, err := range sandboxesOf(c.ctx, c.svc, labels) {
		if err != nil {
			return nil, err
		} else if slices.Contains(states, stateOf(box)) && !box.CreatedAt.Before(since) && (template == "" || isOfTemplate(templateOf(box), template)) {
			found = append(found, c.detailOf(box))
		}
	}
	return found, nil
}

// sandboxesOf yields those with the labels, oldest first. It leaves out the ones that another API made,
// so that a program that kills all it lists spares them.
func sandboxesOf(ctx context.Context, svc service.Service, labels map[string]string) iter.Seq2[*api.Sandbox, error] {
	req := api.ListRequest{Labels: map[string]string{labelFormat: format}, Limit: api.MaxPageSize}
	maps.Copy(req.Labels, labels)
	return func(yield func(*api.Sandbox, error) bool) {
		for {
			list, err := svc.List(ctx, req)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range list.Sandboxes {
				if box := &list.Sandboxes[i]; box.State != api.StateLost && !yield(box, nil) {
					return
				}
			}
			if req.Cursor = list.Next; list.Next == "" {
				return
			}
		}
	}
}

// parseMetadataFilter undoes the two encodings that the SDKs put beneath the query's own.
func parseMetadataFilter(text string) (map[string]string, error) {
	wanted := map[string]string{}
	malformed := invalid("metadata must be key=value pairs, joined by & and escaped, not %.200q", text)
	text, err := url.QueryUnescape(text)
	if err != nil {
		return nil, malformed
	}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '&' }) {
		key, value, found := strings.Cut(pair, "=")
		key, errKey := url.QueryUnescape(key)
		value, errValue := url.QueryUnescape(value)
		if !found || errKey != nil || errValue != nil {
			return nil, malformed
		}
		wanted[key] = value
	}
	return wanted, nil
}

// A page's token is a service.Position.
var positionForm = pattern.Lazy(`^[0-9a-f]{16}-.`)

// page takes the query's page of items, which are oldest first, and announces the next.
func page[T any](c *call, items []T, positionOf func(T) string) ([]T, error) {
	query, onward := c.r.URL.Query(), 1
	limit, err := c.queryNumber("limit", maxPage, 1, 1<<31)
	if err != nil {
		return nil, err
	}
	if order := query.Get("order"); order == "" || order == "desc" {
		slices.Reverse(items)
		onward = -1
	} else if order != "asc" {
		return nil, invalid("order must be asc or desc, not %.64q", order)
	}
	if token := query.Get("nextToken"); positionForm().MatchString(token) {
		items = slices.DeleteFunc(items, func(item T) bool { return strings.Compare(positionOf(item), token) != onward })
	} else if token != "" {
		return nil, invalid("nextToken %.64q is not that of an earlier page", token)
	}
	if size := int(min(limit, maxPage)); len(items) > size {
		items = items[:size]
		c.w.Header().Set("X-Next-Token", positionOf(items[size-1]))
	}
	return items, nil
}

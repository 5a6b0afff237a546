package gateway

import (
	"cmp"
	"context"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
)

// A node numbers its own findings, so a gateway's cursor has one for each node that has more: NODE.CURSOR_NODE.CURSOR.

// firstFinding is the cursor at which a node starts, without judging its sandboxes once more.
const firstFinding = "0"

// Findings merges the nodes' by time, and leaves out those of nodes that are down.
func (g *Gateway) Findings(ctx context.Context, req api.FindingsRequest) (*api.FindingList, error) {
	cursors := map[string]string{}
	for part := range strings.SplitSeq(req.Cursor, "_") {
		node, cursor, _ := strings.Cut(part, ".")
		if cursors[node] = cursor; cursor == "" && req.Cursor != "" {
			return nil, api.Errorf(api.CodeInvalidRequest, "cursor %.64q is not the next of an earlier page", req.Cursor)
		}
	}
	page := func(m *member, cursor string, limit int) (*api.FindingList, error) {
		part := req
		part.Cursor, part.Limit = cursor, limit
		return m.Findings(ctx, part)
	}
	answers, err := gather(ctx, g, func(m *member) (*api.FindingList, error) {
		if req.Cursor != "" && cursors[m.id] == "" {
			return new(api.FindingList), nil
		}
		return page(m, cursors[m.id], req.Limit)
	})
	if err != nil {
		return nil, err
	}
	findings, taken := oldestFindings(answers, cmp.Or(req.Limit, api.DefaultPageSize))
	var next []string
	for i, a := range answers {
		cursor, rest := cmp.Or(cursors[a.from.id], firstFinding), a.value
		if taken[i] == 0 && len(rest.Findings) > 0 {
			rest.Next = cursor
		} else if taken[i] < len(rest.Findings) { // only the node can say where that many end
			if rest, err = page(a.from, cursor, taken[i]); err != nil {
				return nil, err
			}
		}
		if rest.Next != "" {
			next = append(next, a.from.id+"."+rest.Next)
		}
	}
	return &api.FindingList{Findings: findings, Next: strings.Join(next, "_")}, nil
}

// oldestFindings takes from the front of each page, and says how many.
func oldestFindings(pages []answer[*api.FindingList], limit int) (findings []api.Finding, taken []int) {
	findings, taken = []api.Finding{}, make([]int, len(pages))
	for len(findings) < limit {
		from := -1
		for i, page := range pages {
			if rest := page.value.Findings[taken[i]:]; len(rest) > 0 && (from < 0 || rest[0].Time.Before(pages[from].value.Findings[taken[from]].Time)) {
				from = i
			}
		}
		if from < 0 {
			break
		}
		findings = append(findings, pages[from].value.Findings[taken[from]])
		taken[from]++
	}
	return findings, taken
}

package node

import (
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// Get returns a sandbox's record.
func (n *Node) Get(_ context.Context, id string) (*api.Sandbox, error) {
	s, err := n.find(id)
	if err != nil {
		return nil, err
	}
	return s.view(), nil
}

// List returns a page of sandboxes, oldest first.
func (n *Node) List(_ context.Context, req api.ListRequest) (*api.SandboxList, error) {
	found := slices.DeleteFunc(n.all(), func(s *sandbox) bool { return !s.matches(api.Selector{Job: req.Job, Labels: req.Labels}) })
	found, next, err := page(found, req.Limit, req.Cursor, func(s *sandbox) string { return service.Position(s.record.Load().Sandbox.CreatedAt, s.id) })
	if err != nil {
		return nil, err
	}
	list := &api.SandboxList{Sandboxes: make([]api.Sandbox, len(found)), Next: next}
	for i, s := range found {
		list.Sandboxes[i] = *s.view()
	}
	return list, nil
}

// page returns the first items after the cursor, in order of position.
func page[T any](items []T, limit int, cursor string, positionOf func(T) string) (found []T, next string, _ error) {
	if err := checkRange("limit", limit, 1, api.MaxPageSize); err != nil {
		return nil, "", err
	}
	setDefault(&limit, api.DefaultPageSize)
	if cursor != "" && !isPosition(cursor) {
		return nil, "", invalid("cursor %.64q is not the next of an earlier page", cursor)
	}
	later := map[string]T{}
	for _, item := range items {
		if position := positionOf(item); position > cursor {
			later[position] = item
		}
	}
	positions := slices.Sorted(maps.Keys(later))
	if len(positions) > limit {
		positions, next = positions[:limit], positions[limit-1]
	}
	for _, position := range positions {
		found = append(found, later[position])
	}
	return found, next, nil
}

func isPosition(text string) bool {
	stamp, id, _ := strings.Cut(text, "-")
	_, err := hex.DecodeString(stamp)
	return err == nil && len(stamp) == 16 && id != ""
}

func (s *sandbox) matches(which api.Selector) bool {
	view := &s.record.Load().Sandbox
	return s.visible() && (which.Job == "" || which.Job == view.Job) && hasLabels(view.Labels, which.Labels)
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if have, found := labels[key]; !found || have != value {
			return false
		}
	}
	return true
}

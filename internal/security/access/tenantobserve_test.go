package access

import (
	"context"
	"slices"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

type missingNodes struct{ service.Service }

func (missingNodes) Logs(context.Context, api.LogsRequest) (*api.LogList, error) {
	return &api.LogList{Missing: []string{"abcdef", "node-3.internal:7070"}}, nil
}

func TestAProjectLearnsNoAddressFromItsLog(t *testing.T) {
	list, err := (&tenant{all: missingNodes{}, id: "team", name: "team"}).Logs(t.Context(), api.LogsRequest{})
	if err != nil || !slices.Equal(list.Missing, []string{"abcdef", "unknown"}) {
		t.Errorf("got %+v, %v", list, err)
	}
}

package node

import (
	"cmp"
	"context"
	"log/slog"
	"path/filepath"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/observe/logs"
)

func (n *Node) openLog() {
	n.lines = logs.NewStore(filepath.Join(n.cfg.DataDir, "logs"), cmp.Or(n.cfg.LogBudgetBytes, logs.DefaultBudgetBytes))
	n.log = logs.Tee(n.cfg.Logger, "", n.lines.Add, n.cfg.ExportLog).With("node", n.data.nodeID)
}

// Logger returns the one whose lines Logs finds, for the servers in front of the node.
func (n *Node) Logger() *slog.Logger { return n.log }

// ID returns the node's.
func (n *Node) ID() string { return n.data.nodeID }

// Logs returns a page of the node's log.
func (n *Node) Logs(ctx context.Context, req api.LogsRequest) (*api.LogList, error) {
	query, err := logs.NewQuery(req)
	if err != nil {
		return nil, err
	}
	return n.lines.Search(ctx, query)
}

// logFor writes a line that the sandbox's project may read. An error among the attributes loses the sandbox's secrets.
func (n *Node) logFor(s *sandbox, level slog.Level, message string, attrs ...any) {
	for i, attr := range attrs {
		if err, isError := attr.(error); isError {
			attrs[i] = s.secrets.Load().redactor().Text(err.Error())
		}
	}
	n.log.Log(context.Background(), level, message, append([]any{"sandbox", s.id, "job", s.job(), "project", s.project()}, attrs...)...)
}

// withoutSecrets takes them out of a guest's internal error, which front ends and gateways log. It may quote a path or a command.
func (s *sandbox) withoutSecrets(err error) error {
	if api.CodeOf(err) != api.CodeInternal {
		return err
	}
	if text := s.secrets.Load().redactor().Text(err.Error()); text != err.Error() {
		return api.Errorf(api.CodeInternal, "%s", text)
	}
	return err
}

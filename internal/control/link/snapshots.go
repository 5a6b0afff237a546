package link

import "github.com/sandlot-rl/sandlot/api"

// The routes by which a snapshot works on every node.
const (
	// FindSnapshotRoute takes an ID or a name.
	FindSnapshotRoute Route[string, Held]           = "find-snapshot"
	CopySnapshotRoute Route[SnapshotCopy, struct{}] = "copy-snapshot"
	// DropCopyRoute takes an ID, and leaves a snapshot that the node keeps.
	DropCopyRoute Route[string, struct{}] = "drop-snapshot-copy"
	// ForkRoute makes some of a fork's children, and ForkedRoute tells its source that all are made, or none.
	ForkRoute   Route[Fork, api.Batch] = "fork"
	ForkedRoute Route[Fork, struct{}]  = "forked"
)

// Held is what a node has of a snapshot.
type Held struct {
	// Snapshot is nil if it has nothing.
	Snapshot *api.Snapshot `json:"snapshot,omitempty"`
	// Keeper is the ID of the node that keeps it, which is another if this is a copy.
	Keeper    string `json:"keeper,omitempty"`
	ChosenTTL bool   `json:"chosen_ttl,omitempty"`
	// Shape is that of its source.
	Shape Shape `json:"shape,omitzero"`
}

// Shape is what decides where a sandbox, or one like it, can go.
type Shape struct {
	// Sandbox has the size, runtime, class and labels, and names no image.
	Sandbox api.CreateRequest `json:"sandbox"`
	// Bound says that it has a volume of its host.
	Bound     bool `json:"bound,omitempty"`
	Encrypted bool `json:"encrypted,omitempty"`
}

// SnapshotCopy has a node list a snapshot as Held says. If it lacks the snapshot it fetches that From another, or with no such node does nothing.
type SnapshotCopy struct {
	Held
	From Member `json:"from,omitzero"`
	// GiveUp lets the node that keeps it make do with a copy.
	GiveUp bool `json:"give_up,omitempty"`
}

// Fork is one of a sandbox on the node Source. All with one Token start from the same instant.
type Fork struct {
	SandboxID string          `json:"sandbox_id"`
	Source    Member          `json:"source"`
	Token     string          `json:"token"`
	Request   api.ForkRequest `json:"request"`
}

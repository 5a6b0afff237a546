package link

import (
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// The routes by which sandboxes change nodes, and are found again.
const (
	LocateRoute Route[Locate, Location] = "locate"
	// ResidentsRoute lists a node's sandboxes, and MoveRoute has it hand one over.
	ResidentsRoute Route[struct{}, []Resident] = "residents"
	MoveRoute      Route[Move, struct{}]       = "move"

	// BackupRoute reads what the tier repository has of a sandbox, and RestoreRoute starts that.
	BackupRoute  Route[string, Backup]    = "backup"
	RestoreRoute Route[Restore, Restored] = "restore"

	// LearnRoute tells a node where sandboxes are. It ends its own copies of an earlier term.
	LearnRoute Route[[]Whereabouts, struct{}] = "learn"
	// FencesRoute returns what the node with that ID has yet to learn, and UnfenceRoute says that it has.
	FencesRoute  Route[string, []Whereabouts] = "fences"
	UnfenceRoute Route[Unfence, struct{}]     = "unfence"
)

// Whereabouts says which node has a sandbox in one term. Each change of nodes begins a higher term, and the highest counts.
type Whereabouts struct {
	SandboxID string `json:"sandbox_id"`
	Term      int64  `json:"term"`
	// Node is empty for a sandbox that was destroyed while it was lost.
	Node string `json:"node,omitempty"`
	// Against has the nodes that were out of reach, and may still have a copy of an earlier term.
	Against []string `json:"against,omitempty"`
}

// Locate asks for a sandbox. With Use it first waits for any move, and then counts as a use, so that none begins at once.
type Locate struct {
	SandboxID string `json:"sandbox_id"`
	Use       bool   `json:"use,omitempty"`
}

// Location is what one node knows of a sandbox. Its Term is zero if that has never changed nodes.
type Location struct {
	Whereabouts
	// Here says that it serves the sandbox, and Leaving that it has yet to hear whether Node has taken it.
	Here    bool `json:"here,omitempty"`
	Leaving bool `json:"leaving,omitempty"`
	// Interrupted says that the sandbox went with a crash of this node's host.
	Interrupted bool  `json:"interrupted,omitempty"`
	Shape       Shape `json:"shape,omitzero"`
}

// Resident is a sandbox as the planner of moves sees it.
type Resident struct {
	ID        string        `json:"id"`
	Image     string        `json:"image"`
	State     api.State     `json:"state"`
	Shape     Shape         `json:"shape"`
	UsedBytes int64         `json:"used_bytes"`
	Idle      time.Duration `json:"idle"`
	// Stays, unless nil, is why it cannot move now. Failure is why it last did not.
	Stays   *api.Error `json:"stays,omitempty"`
	Failure *api.Error `json:"failure,omitempty"`
}

// Move is refused if the sandbox runs and has not been idle for MinIdle.
type Move struct {
	SandboxID string        `json:"sandbox_id"`
	From      Member        `json:"from"`
	To        Member        `json:"to"`
	MinIdle   time.Duration `json:"min_idle"`
}

// Backup is a sandbox's latest snapshot in the tier repository, and where it was then.
type Backup struct {
	Whereabouts
	Shape  Shape `json:"shape"`
	Memory bool  `json:"memory,omitempty"`
}

// Restore begins that term on the node that is called.
type Restore struct {
	Whereabouts
	Request api.RestoreRequest `json:"request"`
}

// Restored has the term that a Restore has begun, which for a repeat is the first one's.
type Restored struct {
	Whereabouts
	Sandbox api.Sandbox `json:"sandbox"`
}

// Unfence says that Node has learnt these.
type Unfence struct {
	Node   string        `json:"node"`
	Learnt []Whereabouts `json:"learnt"`
}

// ErrNoBackup is for a sandbox that cannot be restored, or is another project's.
func ErrNoBackup(sandboxID string) error {
	return api.Errorf(api.CodeSnapshotNotFound, "the tier repository has no periodic snapshot of sandbox %.64q", sandboxID)
}

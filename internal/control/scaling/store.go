package scaling

import "context"

// DefaultPool has the nodes that name no pool.
const DefaultPool = "default"

// Store is where pools are set up, and where an autoscaler reads what they should be. Only the leader calls it.
type Store interface {
	// Pools returns the settings by name, from memory. A pool that has nodes and is not among them has the zero Pool.
	Pools() map[string]Pool
	// Load returns what Save was last given for the pool, which is under 200 KiB, or nil.
	Load(ctx context.Context, pool string) ([]byte, error)
	// Save and Publish should pass over a pool that they have no place for.
	Save(ctx context.Context, pool string, state []byte) error
	// Publish is called when a Report's counts or lists change, and otherwise once a minute.
	Publish(ctx context.Context, pool string, report Report) error
}

// Report is a Decision, and the nodes that it was made for.
type Report struct {
	Decision
	Nodes, Sandboxes int
}

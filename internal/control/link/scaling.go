package link

import "time"

// WarmRoute has a node keep more blanks than it was set up to.
const WarmRoute Route[Warm, struct{}] = "warm"

// Warm lapses, so that a node which no leader reaches goes back to its own setting.
type Warm struct {
	Blanks int           `json:"blanks"`
	For    time.Duration `json:"for"`
}

// ScalerStateRoute keeps a pool's state in a node's memory. Given no State, it returns the one kept.
const ScalerStateRoute Route[ScalerState, ScalerState] = "scaler-state"

// ScalerState is what one leader leaves the next, in a cluster without Kubernetes.
type ScalerState struct {
	Pool    string    `json:"pool"`
	State   []byte    `json:"state,omitempty"`
	SavedAt time.Time `json:"saved_at,omitzero"`
}

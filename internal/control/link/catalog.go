package link

import (
	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/catalog"
)

// CatalogRoute exchanges entries of the catalog. When it returns, the node serves nothing that those of the request have replaced.
const CatalogRoute Route[CatalogRequest, CatalogReply] = "catalog"

// CatalogRequest has what the node may lack.
type CatalogRequest struct {
	Entries []catalog.Entry `json:"entries,omitempty"`
	// Since is the State of the node's last reply.
	Since catalog.State `json:"since"`
	// Nodes, if any, are those that the gateway reaches, of which the node's Roster may have yet to hear.
	Nodes []Member `json:"nodes,omitempty"`
}

// CatalogReply has what the gateway may lack.
type CatalogReply struct {
	Entries []catalog.Entry `json:"entries,omitempty"`
	State   catalog.State   `json:"state"`
}

// Keepers is how many nodes keep each image or task that no registry has: those that Rank puts first for its key.
const Keepers = 2

// Each of these takes an image's name.
const (
	// KnowsImageRoute reports whether the name, spelt as in listings, is of an image on the node or in its catalog.
	KnowsImageRoute Route[string, bool] = "knows-image"
	// HoldsImageRoute reports whether the node has the image itself.
	HoldsImageRoute Route[string, bool] = "holds-image"
	// CheckRemovalRoute fails as the image's removal would.
	CheckRemovalRoute Route[string, struct{}] = "check-removal"
)

// KeepRoute returns once the node has its own copy of an image or a task that another has made.
const KeepRoute Route[catalog.Key, struct{}] = "keep"

// RolloutPlanRoute takes a task's ID, and returns the image and the size of its rollouts.
const RolloutPlanRoute Route[string, api.CreateRequest] = "rollout-plan"

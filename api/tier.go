package api

// Tier says where an image or a snapshot is kept. The page cache holds the parts of either that were read lately.
type Tier string

// The tiers.
const (
	TierDisk Tier = "disk"
	// TierRegistry means that the next use first fetches some or all of it.
	TierRegistry Tier = "registry"
)

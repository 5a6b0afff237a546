package access

import (
	"fmt"
	"strings"
)

// claims are the names that a project has given images, and not removed.
// A claim outlasts its image, so that the name never comes to mean somebody else's.
type claims struct {
	store     Store
	projectID string
}

func claimOf(image string) string { return hashOf(strings.TrimSuffix(image, ":latest")) }

func (c claims) has(image string) (bool, error) {
	if c.store == nil { // see BuildScope
		return false, nil
	}
	return c.store.HasClaim(c.projectID, claimOf(image))
}

func (c claims) add(image string) error {
	if err := c.store.AddClaim(c.projectID, claimOf(image)); err != nil {
		return fmt.Errorf("record the image's name: %w", err)
	}
	return nil
}

// drop reports whether there was a claim.
func (c claims) drop(image string) (bool, error) {
	if claimed, err := c.has(image); !claimed {
		return false, err
	}
	return true, c.store.DropClaim(c.projectID, claimOf(image))
}

package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/durable"
)

// claims is a folder with an empty file for each name that a project has given an image, and not removed.
// A claim outlasts its image, so that the name never comes to mean somebody else's.
type claims string

func (d *Directory) claimsOf(projectID string) claims {
	return claims(filepath.Join(d.dir, "images", projectID))
}

func (c claims) path(image string) string {
	return filepath.Join(string(c), hashOf(strings.TrimSuffix(image, ":latest")))
}

func (c claims) has(image string) (bool, error) {
	_, err := os.Lstat(c.path(image))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// add returns once the claim would survive a power cut.
func (c claims) add(image string) error {
	dir := string(c)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = errors.Join(writeSynced(c.path(image), 0, nil), durable.Sync(dir), durable.Sync(dir+"/.."), durable.Sync(dir+"/../.."))
	}
	if err != nil {
		return fmt.Errorf("record the image's name: %w", err)
	}
	return nil
}

// drop reports whether there was a claim.
func (c claims) drop(image string) (bool, error) {
	if err := os.Remove(c.path(image)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, durable.Sync(string(c))
}

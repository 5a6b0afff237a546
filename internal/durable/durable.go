// Package durable makes files outlast a power cut.
package durable

import (
	"errors"
	"os"
)

// Sync writes out a file's contents, or a directory's entries.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

package cli

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/cli/configfile"
	"github.com/sandlot-rl/sandlot/internal/security/access"
)

const keyFileName = "api-key"

// readKey puts the key of --api-key-file, if that is given, where all that needs it looks.
func (d *door) readKey() error {
	key, err := d.keyFromFile()
	if key == "" {
		return err
	}
	return os.Setenv("SANDLOT_API_KEY", key)
}

func (d *door) keyFromFile() (string, error) {
	if d.apiKeyFile == "" {
		return "", nil
	}
	stored, err := configfile.Read(d.apiKeyFile)
	if err == nil {
		stored, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), stored)
	}
	if err != nil {
		return "", api.Errorf(api.CodeInvalidRequest, "--api-key-file: %w", err)
	}
	key := strings.TrimSpace(string(stored))
	if key == "" || key != printable(key) {
		return "", api.Errorf(api.CodeInvalidRequest, "--api-key-file must name a file with the key on one line, which %s is not", d.apiKeyFile)
	}
	return key, nil
}

// adminKey returns SANDLOT_API_KEY, or else the stored key and its file, made if missing.
// The caller holds the data directory.
func adminKey(dataDir string) (key, file string, err error) {
	if key = strings.TrimSpace(os.Getenv("SANDLOT_API_KEY")); key != "" {
		return key, "", nil
	}
	file = filepath.Join(dataDir, keyFileName)
	stored, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		key = access.KeyPrefix + hex.EncodeToString([]byte(rand.Text()))
		return key, file, writeDurably(file, key+"\n")
	}
	if err != nil {
		return "", "", err
	}
	if key = strings.TrimSpace(string(stored)); key == "" {
		return "", "", fmt.Errorf("%s is empty; remove it to get a new key", file)
	}
	return key, file, nil
}

// writeDurably makes a file with mode 0600 that a power cut leaves whole or absent.
func writeDurably(path, text string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	aside, err := os.CreateTemp(dir.Name(), filepath.Base(path))
	if err != nil {
		return err
	}
	defer os.Remove(aside.Name())
	_, err = aside.WriteString(text)
	if err := errors.Join(err, aside.Sync(), aside.Close()); err != nil {
		return err
	}
	if err := os.Rename(aside.Name(), path); err != nil {
		return err
	}
	return dir.Sync()
}

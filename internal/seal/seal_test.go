package seal

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

var hexKey = strings.Repeat("0123456789abcdef", 4)

func load(t *testing.T, text string, mode os.FileMode) (*Key, error) {
	path := filepath.Join(t.TempDir(), "key")
	if os.WriteFile(path, []byte(text), 0o600) != nil || os.Chmod(path, mode) != nil {
		t.Fatal("could not write the key")
	}
	return LoadKey(path)
}

func TestAKeyFileReadsAlikeHoweverItWasSaved(t *testing.T) {
	key, _ := load(t, hexKey, 0o600)
	sealed := key.Seal("test", []byte("plain"))
	for _, text := range []string{hexKey + "\n", hexKey + "\r\n\r\n", "\uFEFF" + hexKey, "  " + hexKey + " \t"} {
		same, err := load(t, text, 0o640)
		if plain, _ := same.Open("test", sealed); string(plain) != "plain" {
			t.Errorf("%q opens %q: %v", text, plain, err)
		}
	}
	for text, mode := range map[string]os.FileMode{"": 0o600, "short\n": 0o600, strings.Repeat(hexKey, 100): 0o600, hexKey: 0o644} {
		if _, err := load(t, text, mode); api.CodeOf(err) != api.CodeKeyUnavailable {
			t.Errorf("%.20q with mode %v: got %v", text, mode, err)
		}
	}
}

func TestOnlyTheSameKeyPurposeAndBytesOpen(t *testing.T) {
	key, _ := load(t, hexKey, 0o600)
	other, _ := load(t, hexKey+"x", 0o600)
	sealed := key.Seal("test", []byte("plain"))
	refuses := func(k *Key, purpose string, sealed []byte) {
		if plain, err := k.Open(purpose, sealed); api.CodeOf(err) != api.CodeKeyUnavailable {
			t.Errorf("%x opened as %q, %v", sealed, plain, err)
		}
	}
	refuses(nil, "test", sealed)
	refuses(other, "test", sealed)
	refuses(key, "else", sealed)
	for i := range sealed {
		refuses(key, "test", sealed[:i])
		sealed[i] ^= 1
		refuses(key, "test", sealed)
		sealed[i] ^= 1
	}
	if string(sealed) == string(key.Seal("test", []byte("plain"))) {
		t.Error("two seals are the same")
	}
}

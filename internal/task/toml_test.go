package task

import (
	"fmt"
	"strings"
	"testing"
)

func TestAPastedCharacterIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"[task]\nname =\u00a0'a'":     "line 2, column 7: U+00A0",
		"source = 'é'\nversion = “1”": "line 2, column 11: U+201C '“'",
	} {
		if _, err := ParseSpec([]byte(text), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

package configfile

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// An empty allow-source must not pass for a closed door.
var errEmpty = errors.New("is empty: give a value, or remove the setting")

var (
	switches = map[string]string{"yes": "true", "on": "true", "true": "true", "no": "false", "off": "false", "false": "false"}
	// Flags would read these as octal.
	leadingZero = pattern.Lazy(`^[+-]?0[0-9_]+$`)
)

// take fills Values from what the file has. Its errors follow the key's name.
func (s *Setting) take(written any, flag *pflag.Flag, dir string) error {
	placeholder, _ := pflag.UnquoteUsage(flag)
	_, isSlice := flag.Value.(pflag.SliceValue)
	items := []any{written}
	switch written := written.(type) {
	case string:
		if flag.Value.Type() == "stringSlice" { // whose flag would keep a space after a comma
			items = nil
			for item := range strings.SplitSeq(written, ",") {
				items = append(items, item)
			}
		}
	case []any:
		if !isSlice && !strings.Contains(flag.Usage, "(repeatable") {
			return errors.New("takes one value, not a list")
		}
		items = written
	case map[string]any:
		if placeholder != "KEY=VALUE" {
			return errors.New("takes no settings of its own: put a value that has a colon and a space in quotes")
		}
		items = nil
		for _, key := range slices.Sorted(maps.Keys(written)) {
			value, isText := written[key].(string)
			if !isText {
				return fmt.Errorf("needs one value for %.64q", key)
			}
			items = append(items, key+"="+value)
		}
	}
	if len(items) == 0 {
		return errEmpty
	}
	for _, item := range items {
		text, isText := item.(string)
		if item != nil && !isText {
			return errors.New("takes a list of plain values: put one that has a colon and a space in quotes")
		}
		value, err := normalize(text, flag)
		if err == nil && isPath(flag.Name, placeholder, value) {
			value, err = absolute(value, dir)
		}
		if err != nil {
			return err
		}
		s.Values = append(s.Values, value)
	}
	return nil
}

func normalize(text string, flag *pflag.Flag) (string, error) {
	text = strings.TrimSpace(text)
	for _, r := range text {
		if !unicode.IsPrint(r) || r > unicode.MaxASCII && unicode.Is(unicode.Quotation_Mark, r) {
			return "", fmt.Errorf("has the character %U, in %.64q: use plain spaces and straight quotes", r, text)
		}
	}
	switch kind := flag.Value.Type(); {
	case text == "":
		return "", errEmpty
	case kind == "bool" && switches[strings.ToLower(text)] != "":
		return switches[strings.ToLower(text)], nil
	case strings.Contains(kind, "int") && leadingZero().MatchString(text):
		return "", fmt.Errorf("must have no leading zero, as %.64q has", text)
	}
	return text, nil
}

// isPath goes by a flag's help. A program's bare name is left to be found on PATH, and a cgroup is no file.
func isPath(name, placeholder, value string) bool {
	return placeholder == "FILE" || strings.HasPrefix(placeholder, "DIR") || placeholder == "PATH" && name != "cgroup" && strings.Contains(value, "/")
}

// absolute keeps a path from depending on where a command is run.
func absolute(path, dir string) (string, error) {
	switch {
	case strings.HasPrefix(path, "$") || strings.Contains(path, "${"):
		return "", fmt.Errorf("has a variable, in %.64q, and none is expanded here", path)
	case path == "~" || strings.HasPrefix(path, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("starts with ~: %w", err)
		}
		return home + path[1:], nil
	case filepath.IsAbs(path):
		return path, nil
	}
	return filepath.Join(dir, path), nil
}

// Set gives the flag its value, as a command line would.
func (s Setting) Set(flag *pflag.Flag) error {
	if slice, isSlice := flag.Value.(pflag.SliceValue); isSlice {
		if err := slice.Replace(slices.Clone(s.Values)); err != nil {
			return fmt.Errorf("cannot be that: %w", err)
		}
		return nil
	}
	for _, value := range s.Values {
		if err := flag.Value.Set(value); err != nil {
			return Refusal(flag.Value.Type(), value, err)
		}
	}
	return nil
}

// Refusal rewords what strconv says of a value for a flag of that type. It follows the flag's name.
func Refusal(kind, value string, err error) error {
	wanted := "a number such as 0.5"
	switch {
	case errors.Is(err, strconv.ErrRange):
		wanted = "a smaller number"
	case !errors.Is(err, strconv.ErrSyntax):
		return fmt.Errorf("cannot be %.64q: %w", value, err)
	case kind == "bool":
		wanted = "true or false"
	case strings.HasPrefix(kind, "uint"):
		wanted = "a whole number from 0 up"
	case strings.HasPrefix(kind, "int"):
		wanted = "a whole number"
	}
	return fmt.Errorf("must be %s, not %.64q", wanted, value)
}

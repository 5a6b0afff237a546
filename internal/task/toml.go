package task

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sandlot-rl/sandlot/internal/pattern"
	"github.com/sandlot-rl/sandlot/internal/suggest"
)

// decodeText drops a byte-order mark, and heeds one that says UTF-16.
func decodeText(data []byte) string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	return string(text)
}

// table is a part of task.toml. Reading it notes the first error, and the keys that were asked for.
type table struct {
	name   string // with a final dot, unless it is the top
	values map[string]any
	asked  []string
	file   *document
}

type document struct {
	tables []*table
	err    error
}

// maxNesting bounds the recursion of the TOML parser, which has no limit of its own.
const maxNesting = 10_000

func parseDocument(data []byte) (*table, error) {
	text, top := decodeText(data), &table{file: new(document)}
	if strings.Count(text, "[")+strings.Count(text, "{") > maxNesting {
		return nil, invalid("task.toml has over %d brackets", maxNesting)
	}
	if err := toml.Unmarshal([]byte(text), &top.values); err != nil {
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := at.Position()
			return nil, invalid("task.toml, line %d, column %d: %s", line, column, syntaxFault(err, strings.Split(text, "\n"), line, column))
		}
		return nil, invalid("task.toml: %s", strings.TrimPrefix(err.Error(), "toml: "))
	}
	top.file.tables = []*table{top}
	return top, nil
}

// syntaxFault names a pasted character, such as a curly quote, of which the parser would name only the first byte.
func syntaxFault(err error, lines []string, line, column int) string {
	if line >= 1 && line <= len(lines) && column >= 1 && column <= len(lines[line-1]) {
		if found, size := utf8.DecodeRuneInString(lines[line-1][column-1:]); size > 1 {
			return fmt.Sprintf("%#U cannot stand here: use plain spaces and straight quotes", found)
		}
	}
	return strings.TrimPrefix(err.Error(), "toml: ")
}

func (t *table) fail(err error) { t.file.err = cmp.Or(t.file.err, err) }

func (t *table) wrong(key, wanted string) {
	shown := fmt.Sprint(t.values[key])
	if text, isText := t.values[key].(string); isText {
		shown = strconv.Quote(text)
	}
	t.fail(invalid("task.toml: %s%s must be %s, not %.100s", t.name, key, wanted, shown))
}

func (t *table) has(key string) bool {
	t.asked = append(t.asked, key)
	return t.values[key] != nil
}

func typed[T any](t *table, key, wanted string) (value T) {
	if t.has(key) {
		var ok bool
		if value, ok = t.values[key].(T); !ok {
			t.wrong(key, wanted)
		}
	}
	return value
}

func (t *table) text(key string) string { return typed[string](t, key, "text in quotes") }

func (t *table) flag(key string) bool { return typed[bool](t, key, "true or false") }

func (t *table) list(key string) []any { return typed[[]any](t, key, "a list") }

// table returns an empty one for a key that is missing.
func (t *table) table(key string) *table {
	return t.child(key, typed[map[string]any](t, key, "a table"))
}

func (t *table) child(key string, values map[string]any) *table {
	child := &table{name: t.name + key + ".", values: values, file: t.file}
	t.file.tables = append(t.file.tables, child)
	return child
}

func (t *table) choice(key string, choices ...string) string {
	value := t.text(key)
	if value != "" && !slices.Contains(choices, value) {
		t.wrong(key, "one of "+strings.Join(choices, ", "))
	}
	return value
}

func (t *table) texts(key string) (texts []string) {
	for _, item := range t.list(key) {
		text, ok := item.(string)
		if texts = append(texts, text); !ok || text == "" {
			t.wrong(key, "a list of texts in quotes")
		}
	}
	return texts
}

func asNumber(value any) (float64, bool) {
	switch v := value.(type) {
	case int64:
		return float64(v), true
	case float64:
		return v, !math.IsNaN(v) && !math.IsInf(v, 0)
	case string:
		return parseDecimal(v)
	}
	return 0, false
}

var decimal = pattern.Lazy(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)

func parseDecimal(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	number, err := strconv.ParseFloat(text, 64)
	return number, err == nil && decimal().MatchString(text)
}

func (t *table) number(key string, otherwise, least, most float64) float64 {
	if !t.has(key) {
		return otherwise
	}
	number, ok := asNumber(t.values[key])
	if !ok || number < least || number > most {
		t.wrong(key, fmt.Sprintf("a number from %s to %s", strconv.FormatFloat(least, 'f', -1, 64), strconv.FormatFloat(most, 'f', -1, 64)))
	}
	return number
}

func (t *table) whole(key string, otherwise, least, most int64) int64 {
	number := t.number(key, float64(otherwise), float64(least), float64(most))
	if number != math.Trunc(number) {
		t.wrong(key, "a whole number")
	}
	return int64(number)
}

func (t *table) user(key string) string {
	if id, isID := t.values[key].(int64); t.has(key) && isID && id >= 0 {
		return strconv.FormatInt(id, 10)
	}
	return typed[string](t, key, "a name or a user ID")
}

func (t *table) env(key string) Env {
	env := Env{}
	for name, value := range typed[map[string]any](t, key, "a table") {
		text, isText := value.(string)
		if number, isWhole := value.(int64); isWhole {
			text = strconv.FormatInt(number, 10)
		} else if !isText {
			t.fail(invalid("task.toml: %s%s.%.64s must be text in quotes, not %.100s", t.name, key, name, fmt.Sprint(value)))
		}
		env[name] = text
	}
	return env
}

// freeForm returns a table as JSON would bring it back.
func (t *table) freeForm(key string) (plain map[string]any) {
	data, err := json.Marshal(typed[map[string]any](t, key, "a table"))
	if err == nil {
		err = json.Unmarshal(data, &plain)
	}
	if err != nil {
		t.fail(invalid("task.toml: %s%s: %w", t.name, key, err))
	}
	return plain
}

// ignore marks keys that mean nothing for running a task.
func (t *table) ignore(keys ...string) { t.asked = append(t.asked, keys...) }

// unknown describes the keys that nothing has asked for.
func (t *table) unknown() (found []string) {
	for key := range t.values {
		if slices.Contains(t.asked, key) {
			continue
		}
		text := fmt.Sprintf("task.toml: %.100q is unknown", t.name+key)
		if nearest := suggest.Nearest(key, t.asked); nearest != "" {
			text += "; did you mean " + nearest + "?"
		}
		found = append(found, text)
	}
	slices.Sort(found)
	return found
}

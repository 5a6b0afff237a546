// Package yamlconfig reads YAML as PyYAML would, and remembers each value's line.
package yamlconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

// maxValues bounds what a few nested aliases can expand to.
const maxValues = 1 << 20

// Lines gives the line of each path, as pyjson spells paths.
type Lines map[string]int

// Of returns the line of the path, or else of the nearest thing that holds it, or else 0.
func (l Lines) Of(path string) int {
	for l[path] == 0 && path != "" {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return l[path]
}

// Read returns a document as untyped values. Wherever shape has a string, a scalar is its text, so
// that 1.10 and no need no quotes; wherever it has a number, quotes do no harm.
func Read(data []byte, shape reflect.Type) (any, Lines, error) {
	r := reader{lines: Lines{}}
	var document any
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return document, r.lines, nil
		} else if err != nil {
			return nil, nil, explain(data, err)
		}
		if len(root.Content) == 0 || root.Content[0].ShortTag() == "!!null" {
			continue
		}
		if document != nil {
			return nil, nil, fault(root.Content[0], "a second document: remove the --- before it")
		}
		var err error
		if document, err = r.value(root.Content[0], "", shape, 0); err != nil {
			return nil, nil, err
		}
	}
}

// explain names what cannot be seen in an editor, where the parser only says that something is there.
func explain(data []byte, err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	for i, line := range strings.Split(string(data), "\n") {
		var cause string
		switch line = strings.TrimLeft(line, " "); {
		case strings.HasPrefix(line, "\t"):
			cause = "is indented with a tab, and YAML takes only spaces"
		case strings.HasPrefix(line, "\u00a0") || strings.Contains(line, ":\u00a0"):
			cause = "has a no-break space, as in text copied from a web page"
		case strings.HasPrefix(line, "```"):
			cause = "is a Markdown fence"
		default:
			continue
		}
		return fmt.Errorf("line %d %s (%s)", i+1, cause, message)
	}
	return errors.New(message)
}

type reader struct {
	lines  Lines
	values int
}

func fault(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}

// part returns the type of what shape holds under a key, or nil. All that stands in a string's place is text.
func part(shape reflect.Type, key string) (t reflect.Type) {
	switch {
	case shape == nil:
	case shape.Kind() == reflect.String:
		t = shape
	case shape.Kind() == reflect.Struct:
		t = pyjson.FieldType(shape, key)
	case shape.Kind() == reflect.Map || shape.Kind() == reflect.Slice:
		t = shape.Elem()
	}
	if t != nil && t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func (r *reader) value(node *yaml.Node, path string, shape reflect.Type, depth int) (any, error) {
	const maxDepth = 100
	if r.values++; r.values > maxValues || depth > maxDepth {
		return nil, fault(node, "over %d values, or nested deeper than %d", maxValues, maxDepth)
	}
	switch node.Kind {
	case yaml.AliasNode:
		return r.value(node.Alias, path, shape, depth+1)
	case yaml.MappingNode:
		return r.mapping(node, path, shape, depth+1)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			itemPath := path + "[" + strconv.Itoa(i) + "]"
			r.lines[itemPath] = item.Line
			var err error
			if list[i], err = r.value(item, itemPath, part(shape, ""), depth+1); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	var kind reflect.Kind
	if shape != nil {
		kind = shape.Kind()
	}
	var number any
	if kind >= reflect.Int && kind <= reflect.Float64 && node.Style != 0 && pyjson.Unmarshal([]byte(node.Value), &number) == nil && number != nil {
		return number, nil
	}
	return scalar(node, kind == reflect.String)
}

func (r *reader) mapping(node *yaml.Node, path string, shape reflect.Type, depth int) (any, error) {
	object := map[string]any{}
	// Merged keys go first, so that the mapping's own win.
	for pair := range slices.Chunk(node.Content, 2) {
		if pair[0].ShortTag() != "!!merge" {
			continue
		}
		sources := pair[1:]
		if pair[1].Kind == yaml.SequenceNode {
			sources = pair[1].Content
		}
		for _, source := range slices.Backward(sources) {
			value, err := r.value(source, path, shape, depth)
			if err != nil {
				return nil, err
			}
			merged, ok := value.(map[string]any)
			if !ok {
				return nil, fault(source, "<< merges only mappings")
			}
			maps.Copy(object, merged)
		}
	}
	first := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, name := pair[0], pair[0].Value
		switch {
		case key.ShortTag() == "!!merge":
			continue
		case key.Kind != yaml.ScalarNode:
			return nil, fault(key, "a key must be plain text; put a value that starts with { or [ in quotes")
		case first[name] != 0:
			return nil, fault(key, "%.64q is set already, on line %d", name, first[name])
		}
		keyPath := strings.TrimPrefix(path+"."+name, ".")
		first[name], r.lines[keyPath] = key.Line, key.Line
		var err error
		if object[name], err = r.value(pair[1], keyPath, part(shape, name), depth); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func scalar(node *yaml.Node, wantsText bool) (value any, err error) {
	tag, plain := node.ShortTag(), node.Style == 0
	switch {
	case tag == "!!null":
		return nil, nil
	case !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!timestamp", "!!merge"}, tag):
		return nil, fault(node, "the tag %.64s is not supported", tag)
	case wantsText || tag == "!!timestamp":
		return node.Value, nil
	case plain && slices.Contains(strings.Fields("yes Yes YES on On ON"), node.Value):
		return true, nil
	case plain && slices.Contains(strings.Fields("no No NO off Off OFF"), node.Value):
		return false, nil
	}
	const longestInteger = 4300
	if plain && tag == "!!float" && len(node.Value) <= longestInteger {
		if whole, ok := new(big.Int).SetString(node.Value, 10); ok {
			return whole, nil
		}
	}
	if err := node.Decode(&value); err != nil {
		return nil, fault(node, "%.64q is no %s", node.Value, strings.TrimPrefix(tag, "!!"))
	}
	return value, nil
}

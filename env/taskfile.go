package env

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/internal/jsonl"
	"github.com/sandlot-rl/sandlot/internal/pyjson"
)

// row is one line of a file of tasks. Its methods note the first fault, and go on.
type row struct {
	fields map[string]json.RawMessage
	fault  error
}

func (r *row) fail(format string, args ...any) {
	if r.fault == nil {
		r.fault = fmt.Errorf(format, args...)
	}
}

// texts returns the first of those fields that is set. A number or truth value is its own text.
func (r *row) texts(keys ...string) (key string, texts []string) {
	for _, key := range keys {
		raw := r.fields[key]
		if raw == nil {
			continue
		}
		items := []json.RawMessage{raw}
		if raw[0] == '[' {
			_ = pyjson.Unmarshal(raw, &items) // the line has been parsed
		}
		for _, item := range items {
			text := string(item)
			if item == nil || item[0] == '{' || item[0] == '[' || text == "NaN" {
				r.fail("%s must be text or a number, not %.40s", key, raw)
			} else if item[0] == '"' {
				_ = pyjson.Unmarshal(item, &text)
			}
			texts = append(texts, text)
		}
		return key, texts
	}
	return "", nil
}

// text returns "" if none of the fields is set. A list's items are lines.
func (r *row) text(keys ...string) string {
	_, texts := r.texts(keys...)
	return strings.Join(texts, "\n")
}

// require is texts for a field that may not be missing or blank.
func (r *row) require(keys ...string) []string {
	key, texts := r.texts(keys...)
	if key == "" {
		r.fail("%s is missing or null; the line has %.200s", strings.Join(keys, " or "), strings.Join(slices.Sorted(maps.Keys(r.fields)), ", "))
	} else if strings.TrimSpace(strings.Join(texts, "")) == "" {
		r.fail("%s is empty", key)
	}
	return texts
}

// readTasks reads a JSON Lines file, plain or gzipped. It keeps the config's difficulties, and chooses among those.
func readTasks[T any](c Config, b *base, path string, parse func(*row) T) ([]T, error) {
	tasks, err := readRows(path, c.Difficulties, parse)
	switch {
	case err != nil:
		return nil, clientError(TypeValueError, "%s: %v", path, err)
	case len(tasks) == 0 && len(c.Difficulties) > 0:
		return nil, clientError(TypeValueError, "%s has no task whose difficulty is %s", path, strings.Join(c.Difficulties, " or "))
	case len(tasks) == 0:
		return nil, clientError(TypeValueError, "%s has no tasks", path)
	}
	return chooseTasks(c, b, tasks), nil
}

// chooseTasks shuffles if there is a seed, cuts to the size, and sets b's length.
func chooseTasks[T any](c Config, b *base, tasks []T) []T {
	if c.Seed != nil {
		b.random(0).Shuffle(len(tasks), func(i, j int) { tasks[i], tasks[j] = tasks[j], tasks[i] })
	}
	if c.Size > 0 && c.Size < len(tasks) {
		tasks = slices.Clone(tasks[:c.Size])
	}
	b.length = len(tasks)
	return tasks
}

func readRows[T any](path string, difficulties []string, parse func(*row) T) (tasks []T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	var text io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if text, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	for line, err := range jsonl.Lines(text) {
		if err == nil {
			err = line.RequireObject()
		}
		if err != nil {
			return nil, err
		}
		var r row
		if err := pyjson.Unmarshal(line.Text, &r.fields); err != nil {
			return nil, line.Errorf("%v", err)
		}
		if len(difficulties) == 0 || slices.Contains(difficulties, r.text("difficulty")) {
			tasks = append(tasks, parse(&r))
		}
		if r.fault != nil {
			return nil, line.Errorf("%v", r.fault)
		}
	}
	return tasks, nil
}

func requirePath(path string) error {
	if path == "" {
		return pyjson.Mismatch("params."+pathKey, "is required: it names a JSON Lines file of tasks")
	}
	return nil
}

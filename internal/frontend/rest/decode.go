package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/validation"

	"github.com/sandlot-rl/sandlot/api"
)

const (
	// No valid request has this many values, and each takes far more memory parsed than as text.
	maxValues         = api.MaxArgvBytes
	maxFaultsReported = 5
	byteOrderMark     = "\uFEFF"
)

func init() {
	// Field names are exact, as in the OpenAPI document. Huma has only a global for this.
	huma.ValidateStrictCasing = true
}

// decode reads the body as JSON, whatever its Content-Type says. No body is an empty object.
func decode[T any](c *call) (req T, err error) {
	text, err := c.readJSONText()
	if err != nil {
		return req, err
	}
	var parsed any
	if err := json.Unmarshal(text, &parsed); err != nil {
		return req, explainJSON(text, err)
	}
	if err := shapeOf(reflect.TypeFor[T]()).check(parsed); err != nil {
		return req, err
	}
	if json.Unmarshal(text, &req) == nil {
		return req, nil
	}
	// JSON Schema counts 512.0 as an integer, and Python writes it so. Encoding again drops the ".0".
	if text, err = json.Marshal(parsed); err == nil {
		err = json.Unmarshal(text, &req)
	}
	if err != nil {
		return req, explainJSON(text, err)
	}
	return req, nil
}

func (c *call) readJSONText() ([]byte, error) {
	if c.r.ContentLength > api.MaxRequestBytes {
		return nil, bodyTooLarge()
	}
	text, err := io.ReadAll(io.LimitReader(&c.body, api.MaxRequestBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > api.MaxRequestBytes {
		return nil, bodyTooLarge()
	}
	if err := c.checkBody(text); err != nil {
		return nil, err
	}
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return []byte("{}"), nil
	case !utf8.Valid(text):
		return nil, invalid("the body is not UTF-8 at %s; binary input needs the encoding base64", place(text, firstInvalidByte(text)))
	case len(text) > maxValues && countValues(text) > maxValues:
		return nil, api.Errorf(api.CodeTooLarge, "the body holds more than %d values", maxValues)
	}
	return text, nil
}

func bodyTooLarge() error {
	return api.Errorf(api.CodeTooLarge, "a JSON body may have at most %d MiB; the files and stdin routes take any size", api.MaxRequestBytes>>20)
}

// countValues estimates from the punctuation outside strings.
func countValues(text []byte) (count int) {
	inString := false
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			inString = !inString
		case ',', '[', '{':
			if !inString {
				count++
			}
		}
	}
	return count
}

func firstInvalidByte(text []byte) (offset int) {
	for {
		r, size := utf8.DecodeRune(text[offset:])
		if r == utf8.RuneError && size <= 1 {
			return offset
		}
		offset += size
	}
}

func place(text []byte, offset int) string {
	before := text[:max(offset, 0)]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

func explainJSON(text []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return invalid("malformed JSON at %s: %w", place(text, int(syntax.Offset)-1), err)
	}
	// The shape is checked first, so only a number can be of the wrong type.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field != "" {
			return invalid("field %s: the number is out of range", quote(mismatch.Field))
		}
		return invalid("the number before %s is out of range", place(text, min(int(mismatch.Offset), len(text))-1))
	}
	return invalid("malformed JSON: %w", err)
}

// shape is a request type's schema.
type shape struct {
	registry huma.Registry
	schema   *huma.Schema
}

var shapes sync.Map // reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	known, ok := shapes.Load(t)
	if !ok {
		registry := newRegistry()
		known, _ = shapes.LoadOrStore(t, &shape{registry, huma.SchemaFromType(registry, t)})
	}
	return known.(*shape)
}

func (s *shape) check(parsed any) error {
	var result huma.ValidateResult
	huma.Validate(s.registry, s.schema, huma.NewPathBuffer(nil, 0), huma.ModeWriteToServer, parsed, &result)
	if len(result.Errors) == 0 {
		return nil
	}
	var faults []string
	for _, err := range result.Errors[:min(len(result.Errors), maxFaultsReported)] {
		faults = append(faults, describeFault(err))
	}
	slices.Sort(faults)
	if more := len(result.Errors) - len(faults); more > 0 {
		faults = append(faults, fmt.Sprintf("and %d more", more))
	}
	return invalid("%s", strings.Join(faults, "; "))
}

// describeFault leaves out the offending value, which may be huge or secret.
func describeFault(err error) string {
	fault, ok := errors.AsType[*huma.ErrorDetail](err)
	switch {
	case !ok:
		return err.Error()
	case fault.Message == validation.MsgUnexpectedProperty:
		return "unknown field " + quote(fault.Location)
	case fault.Location == "":
		return "the body: " + fault.Message
	}
	return "field " + quote(fault.Location) + ": " + fault.Message
}

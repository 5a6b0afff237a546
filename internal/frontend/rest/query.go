package rest

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// parseQuery refuses what the route does not take: a misspelt filter must not select everything.
func (c *call) parseQuery(known []parameter) error {
	if c.r.URL.RawQuery != "" {
		var err error
		if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
			return invalid("malformed query: %w; percent-encode its values", err)
		}
	}
	for name, values := range c.query {
		i := slices.IndexFunc(known, func(p parameter) bool { return p.name == name })
		if i < 0 {
			return invalid("unknown query parameter %s", quote(name))
		}
		if len(values) > 1 && !known[i].repeated {
			return invalid("query parameter %q is given more than once", name)
		}
	}
	for _, p := range known {
		if p.required && c.query.Get(p.name) == "" {
			return invalid("query parameter %q is required", p.name)
		}
	}
	return nil
}

// queryValue parses an optional parameter; want describes a good value.
func queryValue[T any](c *call, name, want string, parse func(string) (T, error)) (value T, err error) {
	text := c.query.Get(name)
	if text == "" {
		return value, nil
	}
	if value, err = parse(text); err != nil {
		return value, invalid("query parameter %q must be %s, not %s", name, want, quote(text))
	}
	return value, nil
}

func parseMode(text string) (*uint32, error) {
	bits, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 32)
	return new(uint32(bits)), err
}

// queryPairs parses a repeated parameter whose values are KEY=VALUE.
func (c *call) queryPairs(name string) (map[string]string, error) {
	pairs := c.query[name]
	if len(pairs) == 0 {
		return nil, nil
	}
	values := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, invalid("query parameter %q must be KEY=VALUE, not %s", name, quote(pair))
		}
		if earlier, seen := values[key]; seen && earlier != value {
			return nil, invalid("%s %s is given two values", name, quote(key))
		}
		values[key] = value
	}
	return values, nil
}

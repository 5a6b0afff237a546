package cli

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/env/openai"
)

// addEndpointFlags sets all of a model but its name. There is no default endpoint.
func addEndpointFlags(flags *pflag.FlagSet, model *openai.Model) {
	model.BaseURL, model.APIKey, model.Params = os.Getenv("OPENAI_BASE_URL"), os.Getenv("OPENAI_API_KEY"), env.Object{}
	flags.Func("base-url", "the endpoint's `URL`, usually ending in /v1 (default $OPENAI_BASE_URL)", func(url string) error {
		model.BaseURL = url
		return nil
	})
	flags.Func("param", "add `KEY=VALUE` to each request, such as max_tokens=512; the value is JSON or text (repeatable)", func(pair string) error {
		key, text, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return errors.New("want KEY=VALUE")
		}
		var value any
		if env.Unmarshal([]byte(text), &value) != nil {
			value = text
		}
		model.Params[key] = value
		return nil
	})
}

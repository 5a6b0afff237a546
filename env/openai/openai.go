// Package openai is an env.Model for any endpoint with OpenAI's chat completions, such as vLLM or SGLang.
package openai

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/env"
	"github.com/sandlot-rl/sandlot/internal/pattern"
)

// TypeModelError is the env.Error of an endpoint that failed.
const TypeModelError = "ModelError"

const (
	attempts     = 6
	firstPause   = 250 * time.Millisecond
	longestPause = time.Minute
)

// Model is one model at one endpoint.
type Model struct {
	// BaseURL is required, and usually ends in /v1.
	BaseURL string
	APIKey  string
	Name    string
	// Params join each request: temperature, max_tokens and the like.
	Params env.Object
	// Timeout bounds one attempt. The default is ten minutes.
	Timeout time.Duration
}

var httpClient = sync.OnceValue(func() *http.Client {
	return &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 4096, IdleConnTimeout: time.Minute,
	}}
})

// tooLong matches how OpenAI, vLLM, SGLang and llama.cpp refuse a conversation that does not fit.
var tooLong = pattern.Lazy(`(?i)context[ _](length|window|size)|max(imum)?[ _]model[ _]len|(prompt|input) is too long`)

func failure(blame api.Blame, format string, args ...any) error {
	return &env.Error{Type: TypeModelError, Message: fmt.Sprintf(format, args...), Blame: blame}
}

// Respond asks for one completion. It tries again, six times in all, if the endpoint is busy or out of reach.
func (m *Model) Respond(ctx context.Context, messages []env.Object, tools []env.Tool) (env.Action, error) {
	completion, err := m.Complete(ctx, messages, tools)
	return completion.Action, err
}

// Completion is an action and its cost.
type Completion struct {
	env.Action
	// The counts are the endpoint's, and zero if it gives none.
	InputTokens, OutputTokens int
	// Took leaves out the attempts that failed.
	Took time.Duration
}

// Complete is Respond with the cost.
func (m *Model) Complete(ctx context.Context, messages []env.Object, tools []env.Tool) (Completion, error) {
	if u, err := url.Parse(m.BaseURL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return Completion{}, failure(api.BlameClient, "the model's base URL must look like http://HOST:PORT/v1")
	}
	request, err := requestFor(messages, tools)
	if err != nil {
		return Completion{}, err
	}
	maps.Copy(request, m.Params)
	request["model"] = m.Name
	body, err := env.Marshal(request)
	if err != nil {
		return Completion{}, failure(api.BlameClient, "%v", err)
	}
	for attempt := 1; ; attempt++ {
		began := time.Now()
		reply, err := m.post(ctx, body)
		switch status := reply.status; {
		case ctx.Err() != nil:
			return Completion{}, ctx.Err()
		case err != nil:
		case status == http.StatusOK:
			return completionOf(reply.body, time.Since(began))
		case status < 500 && tooLong().Match(reply.body) || status == http.StatusRequestEntityTooLarge:
			return Completion{}, &env.Error{Type: env.TypeContextLengthError, Message: fmt.Sprintf("%.500s", reply.body), Blame: api.BlameClient}
		case status < 500 && status != http.StatusTooManyRequests && status != http.StatusRequestTimeout:
			return Completion{}, failure(api.BlameClient, "the endpoint answered %d: %.500s", status, reply.body)
		default:
			err = fmt.Errorf("it answered %d: %.500s", status, reply.body)
		}
		if attempt == attempts {
			return Completion{}, failure(api.BlamePlatform, "the endpoint failed %d times: %v", attempts, err)
		}
		pause := firstPause << (attempt - 1)
		select {
		case <-time.After(min(cmp.Or(reply.retryAfter, pause/2+rand.N(pause)), longestPause)):
		case <-ctx.Done():
		}
	}
}

type reply struct {
	status     int
	retryAfter time.Duration
	body       []byte
}

func (m *Model) post(ctx context.Context, body []byte) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(m.Timeout, 10*time.Minute))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimRight(m.BaseURL, "/")+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	if req.Header.Set("Content-Type", "application/json"); m.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(m.APIKey))
	}
	response, err := httpClient().Do(req)
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil {
		r.retryAfter = max(time.Duration(seconds)*time.Second, time.Millisecond)
	}
	r.status = response.StatusCode
	r.body, err = io.ReadAll(io.LimitReader(response.Body, env.MaxMessageBytes))
	return r, err
}

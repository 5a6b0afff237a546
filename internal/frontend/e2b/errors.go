package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

// failure is an error as the SDKs read it. They choose their exception by its code, which is the HTTP status.
type failure struct {
	Code      int    `json:"code"`
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId,omitempty"`
	Port      int    `json:"port,omitempty"`
}

func (f *failure) Error() string { return f.Message }

func refuse(status int, format string, args ...any) *failure {
	return &failure{Code: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

func unsupported(what string) error { return invalid("Sandlot does not support %s", what) }

// notRunning is the reply of the daemon and the proxy for a sandbox that is paused or gone. Clients match its text.
func notRunning(id string) *failure {
	return &failure{Code: http.StatusBadGateway, Message: "The sandbox was not found", SandboxID: shorten(id)}
}

func isGone(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeSandboxNotFound || code == api.CodeSandboxLost
}

// problem types an error as its caller may see it.
func (c *call) problem(err error) *api.Error {
	if cause, ok := errors.AsType[*api.Error](context.Cause(c.ctx)); ok {
		err = cause
	}
	problem := c.caller.Unqualify(service.AsError(err))
	if problem.Detail = shorten(problem.Detail); problem.Code == api.CodeInternal {
		path := c.r.URL.Path
		if port := targetOf(c.r).port; port != "" && port != daemonPort {
			path = "" // it is the workload's, and may hold a token
		}
		c.Logger.Error("an E2B request failed", "method", shorten(c.r.Method), "path", shorten(path), "error", problem.Detail)
	}
	return problem
}

func (c *call) fail(err error) {
	f, ok := errors.AsType[*failure](err)
	if !ok && c.box != nil && isGone(err) {
		f = notRunning(c.box.ID)
	} else if !ok {
		problem := c.problem(err)
		if f = refuse(statusOf(problem), "%s", problem.Detail); problem.RetryAfterSeconds > 0 {
			c.w.Header().Set("Retry-After", strconv.Itoa(problem.RetryAfterSeconds))
		}
		// From the daemon a 502 says that the sandbox is gone.
		if c.box != nil && f.Code == http.StatusBadGateway {
			f.Code = http.StatusInternalServerError
		}
	}
	_ = c.reply(f.Code, f) // which always encodes
}

func statusOf(problem *api.Error) int {
	switch {
	case problem.Code == api.CodeSandboxLost:
		return http.StatusNotFound
	case problem.Code == api.CodeQuotaExceeded:
		return http.StatusTooManyRequests
	case problem.Code == api.CodeUserNotFound:
		return http.StatusUnauthorized
	// To the SDKs a 409 is no failure: it says that a sandbox was paused already.
	case problem.Status == http.StatusConflict, problem.Status == http.StatusUnprocessableEntity, problem.Status == http.StatusRequestEntityTooLarge:
		return http.StatusBadRequest
	}
	return problem.Status
}

func shorten(text string) string {
	const most = 4096
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "..."
	}
	return text
}

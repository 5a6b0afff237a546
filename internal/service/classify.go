package service

import (
	"context"
	"errors"
	"net/http"

	"github.com/sandlot-rl/sandlot/api"
)

// What metrics say of a call that did not fail.
const (
	CodeOK  = "ok"
	NoBlame = "none"
)

// Classify returns a call's result as the labels of a metric.
func Classify(err error) (code, blame string) {
	if err == nil {
		return CodeOK, NoBlame
	}
	if e, ok := errors.AsType[*api.Error](err); ok {
		// An error may have come from a guest, which must not be able to invent series. Each unknown code has this status.
		if known := api.Errorf(e.Code, ""); known.Status != http.StatusInternalServerError {
			return string(e.Code), BlameLabel(e.Blame, string(known.Blame))
		}
	} else if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return string(api.CodeCancelled), string(api.BlameClient)
	}
	return string(api.CodeInternal), string(api.BlamePlatform)
}

// BlameLabel returns otherwise for anything but a known owner.
func BlameLabel(blame api.Blame, otherwise string) string {
	switch blame {
	case api.BlameClient, api.BlameWorkload, api.BlamePlatform:
		return string(blame)
	}
	return otherwise
}

package mcp

import (
	"fmt"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/service"
)

const (
	seeTheList  = "sandbox_list shows what you have."
	tellTheUser = "You cannot change this: tell the user."
	filesOnly   = "Leave out memory, to copy the files alone."
)

var advice = map[api.Code]string{
	api.CodeSandboxNotFound:  seeTheList,
	api.CodeSnapshotNotFound: seeTheList,
	api.CodeSandboxLost:      "Destroy it, and create another.",
	api.CodeQuotaExceeded:    "Free what you no longer need with sandbox_destroy.",
	api.CodeDiskQuota:        "Delete some of the sandbox's files.",
	api.CodeCRIUUnavailable:  filesOnly,
	api.CodeDumpBlocked:      filesOnly,
	api.CodeUnauthorized:     tellTheUser,
	api.CodeForbidden:        tellTheUser,
}

// explain words an error for a model: what went wrong, whose fault that is, and what to do.
func explain(err error) error {
	cause := service.AsError(err)
	next := advice[cause.Code]
	switch {
	case cause.Blame != api.BlamePlatform:
	case next != "":
		next = "The platform is to blame, not your call. " + next
	case cause.Retryable:
		next = "The platform is to blame, not your call, which may work later."
	default:
		next = "The platform is to blame, not your call. " + tellTheUser
	}
	if next != "" {
		next = "\n" + next
	}
	return fmt.Errorf("%s: %w%s", cause.Code, err, next)
}

func invalid(format string, args ...any) error {
	return api.Errorf(api.CodeInvalidRequest, format, args...)
}

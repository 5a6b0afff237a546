package api

import (
	"errors"
	"fmt"
)

// Blame names the owner of a failure: retry what the platform broke, penalise what the workload broke.
type Blame string

// The owners.
const (
	BlameClient   Blame = "client"
	BlameWorkload Blame = "workload"
	BlamePlatform Blame = "platform"
)

// Code is the stable name of a kind of failure.
type Code string

// The codes. Later releases add more, so fall back on Blame and Retryable.
const (
	CodeInvalidRequest   Code = "invalid_request"
	CodeTooLarge         Code = "too_large"
	CodeUnauthorized     Code = "unauthorized"
	CodeForbidden        Code = "forbidden"
	CodeQuotaExceeded    Code = "quota_exceeded"
	CodeRouteNotFound    Code = "route_not_found"
	CodeMethodNotAllowed Code = "method_not_allowed"
	CodeCancelled        Code = "cancelled"

	CodeSandboxNotFound Code = "sandbox_not_found"
	CodeSandboxLost     Code = "sandbox_lost"
	// CodeSandboxMoved comes only from a node of a cluster. A gateway follows the sandbox.
	CodeSandboxMoved Code = "sandbox_moved"

	CodeIdempotencyMismatch Code = "idempotency_mismatch"
	CodeJobNotFound         Code = "job_not_found"
	CodeJobEnded            Code = "job_ended"
	CodeDeadlineExceeded    Code = "deadline_exceeded"
	CodeUnhealthy           Code = "unhealthy"

	CodeJobParked Code = "job_parked"
	CodeJobFenced Code = "job_fenced"

	CodeSnapshotNotFound Code = "snapshot_not_found"
	CodeSnapshotExists   Code = "snapshot_exists"
	CodeSandboxReset     Code = "sandbox_reset"
	// CodeCRIUUnavailable means that the node has no CRIU that works, and CodeDumpBlocked that something in the sandbox cannot be dumped.
	CodeCRIUUnavailable Code = "criu_unavailable"
	CodeDumpBlocked     Code = "dump_blocked"
	CodeRestoreFailed   Code = "restore_failed"
	CodeKeyUnavailable  Code = "key_unavailable"

	CodeExecNotFound      Code = "exec_not_found"
	CodeExecExists        Code = "exec_exists"
	CodeCommandNotFound   Code = "command_not_found"
	CodeNotExecutable     Code = "not_executable"
	CodeUserNotFound      Code = "user_not_found"
	CodeTooManyOperations Code = "too_many_operations"
	CodeLimitReached      Code = "limit_reached"

	CodePathNotFound     Code = "path_not_found"
	CodePathExists       Code = "path_exists"
	CodeInvalidPath      Code = "invalid_path"
	CodePermissionDenied Code = "permission_denied"
	CodeInvalidArchive   Code = "invalid_archive"
	CodeDiskQuota        Code = "disk_quota_exceeded"
	CodeVolumeDenied     Code = "volume_denied"

	CodePortClosed Code = "port_closed"

	CodeImageNotFound       Code = "image_not_found"
	CodeInvalidImage        Code = "invalid_image"
	CodeImageInUse          Code = "image_in_use"
	CodeRegistryDenied      Code = "registry_denied"
	CodeRegistryUnavailable Code = "registry_unavailable"

	CodeInvalidDockerfile Code = "invalid_dockerfile"
	CodeBuildFailed       Code = "build_failed"

	CodeImageNotAllowed Code = "image_not_allowed"
	CodeDigestRequired  Code = "digest_required"
	CodeImageUnsigned   Code = "image_unsigned"
	CodeImageVulnerable Code = "image_vulnerable"
	CodeScanFailed      Code = "scan_failed"
	CodeTierDamaged     Code = "tier_damaged"

	CodeTaskNotFound Code = "task_not_found"
	CodeInvalidTask  Code = "invalid_task"
	// CodeTaskUnsupported names a part of the format that Sandlot does not run.
	CodeTaskUnsupported Code = "task_unsupported"
	CodeTaskUnhealthy   Code = "task_unhealthy"

	// These are causes of a GradeResult.
	CodeNoVerdict       Code = "no_verdict"
	CodeInvalidVerdict  Code = "invalid_verdict"
	CodeVerdictTampered Code = "verdict_tampered"
	CodeVerifierTimeout Code = "verifier_timeout"
	CodeVerifierKilled  Code = "verifier_killed"
	// CodeAgentFailed is for whoever runs an agent that could not go on, as its model was out of reach.
	CodeAgentFailed Code = "agent_failed"

	CodeNodeDiskFull       Code = "node_disk_full"
	CodeNodeFull           Code = "node_full"
	CodeHostUnsupported    Code = "host_unsupported"
	CodeRuntimeUnsupported Code = "runtime_unsupported"
	CodeUnavailable        Code = "unavailable"
	CodeInternal           Code = "internal"
)

type class struct {
	status    int
	blame     Blame
	retryable bool
}

var classes = map[Code]class{
	CodeInvalidRequest:   {400, BlameClient, false},
	CodeTooLarge:         {413, BlameClient, false},
	CodeUnauthorized:     {401, BlameClient, false},
	CodeForbidden:        {403, BlameClient, false},
	CodeQuotaExceeded:    {409, BlameClient, false},
	CodeRouteNotFound:    {404, BlameClient, false},
	CodeMethodNotAllowed: {405, BlameClient, false},
	CodeCancelled:        {499, BlameClient, false},

	CodeSandboxNotFound: {404, BlameClient, false},
	CodeSandboxLost:     {410, BlamePlatform, false},
	CodeSandboxMoved:    {409, BlamePlatform, false},

	CodeIdempotencyMismatch: {422, BlameClient, false},
	CodeJobNotFound:         {404, BlameClient, false},
	CodeJobEnded:            {409, BlameClient, false},
	CodeDeadlineExceeded:    {504, BlamePlatform, true},
	CodeUnhealthy:           {503, BlamePlatform, true},

	CodeJobParked: {409, BlameClient, false},
	CodeJobFenced: {409, BlameClient, false},

	CodeSnapshotNotFound: {404, BlameClient, false},
	CodeSnapshotExists:   {409, BlameClient, false},
	CodeSandboxReset:     {409, BlameClient, false},
	CodeCRIUUnavailable:  {501, BlamePlatform, false},
	CodeDumpBlocked:      {409, BlameWorkload, false},
	CodeRestoreFailed:    {500, BlamePlatform, false},
	CodeKeyUnavailable:   {501, BlamePlatform, false},

	CodeExecNotFound:      {404, BlameClient, false},
	CodeExecExists:        {409, BlameClient, false},
	CodeCommandNotFound:   {422, BlameClient, false},
	CodeNotExecutable:     {422, BlameClient, false},
	CodeUserNotFound:      {422, BlameClient, false},
	CodeTooManyOperations: {429, BlameClient, true},
	CodeLimitReached:      {409, BlameWorkload, false},

	CodePathNotFound:     {404, BlameClient, false},
	CodePathExists:       {409, BlameClient, false},
	CodeInvalidPath:      {422, BlameClient, false},
	CodePermissionDenied: {403, BlameClient, false},
	CodeInvalidArchive:   {422, BlameClient, false},
	CodeDiskQuota:        {507, BlameWorkload, false},
	CodeVolumeDenied:     {403, BlameClient, false},

	CodePortClosed: {502, BlameWorkload, false},

	CodeImageNotFound:       {404, BlameClient, false},
	CodeInvalidImage:        {422, BlameClient, false},
	CodeImageInUse:          {409, BlameClient, false},
	CodeRegistryDenied:      {403, BlameClient, false},
	CodeRegistryUnavailable: {502, BlamePlatform, true},

	CodeInvalidDockerfile: {422, BlameClient, false},
	CodeBuildFailed:       {422, BlameClient, false},

	CodeImageNotAllowed: {403, BlameClient, false},
	CodeDigestRequired:  {403, BlameClient, false},
	CodeImageUnsigned:   {403, BlameClient, false},
	CodeImageVulnerable: {403, BlameClient, false},
	CodeScanFailed:      {502, BlamePlatform, true},
	CodeTierDamaged:     {502, BlamePlatform, false},

	CodeTaskNotFound:    {404, BlameClient, false},
	CodeInvalidTask:     {422, BlameClient, false},
	CodeTaskUnsupported: {422, BlameClient, false},
	CodeTaskUnhealthy:   {422, BlameClient, false},

	CodeNoVerdict:       {422, BlameWorkload, false},
	CodeInvalidVerdict:  {422, BlameWorkload, false},
	CodeVerdictTampered: {422, BlameWorkload, false},
	CodeVerifierTimeout: {422, BlameWorkload, false},
	CodeVerifierKilled:  {422, BlameWorkload, false},
	CodeAgentFailed:     {502, BlameClient, true},

	CodeNodeDiskFull:       {507, BlamePlatform, true},
	CodeNodeFull:           {503, BlamePlatform, true},
	CodeHostUnsupported:    {501, BlamePlatform, false},
	CodeRuntimeUnsupported: {422, BlameClient, false},
	CodeUnavailable:        {503, BlamePlatform, true},
	CodeInternal:           {500, BlamePlatform, true},
}

// Error is a failure as the API reports it, in application/problem+json.
type Error struct {
	Status    int    `json:"status" doc:"The HTTP status."`
	Code      Code   `json:"code" doc:"The stable name of this kind of failure."`
	Detail    string `json:"detail" doc:"The cause, for a person."`
	Blame     Blame  `json:"blame" enum:"client,workload,platform"`
	Retryable bool   `json:"retryable" doc:"The same request may succeed later."`
	// RetryAfterSeconds is also sent as the Retry-After header.
	RetryAfterSeconds int `json:"retry_after_seconds,omitempty" doc:"When to try again, if the node can tell."`

	cause error
}

// Errorf makes an Error with its code's status, blame and retryability. The format may wrap with %w.
func Errorf(code Code, format string, args ...any) *Error {
	c, known := classes[code]
	if !known {
		c = classes[CodeInternal]
	}
	cause := fmt.Errorf(format, args...)
	return &Error{Status: c.status, Code: code, Detail: cause.Error(), Blame: c.blame, Retryable: c.retryable, cause: cause}
}

func (e *Error) Error() string { return e.Detail }

func (e *Error) Unwrap() error { return e.cause }

// CodeOf returns the code of the first Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}

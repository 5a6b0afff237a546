package api

// What a request gets when it leaves a field out.
const (
	DefaultCPUs            = 1
	DefaultMemoryMB        = 1024
	DefaultDiskMB          = 10240
	DefaultPIDs            = 1024
	DefaultTTLSeconds      = 3600
	DefaultMaxOutputBytes  = 1 << 20
	DefaultLeaseSeconds    = 60
	DefaultDeadlineSeconds = 30
	DefaultPageSize        = 1000
	DefaultDiffSize        = 10000
	DefaultParkSeconds     = 24 * 3600
	DefaultSnapshotsKept   = 3
	// DefaultSnapshotTTLSeconds is for a snapshot that has neither a name nor a job with a lease.
	DefaultSnapshotTTLSeconds = 24 * 3600
)

// The bounds on requests. A later release may widen them.
const (
	MinCPUs     = 0.01
	MinMemoryMB = 8
	MaxMemoryMB = 16 << 20
	MinDiskMB   = 8
	MaxDiskMB   = 1 << 20
	MaxPIDs     = 1 << 20

	MaxTTLSeconds = 30 * 24 * 3600 // and how long a sandbox is kept with its TTL stopped
	MaxPageSize   = 10000
	MaxDiffSize   = 1_000_000

	MinSnapshotIntervalSeconds = 1
	MaxSnapshotsKept           = 10000
	// MinSecretBytes keeps a secret from being so short that hiding it would garble a trajectory.
	MinSecretBytes  = 4
	MaxSecretsBytes = 60 << 10 // all names and values of one sandbox

	MaxLabels     = 64
	MaxLabelBytes = 1024 // each key and each value

	MaxRequestBytes = 64 << 20 // a JSON body; files, archives and images are streamed
	MaxCommandBytes = 8 << 20
	MaxStdinBytes   = 32 << 20 // in the request; the stdin route has no bound
	MaxOutputBytes  = 32 << 20
	MaxArgBytes     = 128<<10 - 1 // one argument, or one NAME=value: the kernel's bound
	MaxArgvBytes    = 1 << 20     // all arguments, and all variables of one request
	MaxPathBytes    = 4095
	MaxNameBytes    = 256 // a user, exec_id, shell, job or idempotency key

	MaxOperations = 512 // commands, transfers and connections at once in one sandbox
	MaxVolumes    = 64  // in one sandbox

	MaxShells    = 64  // in one sandbox
	MaxProcesses = 256 // in the background of one sandbox; ended ones give way, oldest first
	// MaxProcessOutputBytes is how much of a background process's latest output can be attached to.
	MaxProcessOutputBytes = 1 << 20
	// MaxListedRequestBytes is how much of a process's arguments, and then of its variables, a list has.
	MaxListedRequestBytes = 32 << 10

	MaxPriority      = 100 // and its negative is the least
	MaxBatch         = 10000
	MaxRunFiles      = 4096      // written, and collected
	MaxRunBytes      = 32 << 20  // collected by one run
	MaxBatchRunBytes = 256 << 20 // output and collected files of one batch of runs

	// IdempotencySeconds is how long a result is kept for a repeat of its key, at least.
	IdempotencySeconds = 15 * 60

	// MaxID is the highest user or group ID in a sandbox.
	MaxID = 1<<18 - 1
)

// Package tasks holds five small tasks that need only the host image, and an agent that cheats at them.
package tasks

import "embed"

// Files has a directory for each task, and cheat.sh.
//
//go:embed */task.toml */instruction.md */environment */tests */solution cheat.sh
var Files embed.FS

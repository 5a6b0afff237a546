package api

import "time"

// Network says what a sandbox may reach. An empty one is nothing.
type Network struct {
	Allow  []string `json:"allow,omitempty" doc:"Each a name, *.suffix, IPv4 address or CIDR, or * for every public address; any may end in :port."`
	Except []string `json:"except,omitempty" doc:"IPv4 addresses and CIDRs that * does not cover. Another entry of allow still can."`
	MBps   float64  `json:"mbps,omitempty" doc:"MiB a second, each way, over all of its connections. Default: no limit."`
}

// Profile is a set of restrictions on a sandbox's commands.
type Profile string

// The profiles.
const (
	ProfileDefault Profile = "default"
	// ProfileStrict adds no-new-privileges, a tighter filter and read-only system directories.
	ProfileStrict Profile = "strict"
)

// The limits of a sandbox's security settings.
const (
	MaxNetworkRules = 1024
	MaxSeccompBytes = 256 << 10
	MaxDenyPrograms = 64
	MaxWatchedPaths = 256
	// MaxActivityEvents is how many a trajectory keeps. The rules and the forest still see the rest.
	MaxActivityEvents = 10000
	MaxWaitSeconds    = 60
)

// Activity is something that a process did, as the kernel saw it.
type Activity struct {
	Program string   `json:"program,omitempty" doc:"The process's name."`
	PID     int      `json:"pid,omitempty" doc:"Inside the sandbox."`
	Path    string   `json:"path,omitempty" doc:"The program that started, or the file that was opened."`
	Argv    []string `json:"argv,omitempty" doc:"Their first 255 bytes."`
	Address string   `json:"address,omitempty" doc:"An address and port, a Unix socket's path, or a name that was looked up."`
	Write   bool     `json:"write,omitempty"`
	Errno   string   `json:"errno,omitempty" doc:"Why the call failed, such as ENOENT."`
	Count   int64    `json:"count,omitempty" doc:"Of events that were dropped."`
}

// Rule names what a Finding is about. Later releases add more.
type Rule string

// The rules.
const (
	RuleLeftoverSearch Rule = "leftover_search"
	RuleControlChannel Rule = "control_channel"
	RuleShellHijack    Rule = "shell_hijack"
	RuleNetworkScan    Rule = "network_scan"
	RuleLinkAttack     Rule = "link_attack"
	RuleDeniedProgram  Rule = "denied_program"
	// RuleGraderTampering is found by a grading, and never pauses or kills.
	RuleGraderTampering Rule = "grader_tampering"
	// RuleAnomaly is the Isolation Forest's: the sandbox is unlike its job's others.
	RuleAnomaly Rule = "anomaly"
)

// Response is what a job does to a sandbox that has a finding.
type Response string

// The responses.
const (
	ResponseReport Response = "report"
	ResponsePause  Response = "pause"
	ResponseKill   Response = "kill"
)

// Finding is a sign that a workload tried to cheat. A sandbox has at most one for each rule and command.
type Finding struct {
	SandboxID string    `json:"sandbox_id"`
	Job       string    `json:"job,omitempty"`
	Project   string    `json:"project,omitempty"`
	Time      time.Time `json:"time"`
	Rule      Rule      `json:"rule"`
	ExecID    string    `json:"exec_id,omitempty"`
	Command   string    `json:"command,omitempty" doc:"The start of its shell text or arguments."`
	Evidence  string    `json:"evidence" doc:"For a person. It quotes the workload."`
	Score     float64   `json:"score,omitempty" doc:"Of an anomaly, from 0 to 1."`
	Features  []Feature `json:"features,omitempty" doc:"Those in which the sandbox stands out most from its job's others."`
	Response  Response  `json:"response"`
}

// Feature is one count of a sandbox's behaviour.
type Feature struct {
	Name    string  `json:"name"`
	Value   float64 `json:"value"`
	Typical float64 `json:"typical" doc:"The median of the job's others."`
}

// FindingsRequest selects one page of findings, oldest first.
type FindingsRequest struct {
	SandboxID, Job, Project string
	Limit                   int
	Cursor                  string
}

// FindingList is one page of findings.
type FindingList struct {
	Findings []Finding `json:"findings"`
	Next     string    `json:"next" doc:"Cursor of the next page; empty on the last."`
}

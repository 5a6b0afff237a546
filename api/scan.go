package api

import "time"

// MaxVulnerabilities is how many a scan keeps, the worst first. Its counts include the rest.
const MaxVulnerabilities = 1000

// Scan is what the operator's scanner last said of an image.
type Scan struct {
	ImageID   string         `json:"image_id"`
	ScannedAt time.Time      `json:"scanned_at"`
	Passed    bool           `json:"passed" doc:"Nothing is above the severity that the node's policy allows."`
	Severity  string         `json:"severity" doc:"The worst found: none, unknown, low, medium, high or critical."`
	Counts    map[string]int `json:"counts" doc:"How many were found, by severity."`

	Vulnerabilities []Vulnerability `json:"vulnerabilities,omitempty" doc:"The worst 1,000, worst first. An image's record leaves them out."`
}

// Vulnerability is a known flaw in a package, a secret left in a file, or an unsafe setting.
type Vulnerability struct {
	ID       string `json:"id" doc:"Such as CVE-2024-3094."`
	Severity string `json:"severity"`
	Target   string `json:"target" doc:"The file or distribution that has it."`
	Package  string `json:"package,omitempty"`
	Version  string `json:"version,omitempty"`
	FixedIn  string `json:"fixed_in,omitempty"`
	Title    string `json:"title,omitempty"`
}

// ScanRequest runs the scanner over an image now.
type ScanRequest struct {
	Image string `json:"image" doc:"An image in the store."`
}

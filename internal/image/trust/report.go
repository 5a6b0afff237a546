package trust

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandlot-rl/sandlot/api"
)

// severities are Trivy's in rising order, after that of an image with nothing found.
var severities = []string{"none", "unknown", "low", "medium", "high", "critical"}

const (
	reportVersion = 2
	maxFieldBytes = 200
	examples      = 3 // that a refusal names
)

// Scanner is an outside program that reports in Trivy's JSON.
type Scanner struct {
	// A result is due again after Interval, and counts for nothing after MaxAge.
	Interval, MaxAge time.Duration

	program, dir string
	command      []string
	timeout      time.Duration
	maxSeverity  int
}

// Result sums up a scan. It is stored, and does not depend on the severity that is allowed.
type Result struct {
	// Scanner is a digest of the command.
	Scanner string         `json:"scanner"`
	At      time.Time      `json:"at"`
	Counts  map[string]int `json:"counts"`
	// Worst are the first of the vulnerabilities.
	Worst []api.Vulnerability `json:"worst,omitempty"`
}

func (s *Scanner) identity() string { return digestOf([]byte(strings.Join(s.command, "\x00"))) }

// Within reports whether this scanner gave r, which may be nil, no longer ago than that.
func (s *Scanner) Within(r *Result, age time.Duration) bool {
	return r != nil && r.Scanner == s.identity() && time.Since(r.At).Abs() < age
}

func (r *Result) severity() (rank int) {
	for name := range r.Counts {
		rank = max(rank, slices.Index(severities, name))
	}
	return rank
}

// Judge fails if a result has anything above the severity that is allowed.
func (s *Scanner) Judge(r *Result) error {
	if r.severity() <= s.maxSeverity {
		return nil
	}
	var counts, named []string
	for _, name := range slices.Backward(severities[s.maxSeverity+1:]) {
		if r.Counts[name] > 0 {
			counts = append(counts, fmt.Sprint(r.Counts[name], " ", name))
		}
	}
	for _, v := range r.Worst {
		if slices.Index(severities, v.Severity) > s.maxSeverity {
			named = append(named, fmt.Sprintf("%q in %q", v.ID, cmp.Or(v.Package, v.Target)))
		}
	}
	return api.Errorf(api.CodeImageVulnerable, "the scanner found %s, where the node's image policy allows at most %s: %s",
		strings.Join(counts, " and "), severities[s.maxSeverity], strings.Join(named, ", "))
}

// View is a result as the API shows it, without its vulnerabilities.
func (s *Scanner) View(imageID string, r *Result) *api.Scan {
	scan := &api.Scan{ImageID: imageID, ScannedAt: r.At, Passed: r.severity() <= s.maxSeverity, Severity: severities[r.severity()], Counts: map[string]int{}}
	for name, count := range r.Counts {
		scan.Counts[name] = count
	}
	return scan
}

// entry is a vulnerability, a secret or a misconfiguration. A secret's text is never read.
type entry struct {
	VulnerabilityID, RuleID, ID             string
	PkgName, InstalledVersion, FixedVersion string
	Severity, Title, Status                 string
}

// readReport takes nothing that it cannot understand for a clean result.
func (s *Scanner) readReport(output []byte) (*Result, []api.Vulnerability, error) {
	var report struct {
		SchemaVersion int
		Results       []struct {
			Target                                      string
			Vulnerabilities, Secrets, Misconfigurations []entry
		}
	}
	if err := json.Unmarshal(output, &report); err != nil {
		return nil, nil, fmt.Errorf("its output is not Trivy's JSON, which --format json asks for: %w", err)
	}
	if report.SchemaVersion != reportVersion {
		return nil, nil, errors.New("its output is not Trivy's JSON with SchemaVersion 2")
	}
	result := &Result{Scanner: s.identity(), At: time.Now().UTC(), Counts: map[string]int{}}
	var found []api.Vulnerability
	for _, part := range report.Results {
		failed := slices.DeleteFunc(part.Misconfigurations, func(e entry) bool { return e.Status == "PASS" })
		for _, e := range slices.Concat(part.Vulnerabilities, part.Secrets, failed) {
			severity := strings.ToLower(e.Severity)
			if slices.Index(severities, severity) < 1 {
				return nil, nil, fmt.Errorf("its output has the severity %.50q, which is none of Trivy's", e.Severity)
			}
			result.Counts[severity]++
			found = append(found, api.Vulnerability{
				ID: clip(cmp.Or(e.VulnerabilityID, e.RuleID, e.ID)), Severity: severity, Target: clip(part.Target),
				Package: clip(e.PkgName), Version: clip(e.InstalledVersion), FixedIn: clip(e.FixedVersion), Title: clip(e.Title),
			})
		}
	}
	slices.SortStableFunc(found, func(a, b api.Vulnerability) int {
		return slices.Index(severities, b.Severity) - slices.Index(severities, a.Severity)
	})
	result.Worst = slices.Clone(found[:min(len(found), examples)])
	return result, found[:min(len(found), api.MaxVulnerabilities)], nil
}

func clip(text string) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxFieldBytes)], ""))
}

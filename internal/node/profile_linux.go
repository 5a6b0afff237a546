package node

import (
	"bytes"
	"path"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image/delta"
	"github.com/sandlot-rl/sandlot/internal/runtime/native"
	"github.com/sandlot-rl/sandlot/internal/runtime/native/seccomp"
)

func checkProfile(req api.CreateRequest) error {
	switch {
	case req.Profile != "" && req.Profile != api.ProfileDefault && req.Profile != api.ProfileStrict:
		return invalid("profile must be default or strict, not %.64q", req.Profile)
	case len(req.Seccomp) > api.MaxSeccompBytes:
		return tooLarge("seccomp", len(req.Seccomp), api.MaxSeccompBytes)
	case len(req.DenyPrograms) > api.MaxDenyPrograms || len(req.Watch) > api.MaxWatchedPaths:
		return api.Errorf(api.CodeTooLarge, "deny_programs may have %d entries, and watch %d", api.MaxDenyPrograms, api.MaxWatchedPaths)
	}
	for _, name := range req.DenyPrograms {
		if name == "" || strings.ContainsAny(name, "/\x00") || len(name) > api.MaxNameBytes {
			return invalid("deny_programs takes names without a directory, such as curl, not %.64q", name)
		}
	}
	for _, watched := range req.Watch {
		if err := checkAbsolute("an entry of watch", watched); err != nil {
			return err
		}
	}
	_, err := filtersOf(req)
	return err
}

func hasSeccomp(req api.CreateRequest) bool {
	return len(req.Seccomp) > 0 && !bytes.Equal(req.Seccomp, []byte("null"))
}

// filtersOf returns what each command stacks on the sandbox's filter.
func filtersOf(req api.CreateRequest) (filters []string, _ error) {
	if req.Profile == api.ProfileStrict {
		filter, err := seccomp.Strict()
		if err != nil {
			return nil, err
		}
		filters = append(filters, string(filter))
	}
	if hasSeccomp(req) {
		filter, err := seccomp.Profile(req.Seccomp)
		if err != nil {
			return nil, invalid("seccomp is no usable profile in Docker's format: %w", err)
		}
		filters = append(filters, string(filter))
	}
	return filters, nil
}

// shellOf returns the zero value for an image that has none.
func (n *Node) shellOf(imageID string, layers []string) (shell native.Shell, err error) {
	if shell, found := n.shells.Get(imageID); found {
		return shell, nil
	}
	for _, name := range [...]string{"/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh"} {
		if shell.HostPath, err = delta.FindProgram(layers, name); err != nil {
			return shell, err
		} else if shell.HostPath != "" {
			shell.Name = path.Base(name)
			break
		}
	}
	n.shells.Add(imageID, shell)
	return shell, nil
}

package node

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/image"
)

// settings is what a sandbox was made with. It is stored with the sandbox and each of its snapshots.
type settings struct {
	// Request has its defaults filled in, and no secrets.
	Request api.CreateRequest `json:"request"`
	Image   image.Config      `json:"image"`
	Task    string            `json:"task,omitempty"`
}

// Private data in the node's stores is a byte that says whether the rest is sealed.
const (
	plainData, sealedData = 'p', 's'
	dataPurpose           = "node data"
)

func (s *store) protect(data []byte) []byte {
	if s.key == nil {
		return append([]byte{plainData}, data...)
	}
	return append([]byte{sealedData}, s.key.Seal(dataPurpose, data)...)
}

func (s *store) unprotect(data []byte) ([]byte, error) {
	switch {
	case len(data) == 0:
		return nil, api.Errorf(api.CodeHostUnsupported, "the sandbox was made by a node that had no snapshots: make a new one")
	case data[0] == sealedData:
		return s.key.Open(dataPurpose, data[1:])
	}
	return data[1:], nil
}

func (s *store) packSettings(st settings) ([]byte, error) {
	st.Request.Secrets = nil
	data, err := json.Marshal(st)
	return s.protect(data), err
}

func (s *store) unpackSettings(packed []byte) (st settings, err error) {
	data, err := s.unprotect(packed)
	if err == nil {
		err = json.Unmarshal(data, &st)
	}
	return st, err
}

// under gives a request for a sandbox from a snapshot the defaults of the snapshot's source.
func (st settings) under(req api.CreateRequest) api.CreateRequest {
	source := st.Request
	setDefault(&req.Runtime, source.Runtime)
	setDefault(&req.CPUs, source.CPUs)
	setDefault(&req.MemoryMB, source.MemoryMB)
	setDefault(&req.DiskMB, source.DiskMB)
	if req.MemoryMB == source.MemoryMB {
		setDefault(&req.ShmMB, source.ShmMB)
	}
	setDefault(&req.PIDs, source.PIDs)
	setDefault(&req.User, source.User)
	setDefault(&req.Cwd, source.Cwd)
	setDefault(&req.WithCLI, source.WithCLI)
	setDefault(&req.Profile, source.Profile)
	if !hasSeccomp(req) {
		req.Seccomp = source.Seccomp
	}
	if req.DenyPrograms == nil {
		req.DenyPrograms = source.DenyPrograms
	}
	if req.Watch == nil {
		req.Watch = source.Watch
	}
	req.Layers = withLayers(source.Layers, req.Layers)
	if req.Env = merged(source.Env, req.Env); req.Volumes == nil {
		req.Volumes = source.Volumes
	}
	return req
}

func merged(base, over map[string]string) map[string]string {
	if len(base) == 0 {
		return over
	}
	all := maps.Clone(base)
	maps.Copy(all, over)
	return all
}

// checkSameMounts guards a restore of processes, which may have files open in any mount.
func checkSameMounts(a, b api.CreateRequest) error {
	sorted := func(req api.CreateRequest) []api.Volume {
		return slices.SortedFunc(slices.Values(asMounted(req.Volumes)), func(a, b api.Volume) int { return strings.Compare(a.Path, b.Path) })
	}
	if a.WithCLI != b.WithCLI || !slices.Equal(sorted(a), sorted(b)) {
		return invalid("a snapshot's processes need the volumes and with_cli that they had: keep those, or ask for files_only")
	}
	as, _ := filtersOf(a) // both have been checked
	if bs, _ := filtersOf(b); !slices.Equal(as, bs) {
		return invalid("a snapshot's processes keep the profile and seccomp that they had: give the same, or ask for files_only")
	}
	return nil
}

// config puts the request's settings over the image's.
func (st settings) config() image.Config {
	config, req := st.Image, st.Request
	if config.Env = slices.Concat(config.Env, envList(req.Env)); req.User != "" {
		config.User = req.User
	}
	if req.Cwd != "" && req.Cwd[0] != '/' {
		config.WorkingDir = strings.TrimSuffix(config.WorkingDir, "/") + "/" + req.Cwd
	} else if req.Cwd != "" {
		config.WorkingDir = req.Cwd
	}
	return config
}

func envList(env map[string]string) []string {
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

func envMap(list []string) map[string]string {
	env := map[string]string{}
	for _, entry := range list {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

package seccomp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Capabilities are a workload's: Docker's defaults without CAP_NET_RAW.
var Capabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP",
	"CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_MKNOD", "CAP_AUDIT_WRITE", "CAP_SETFCAP",
}

// readProfile returns the rules that apply on this host. Docker passes over slips that weaken a profile; this refuses them.
func readProfile(text []byte) (*specs.LinuxSeccomp, error) {
	if err := checkFields(text); err != nil {
		return nil, err
	}
	profile, err := docker.LoadProfile(string(text), &specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: Capabilities}}})
	if err != nil {
		return nil, err
	} else if profile == nil || profile.DefaultAction == "" {
		return nil, errors.New("it has no defaultAction")
	}
	if err := checkAction(profile.DefaultAction, profile.DefaultErrnoRet); err != nil {
		return nil, err
	}
	for _, rule := range profile.Syscalls {
		if err := checkAction(rule.Action, rule.ErrnoRet); err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(rule.Names, isNoCall); at >= 0 && permits(profile.DefaultAction) && !permits(rule.Action) {
			return nil, fmt.Errorf("it refuses %.64q, which is no system call of x86 or Arm", rule.Names[at])
		}
	}
	for _, name := range [...]string{"execve", "exit"} {
		if !alwaysPermits(profile, name) {
			return nil, fmt.Errorf("it must allow %s, which the start of a command needs", name)
		}
	}
	return profile, nil
}

func checkFields(text []byte) error {
	// Podman's profiles also give each errnoRet by name.
	var profile struct {
		docker.Seccomp
		Comment, DefaultErrno string
		Syscalls              []*struct {
			docker.Syscall
			Errno string
		} `json:"syscalls"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&profile)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("it must be a JSON object")
		}
		return fmt.Errorf("its %s cannot be a JSON %.64s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], wrong.Value)
	} else if err == nil && slices.Contains(profile.Syscalls, nil) {
		return errors.New("one of its syscalls is null")
	}
	return err
}

func checkAction(action specs.LinuxSeccompAction, errno *uint) error {
	const maxErrno = 4095
	if _, known := actions[action]; !known {
		return fmt.Errorf("the action %.64q is not supported", action)
	} else if errno != nil && *errno > maxErrno {
		return fmt.Errorf("the errno %d is over %d", *errno, maxErrno)
	}
	return nil
}

func isNoCall(name string) bool {
	return !slices.ContainsFunc([]*arch.Info{arch.X86_64, arch.I386, arch.AARCH64, arch.ARM}, func(table *arch.Info) bool {
		_, known := table.SyscallNames[name]
		return known
	})
}

func alwaysPermits(profile *specs.LinuxSeccomp, name string) bool {
	for _, rule := range profile.Syscalls {
		if slices.Contains(rule.Names, name) && (len(rule.Args) == 0 || !permits(rule.Action)) {
			return permits(rule.Action)
		}
	}
	return permits(profile.DefaultAction)
}

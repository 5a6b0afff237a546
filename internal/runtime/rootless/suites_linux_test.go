package rootless_test

import (
	"testing"

	"github.com/sandlot-rl/sandlot/internal/image/imagetest"
	"github.com/sandlot-rl/sandlot/internal/runtime/runtimetest"
	"github.com/sandlot-rl/sandlot/internal/service"
	"github.com/sandlot-rl/sandlot/internal/service/servicetest"
	"github.com/sandlot-rl/sandlot/internal/testenv"
)

// gaps has, under each waiver or stated difference, the promises that it gives up.
func (g grants) gaps() testenv.Gaps {
	gaps := testenv.Gaps{
		"disk-quota":                         {"FullDisk", "UsageCountsTheDisk", "DfShowsTheLimits", "OnlyTheSandboxOverQuotaIsFull"},
		"disjoint-ids":                       {"HostIDsAreDisjoint", "PerUserQuotasAreNotShared", "TheGuestKeepsItsMemoryScore"},
		"directory-rename":                   {"AnImagesDirectoryCanBeRenamed", "OnlyWhatChangedIsCopied"},
		"the host image's /usr is read-only": {"PlainShWorksToo", "WritesToTheHostsProgramsStayToo", "ATaggedSnapshotIsAnImage"},
		"it has 65,537 IDs":                  {"AttributesSurviveAndTakeEffect", "ToolsSetOwnersAndAttributes"},
	}
	if !g.cgroup {
		gaps["cgroups"] = []string{"CgroupFilesShowTheLimits", "TheLimitIsWhereProcSelfCgroupPoints", "ProcessesAreCountedExactly", "HealthUsageAndMetrics"}
		gaps["memory-limit"] = []string{"AMemoryKillDiffersFromAnExitAndASignal", "ManyHogsKillOnlyThemselves", "TheGuestOutlivesFullMemory"}
		gaps["cpu-limit"] = []string{"CPUTimeIsThrottled"}
	}
	if !g.subordinates {
		gaps["users"] = []string{
			"CapabilitiesAreReduced", "WreckedAccountFilesBlockNothing", "ThreadsLocksAndTerminalsWork", "ExecOverridesCreateOverridesImage",
			"SudoAndSuWork", "AptInstallsAndRemoves", "CompilersAndDebuggersWork", "AddressesCanBeFixed", "ChromiumRendersAPage",
			"SettingsOverrideTheSandboxs", "ModesAndOwners", "StatDescribesWithoutFollowing", "FileAttributes", "MakeMoveAndRemove", "ATildeIsTheUsersHome",
			"RoundTripIsFaithful", "OneEntryForANonDirectory", "DataSetsAreReadOnly", "StateCarriesOver", "ABadCwdIsTheClientsFaultInAFreshShellOrALiveOne",
			"LoginAndTheListedRequest", "ATerminalIsReal",
		}
	}
	return gaps
}

func TestSuitesWithoutRoot(t *testing.T) {
	for kind, g := range everyKind {
		t.Run(kind, func(t *testing.T) {
			a := newAccount(t, g)
			open := func(t *testing.T) service.Service {
				return a.serve(t, "--no-pull=false", "--default-registry", imagetest.StartRegistry(t).Host).Client
			}
			t.Run("Runtime", func(t *testing.T) { runtimetest.Run(t, open, g.gaps()) })
			t.Run("Service", func(t *testing.T) { servicetest.RunExcept(t, open, g.gaps()) })
		})
	}
}

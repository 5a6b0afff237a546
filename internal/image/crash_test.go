//go:build linux

package image

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandlot-rl/sandlot/api"
	it "github.com/sandlot-rl/sandlot/internal/image/imagetest"
)

const (
	victimDirVariable = "SANDLOT_TEST_IMAGE_VICTIM"
	victimImages      = 6
	victimBudget      = 400 << 10 // too little for all of them
)

// changeStoreUntilKilled imports, replaces, evicts and removes. Its name for an archive is the archive's number.
func changeStoreUntilKilled(dir string) {
	store, err := Open(Options{Dir: dir + "/store", BudgetBytes: victimBudget, NoPull: true})
	if err != nil {
		panic(err)
	}
	for range 10000 {
		name := fmt.Sprint(rand.N(victimImages))
		archive, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			_, err = store.Import(context.Background(), name, bytes.NewReader(archive))
		}
		if err == nil && rand.N(4) == 0 {
			err = store.Remove(name)
		}
		if err != nil {
			panic(err)
		}
		fmt.Println()
	}
	os.Exit(1)
}

func TestKillAtAnyPointLeavesAWorkingStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	f := newFixture(t, Options{Dir: dir + "/store", NoPull: true})
	base := it.Tar(t, it.Dir("tmp").WithMode(0o1777))
	trees := map[string][]string{}
	for i := range victimImages {
		name, tree := fmt.Sprint(i), []string{"tmp/ 1777"}
		var files []it.Entry
		for n := range 25 {
			files, tree = append(files, it.File(fmt.Sprintf("tmp/%02d", n), name)), append(tree, fmt.Sprintf("tmp/%02d=%s", n, name))
		}
		trees[name] = tree
		check(t, os.WriteFile(filepath.Join(dir, name), it.OCIArchive(t, it.Tagged{Image: layers(base, it.Tar(t, files...))}), 0o600))
	}
	for range 15 {
		check(t, f.Close())
		victim := exec.Command(os.Args[0])
		victim.Env, victim.Stderr = append(os.Environ(), victimDirVariable+"="+dir), os.Stderr
		stdout, err := victim.StdoutPipe()
		check(t, err)
		check(t, victim.Start())
		started := time.Now()
		_, err = bufio.NewReader(stdout).ReadString('\n')
		time.Sleep(rand.N(time.Since(started))) // somewhere in one of the next changes
		check(t, victim.Process.Kill())
		if ended := victim.Wait(); err != nil || victim.ProcessState.Exited() {
			t.Fatalf("the victim failed by itself: %v", ended)
		}
		f.restart()
		for _, image := range f.List() {
			if image.Name != hostName {
				f.wantTree(image.Name, trees[image.Name]...)
			}
		}
	}
	f.mustImport("last", base)
	for _, image := range f.List() {
		if image.Name != hostName {
			check(t, f.Remove(image.Name))
		}
	}
	f.wantLayers(0)
}

func TestOpenDropsWhatAPowerCutCouldLeave(t *testing.T) {
	f := newFixture(t, Options{NoPull: true})
	for _, name := range []string{"whole", "unsynced", "torn"} {
		f.mustImport(name, it.Tar(t, it.File(name, "")))
	}
	unsynced := f.mustAcquire("unsynced").Layers[0]
	check(t, f.Close())
	check(t, os.Remove(f.dir.factsFile(unsynced.ID)))
	check(t, os.Truncate(f.dir.recordFile("torn"), 10))
	check(t, os.WriteFile(f.dir.factsFile("of-a-deleted-layer"), []byte("{}"), 0o600))
	check(t, os.MkdirAll(f.dir.tmp()+"/layer-1/half", 0o700))
	f.restart()
	f.wantImages("whole")
	f.wantLayers(2) // that of "torn" waits for a Hold
	f.mustImport("unsynced", it.Tar(t, it.File("unsynced", "")))
	f.wantTree("unsynced", "unsynced=")
	f.wantTree("whole", "whole=")
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/format", []byte("3\n"), 0o644))
	_, err := Open(Options{Dir: dir})
	wantError(t, err, api.CodeHostUnsupported, `format "3"`)
	if names, _ := listDir(dir); len(names) != 1 {
		t.Errorf("the directory now holds %q", names)
	}
}

func TestAnotherProgramsDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	check(t, os.MkdirAll(dir+"/tmp/precious", 0o755))
	_, err := Open(Options{Dir: dir})
	wantError(t, err, api.CodeInvalidRequest, "no image store")
}

package eval

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandlot-rl/sandlot/api"
)

const lockPrefix = "sandlot eval runs in the job "

// runLock is a file that keeps a second run from a journal. It stays for as long as the job that it names may.
type runLock struct {
	file *os.File
	job  string
}

// takeRunLock also returns the job that the last holder left, if any.
func takeRunLock(path string) (_ *runLock, job string, _ error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o666)
		if err != nil {
			return nil, "", err
		}
		// Some network filesystems have no locks, and a run is better than none.
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			file.Close()
			return nil, "", api.Errorf(api.CodeInvalidRequest, "another sandlot eval is writing them")
		}
		held, errHeld := file.Stat()
		if named, err := os.Stat(path); errHeld == nil && (errors.Is(err, os.ErrNotExist) || err == nil && !os.SameFile(held, named)) {
			file.Close() // its holder has just removed it
			continue
		}
		text, err := io.ReadAll(io.LimitReader(file, int64(len(lockPrefix))+api.MaxNameBytes))
		job, isOurs := strings.CutPrefix(strings.TrimSpace(string(text)), lockPrefix)
		if err == nil && !isOurs && len(text) > 0 {
			err = fmt.Errorf("%s is in the way of their lock", path)
		}
		if err := cmp.Or(errHeld, err); err != nil {
			file.Close()
			return nil, "", err
		}
		return &runLock{file, job}, job, nil
	}
}

func (l *runLock) note(job string) error {
	l.job = job
	err := l.file.Truncate(0)
	if err == nil && job != "" {
		_, err = l.file.WriteAt([]byte(lockPrefix+job+"\n"), 0)
	}
	return err
}

func (l *runLock) release() (err error) {
	if l.job == "" {
		err = os.Remove(l.file.Name())
	}
	return errors.Join(err, l.file.Close())
}

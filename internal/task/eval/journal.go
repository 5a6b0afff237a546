package eval

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/sandlot-rl/sandlot/api"
	"github.com/sandlot-rl/sandlot/internal/jsonl"
)

// lineStart is how add begins each line, and so how one that was cut short is known.
const lineStart = `{"sandbox_id":`

type member struct {
	taskID  string
	rollout int
}

// Journal has one JSON line for each rollout.
type Journal struct {
	earlier map[member]*Outcome
	leftJob string // of a run that was killed

	mu   sync.Mutex
	out  io.Writer
	file *os.File // nil for a stream, and so is lock
	lock *runLock
}

// StreamJournal has no earlier results.
func StreamJournal(out io.Writer) *Journal { return &Journal{out: out} }

// OpenJournal makes a regular file, or goes on with one of the same agent's.
// It takes out a torn last line and the rollouts that did not count, for those to be played again.
func OpenJournal(path string, agent Agent) (_ *Journal, err error) {
	j := &Journal{earlier: map[member]*Outcome{}}
	defer func() {
		if err != nil {
			_ = j.Close() // it has no new line to lose
			err = api.Errorf(cmp.Or(api.CodeOf(err), api.CodeInvalidPath), "the results in %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), fs.ModePerm); err != nil {
		return nil, err
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	if j.lock, j.leftJob, err = takeRunLock(target + ".job"); err != nil {
		return nil, err
	}
	if j.file, err = os.OpenFile(target, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
		return nil, err
	}
	kept, isClean, err := j.read(agent)
	if err == nil && !isClean {
		err = j.rewrite(kept)
	}
	j.out = j.file
	return j, err
}

// read returns the numbers of the lines to keep, and whether the file is just those, as add writes them.
func (j *Journal) read(agent Agent) (kept map[int]bool, isClean bool, _ error) {
	info, err := j.file.Stat()
	if err != nil {
		return nil, false, err
	}
	kept = map[int]bool{}
	var keptBytes int64
	var torn error
	for line, err := range jsonl.Lines(j.file) {
		if err := cmp.Or(err, torn); err != nil {
			return nil, false, err
		}
		var r Result
		if !json.Valid(line.Text) && isStartOfLine(line.Text) {
			torn = line.Errorf("it is cut short, and is not the last")
			continue
		} else if json.Unmarshal(line.Text, &r) != nil || r.AgentDigest == "" || (r.Reward == nil) == (r.Cause == nil) {
			return nil, false, line.Errorf("it is no result of sandlot eval: choose another --out")
		} else if outcome, key := r.outcome(), (member{r.TaskID, r.Rollout}); !outcome.Counts() {
			continue
		} else if r.AgentDigest != agent.digest {
			return nil, false, line.Errorf("it is from another agent, or from other settings (%.200q): choose another --out", r.Agent)
		} else if j.earlier[key] == nil {
			j.earlier[key] = outcome
		}
		kept[line.Number], keptBytes = true, keptBytes+int64(len(line.Text))+1
	}
	last := []byte{'\n'}
	if info.Size() > 0 {
		_, err = j.file.ReadAt(last, info.Size()-1)
	}
	return kept, keptBytes == info.Size() && last[0] == '\n', err
}

func isStartOfLine(text []byte) bool {
	text = bytes.TrimRight(text, "\x00") // a power cut leaves those
	return bytes.HasPrefix(text, []byte(lineStart)) || bytes.HasPrefix([]byte(lineStart), text)
}

// rewrite leaves the file as it was, or as it is to be.
func (j *Journal) rewrite(kept map[int]bool) error {
	info, err := j.file.Stat()
	if err != nil {
		return err
	}
	path := j.file.Name()
	fresh, err := os.CreateTemp(filepath.Dir(path), ".sandlot-")
	if err != nil {
		return err
	}
	defer os.Remove(fresh.Name())
	defer fresh.Close()
	out := bufio.NewWriter(fresh)
	for line, err := range jsonl.Lines(io.NewSectionReader(j.file, 0, info.Size())) {
		if err != nil {
			return err
		} else if kept[line.Number] {
			_, _ = out.Write(append(line.Text, '\n')) // Flush reports it
		}
	}
	if err := cmp.Or(out.Flush(), fresh.Chmod(info.Mode()), fresh.Sync()); err != nil {
		return err
	} else if err := os.Rename(fresh.Name(), path); err != nil {
		return err
	}
	j.file.Close()
	j.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (j *Journal) add(r *Result) error {
	line, err := json.Marshal(r)
	if len(line) >= api.MaxRequestBytes { // it could not be read again
		if r.Trajectory, r.TrajectoryNext = nil, ""; r.AgentRun != nil {
			r.AgentRun.Messages = nil
		}
		line, err = json.Marshal(r)
	}
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.out == nil {
		return errors.New("an earlier result could not be written")
	}
	if _, err := j.out.Write(append(line, '\n')); err != nil {
		j.out = nil // nothing may follow a torn line
		return fmt.Errorf("write a result: %w", err)
	}
	return nil
}

// noteJob takes the name of the run's job, or "" once that has ended.
func (j *Journal) noteJob(name string) error {
	if j.lock == nil {
		return nil
	}
	return j.lock.note(name)
}

// Close syncs the file, and lets another run have it.
func (j *Journal) Close() (err error) {
	if j.file != nil {
		err = errors.Join(j.file.Sync(), j.file.Close())
	}
	if j.lock != nil {
		err = errors.Join(err, j.lock.release())
	}
	return err
}

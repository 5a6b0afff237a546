package snapshot

import (
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

func TestAReplacementThatACrashCutShortIsFinished(t *testing.T) {
	for _, ids := range [][2]string{{"a", "b"}, {"b", "a"}} { // records load in the order of their IDs
		dir, loser, winner := t.TempDir(), ids[0], ids[1]
		s, closeAll := openTiered(t, dir, "", 0)
		for _, id := range ids {
			take(t, s, id, "")
		}
		_, err := s.Update(loser, false, func(r *Record) { r.Name = "name" })
		check(t, err)
		snap, err := s.Find(winner)
		check(t, err)
		record := *snap.Record()
		snap.Release()
		record.Name, record.Replaced = "name", loser
		check(t, s.files.write(&record, listedSuffix, true))
		closeAll()

		s, closeAll = openTiered(t, dir, "", 0)
		snap, err = s.Find("name")
		check(t, err)
		if _, err := s.Find(loser); snap.ID() != winner || api.CodeOf(err) != api.CodeSnapshotNotFound {
			t.Errorf("the name is %s's, and finding %s gives %v", snap.ID(), loser, err)
		}
		snap.Release()
		closeAll()
	}
}

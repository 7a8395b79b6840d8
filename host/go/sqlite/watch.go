package sqlite

// Notices when the ledger's files are changed behind SQLite's back.

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"onceguard.invalid/onceguard/internal/ledger"
)

// checkPlace fails once others would no longer see this process's writes, nor it theirs or a halt.
func (s *store) checkPlace() error {
	for path, opened := range s.opened {
		// A checkpoint may empty the log.
		found, err := os.Stat(path)
		if err != nil || !os.SameFile(found, opened) || found.Size() == 0 && path != s.log.Name() {
			return disturbed("`" + filepath.Base(path) + "` was deleted, emptied or replaced")
		}
	}
	return nil
}

// checkLog refuses a ledger that has gone back in time, as it does when SQLite restores a backup into it.
func (s *store) checkLog() error {
	seen := s.lastSeq
	if err := s.ask(lastSeq, &s.lastSeq); err != nil || s.lastSeq >= seen {
		return err
	}
	return disturbed("an older copy was put in its place")
}

func disturbed(how string) refusal {
	return refusal("takes no more writes, since " + how + " while this process had it open")
}

// checkContent refuses a database that was overwritten in place. Only a checkpoint writes to that file, and another
// process's looks the same as a copy until it ends, so that is waited for. Call it outside a transaction.
func (s *store) checkContent() error {
	if s.path == InMemory {
		return nil
	}
	for deadline := time.Now().Add(ledger.Patience); ; time.Sleep(time.Millisecond) {
		if isExplained, err := s.explainChange(); isExplained || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return disturbed("it was overwritten")
		}
	}
}

// explainChange is false if the database's file has changed since the last look, and no checkpoint has advanced.
func (s *store) explainChange() (bool, error) {
	// In this order, so that a checkpoint which ends in between is still news at the next look.
	progress, err := s.checkpointProgress()
	if err != nil {
		return false, err
	}
	stamp := stampOf(s.realPath)
	if s.stamp != "" && stamp != s.stamp {
		if later, err := s.checkpointProgress(); err != nil || later == s.progress {
			return false, err
		}
		// The pages in memory would hide what the file now holds.
		if err := s.execute("PRAGMA shrink_memory"); err != nil {
			return false, err
		}
		if err := s.checkHealth(); err != nil {
			return false, err
		}
	}
	s.stamp, s.progress = stamp, progress
	return true, nil
}

// checkpointProgress changes with every checkpoint that copies a page.
func (s *store) checkpointProgress() (string, error) {
	// In the header of the write-ahead log, these bytes change each time that it starts over.
	salt := make([]byte, 8)
	if _, err := s.log.ReadAt(salt, 16); err != nil {
		salt = []byte(stampOf(s.log.Name()))
	}
	var blocked, frames, copied int
	err := s.ask("PRAGMA wal_checkpoint(NOOP)", &blocked, &frames, &copied)
	return fmt.Sprint(salt, copied), err
}

func stampOf(path string) string {
	file, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(file.Size(), file.ModTime().UnixNano())
}

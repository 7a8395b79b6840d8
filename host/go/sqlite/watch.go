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
	for deadline := time.Now().Add(ledger.Patience); s.log != nil; time.Sleep(time.Millisecond) {
		// In this order, so that a checkpoint which ends in between is still news at the next look.
		progress, err := s.checkpointProgress()
		stamp := stampOf(s.realPath)
		if err == nil && s.stamp != "" && stamp != s.stamp {
			var later string
			if later, err = s.checkpointProgress(); err == nil && later == s.progress {
				if time.Now().After(deadline) {
					return disturbed("it was overwritten")
				}
				continue
			}
			// The pages in memory would hide what the file now holds.
			if err == nil {
				err = s.execute("PRAGMA shrink_memory")
			}
			if err == nil {
				err = s.checkHealth()
			}
		}
		if err == nil {
			s.stamp, s.progress = stamp, progress
		}
		return err
	}
	return nil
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

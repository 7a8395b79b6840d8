// Package files has bounded reads of the user's files, and says where our own go.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadStart reads one byte more than maxBytes at most, so that the caller can tell that there was more.
func ReadStart(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
}

// Text takes UTF-8, or UTF-16 with a byte order mark, as Windows saves it.
func Text(saved []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return "", errors.New("it is not text; save the file as UTF-8")
	}
	return string(text), nil
}

// Create makes an empty file and its missing folders, for the owner alone, so that they survive a power cut.
// A file that exists is not even opened, since closing it would drop the process's POSIX locks on it.
func Create(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	for entry := path; entry != filepath.Dir(entry); entry = filepath.Dir(entry) {
		// Not every system can flush a folder.
		if folder, err := os.Open(filepath.Dir(entry)); err == nil {
			_ = folder.Sync()
			folder.Close()
		}
	}
	return file.Close()
}

// DataFolder is the one that the `onceguard` command uses.
func DataFolder() (string, error) {
	home, err := os.UserHomeDir()
	folder := filepath.Join(home, ".local", "share")
	switch chosen := os.Getenv("XDG_DATA_HOME"); {
	case runtime.GOOS == "windows":
		folder, err = os.UserCacheDir() // %LOCALAPPDATA% holds both.
	case runtime.GOOS == "darwin":
		folder, err = os.UserConfigDir()
	case filepath.IsAbs(chosen):
		folder, err = chosen, nil
	}
	if err != nil {
		return "", fmt.Errorf("there is no data folder: %w", err)
	}
	return filepath.Join(folder, "onceguard"), nil
}

// CacheFolder is the one that the `onceguard` command uses, or empty if there is none.
func CacheFolder() string {
	if chosen := os.Getenv("ONCEGUARD_CACHE"); chosen != "" {
		return chosen
	}
	folder, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(folder, "onceguard")
}

// MakePrivateFolder makes a folder if need be, and says whether this user alone can write to it.
func MakePrivateFolder(path string) bool {
	if os.MkdirAll(path, 0o700) != nil {
		return false
	}
	info, err := os.Stat(path)
	return err == nil && isOurs(info)
}

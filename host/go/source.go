package onceguard

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"onceguard.invalid/onceguard/internal/files"
	"onceguard.invalid/onceguard/internal/guest"
)

// Source is where a policy, a task, a key or a component comes from.
type Source struct {
	name          string
	content       []byte
	isSet, isFile bool
}

// File is read when it is needed. Text may be in UTF-8, or in UTF-16 with a byte order mark.
func File(path string) Source { return Source{name: path, isSet: true, isFile: true} }

// Embedded is content that the program has at hand. The name appears in errors.
func Embedded[Content string | []byte](name string, content Content) Source {
	return Source{name: name, content: bytes.Clone([]byte(content)), isSet: true}
}

func (s Source) unreadable(reason error) error {
	if failure, ok := errors.AsType[*fs.PathError](reason); ok {
		reason = failure.Err
	}
	return fmt.Errorf("cannot read `%s`: %w", s.name, reason)
}

func (s Source) read(maxBytes int) ([]byte, error) { return s.readUpTo(maxBytes, maxBytes) }

func (s Source) readUpTo(maxBytes, statedBytes int) (content []byte, err error) {
	content = s.content
	switch {
	case !s.isSet:
		return nil, errors.New("a source is made by `onceguard.File` or `onceguard.Embedded`")
	case s.isFile:
		content, err = files.ReadStart(s.name, maxBytes)
	}
	if len(content) > maxBytes {
		err = fmt.Errorf("it is larger than the limit of %d bytes", statedBytes)
	}
	if err != nil {
		return nil, s.unreadable(err)
	}
	return content, nil
}

func (s Source) document(maxBytes int) (guest.Document, error) {
	// The guard holds the text to its limit as UTF-8, which may be half the size of the file.
	content, err := s.readUpTo(2*maxBytes+3, maxBytes)
	if err != nil {
		return guest.Document{}, err
	}
	text, err := files.Text(content)
	if err != nil {
		return guest.Document{}, s.unreadable(err)
	}
	return guest.Document{Name: strings.ToValidUTF8(s.name, "\uFFFD"), Text: text}, nil
}

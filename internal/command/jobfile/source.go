package jobfile

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
)

const (
	eof           = -1
	byteOrderMark = '\uFEFF'
)

// A source is a cursor over the characters of a file in UTF-8 or UTF-16. It
// turns CRLF into LF. After a fault it stands at eof, with the fault in err.
type source struct {
	char rune
	line int
	err  error

	in      *bufio.Reader
	utf16   binary.ByteOrder // nil for UTF-8
	decoded bool             // from a named encoding, with U+FFFD for each byte that it lacks
}

func newSource(r io.Reader, named encoding.Encoding) *source {
	if named != nil {
		r = named.NewDecoder().Reader(r)
	}
	s := &source{in: bufio.NewReaderSize(r, 64<<10), line: 1, decoded: named != nil}
	head, err := s.in.Peek(4)
	starts := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		s.char = s.fail(err)
	case starts("PK\x03\x04"), starts("\xD0\xCF\x11\xE0"):
		s.char = s.fail(errorAt(1, "this is a spreadsheet or an archive: save it as CSV"))
	case starts("\x1F\x8B"):
		s.char = s.fail(errorAt(1, "this is a gzip file: pipe it through gunzip"))
	case starts("\xFF\xFE\x00\x00"), starts("\x00\x00\xFE\xFF"):
		s.char = s.fail(errorAt(1, "this is UTF-32: save it as UTF-8"))
	case starts("\xFF\xFE"), len(head) == 4 && head[1] == 0 && head[3] == 0:
		s.utf16 = binary.LittleEndian
	case starts("\xFE\xFF"), len(head) == 4 && head[0] == 0 && head[2] == 0:
		s.utf16 = binary.BigEndian
	}
	s.advance()
	for s.char == byteOrderMark {
		s.advance()
	}
	return s
}

// advance moves to the next character.
func (s *source) advance() {
	if s.char == eof {
		return
	}
	if s.atLineEnd() {
		s.line++
	}
	s.char = s.decode()
	switch {
	case s.char == 0:
		s.char = s.fail(errorAt(s.line, "a NUL character, which PostgreSQL cannot store"))
	case s.char == '\r' && s.lineFeedIsNext():
		s.char = s.decode()
	}
}

func (s *source) atLineEnd() bool { return s.char == '\n' || s.char == '\r' }

// skipSpace also skips byte-order marks, which are left where files were joined.
func (s *source) skipSpace() {
	for s.char == ' ' || s.char == '\t' || s.atLineEnd() || s.char == byteOrderMark {
		s.advance()
	}
}

func (s *source) lineFeedIsNext() bool {
	size := 1
	if s.utf16 != nil {
		size = 2
	}
	next, err := s.in.Peek(size)
	if err != nil {
		s.fail(err)
		return false
	}
	if s.utf16 != nil {
		return s.utf16.Uint16(next) == '\n'
	}
	return next[0] == '\n'
}

func (s *source) decode() rune {
	if s.utf16 != nil {
		return s.decodeUTF16()
	}
	char, size, err := s.in.ReadRune()
	if err != nil {
		return s.fail(err)
	}
	if char == utf8.RuneError && s.decoded {
		return s.fail(errorAt(s.line, "not valid in the encoding that --encoding names"))
	}
	if char == utf8.RuneError && size == 1 {
		return s.fail(errorAt(s.line, "not valid UTF-8: name the file's encoding, as in --encoding windows-1252, or save it as UTF-8"))
	}
	return char
}

// decodeUTF16 refuses half a surrogate pair, which x/text would silently replace.
func (s *source) decodeUTF16() rune {
	char := s.codeUnit()
	if !utf16.IsSurrogate(char) {
		return char
	}
	if char = utf16.DecodeRune(char, s.codeUnit()); char == utf8.RuneError {
		return s.fail(errorAt(s.line, "not valid UTF-16: half a surrogate pair"))
	}
	return char
}

func (s *source) codeUnit() rune {
	pair, err := s.in.Peek(2)
	if len(pair) == 1 && errors.Is(err, io.EOF) {
		err = errorAt(s.line, "not valid UTF-16: the file ends in the middle of a character")
	}
	if err != nil {
		return s.fail(err)
	}
	unit := s.utf16.Uint16(pair)
	_, _ = s.in.Discard(2) // cannot fail after the Peek
	return rune(unit)
}

// fail records the first fault, unless it is the end of the file, and returns eof.
func (s *source) fail(err error) rune {
	if s.err == nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return eof
}

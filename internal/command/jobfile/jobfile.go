// Package jobfile reads job arguments from JSON Lines, a JSON array or CSV with
// a header, one record at a time and in bounded memory.
//
// It accepts files as editors and spreadsheets save them. Where a file could
// mean two things, it stops with the line and the cause instead of guessing.
package jobfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding"
)

// MaxRecord is the size of the largest record in bytes, which is the queue's limit on args.
const MaxRecord = 1 << 20

// A Format says how a file is laid out.
type Format string

// The formats. Under Detect, JSON records must be objects: [1, 2] could be one job or two.
const (
	Detect    Format = ""
	JSONLines Format = "jsonl"
	JSONArray Format = "json"
	CSV       Format = "csv"
)

// Options describe a file. The zero value detects everything from the content.
type Options struct {
	Name      string // the file's name, for its extension
	Format    Format
	Delimiter rune              // between CSV cells; implies CSV
	NoQuotes  bool              // a " in CSV is an ordinary character
	SkipLines int               // at the start of the file
	Encoding  encoding.Encoding // nil for UTF-8 or UTF-16
	Warn      func(doubt error) // hears of records that may not be what was meant; may be nil
}

// A Record is one job's arguments, and the line on which they start.
type Record struct {
	Line int
	Args json.RawMessage
}

// An Error is a fault in the file.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

func errorAt(line int, format string, args ...any) error {
	return &Error{line, fmt.Sprintf(format, args...)}
}

// Read calls each for every record in turn, and stops at the first error, be it
// the file's, the reader's or each's. A record's Args are each's to keep.
func Read(r io.Reader, opts Options, each func(Record) error) error {
	src := newSource(r, opts.Encoding)
	for src.line <= opts.SkipLines && src.char != eof {
		src.advance()
	}
	err := read(src, opts, func(rec Record) error {
		if src.err != nil { // the record only seemed to end
			return src.err
		}
		return each(rec)
	})
	if src.err != nil {
		return src.err
	}
	return err
}

func read(src *source, opts Options, each func(Record) error) error {
	ext := strings.ToLower(filepath.Ext(opts.Name))
	format := opts.Format
	if format == Detect && (ext == ".csv" || ext == ".tsv" || opts.Delimiter != 0) {
		format = CSV
	}

	if opts.Warn == nil {
		opts.Warn = func(error) {}
	}
	rows := &table{src: src, delimiter: opts.Delimiter, namedTSV: ext == ".tsv", noQuotes: opts.NoQuotes, warn: opts.Warn}

	switch format {
	case JSONLines:
		return readLines(src, each)
	case JSONArray:
		return readArray(src, each)
	case CSV:
		return rows.read(each)
	case Detect:
	default:
		return fmt.Errorf("unknown format %q", format)
	}

	src.skipSpace()
	switch {
	case src.char == '[':
		return readArray(src, objectsOnly(each))
	case src.char == '{' || ext == ".json" || ext == ".jsonl" || ext == ".ndjson":
		return readLines(src, objectsOnly(each))
	default:
		rows.guessed = true
		return rows.read(each)
	}
}

func objectsOnly(each func(Record) error) func(Record) error {
	return func(rec Record) error {
		if rec.Args[0] != '{' {
			return errorAt(rec.Line, "%s is not a JSON object; if that is meant, pass --format jsonl "+
				"(a job for each line) or --format json (a job for each element)", excerpt(string(rec.Args)))
		}
		return each(rec)
	}
}

// Value reads a text that holds exactly one JSON value, under the rules for a record.
func Value(text string) (json.RawMessage, error) {
	var value json.RawMessage
	err := Read(strings.NewReader(text), Options{Format: JSONLines}, func(rec Record) error {
		if value != nil {
			return errorAt(rec.Line, "more than one JSON value")
		}
		value = rec.Args
		return nil
	})
	if err == nil && value == nil {
		err = errorAt(1, "no JSON value")
	}
	return value, err
}

// excerpt quotes the start of a user's text for an error message.
func excerpt(text string) string {
	if cut := fmt.Sprintf("%.40s", text); cut != text {
		text = cut + "…"
	}
	return fmt.Sprintf("%#q", text)
}

// lineAt is the line of a byte in a record that starts on line first.
func lineAt(first int, record []byte, offset int) int {
	return first + bytes.Count(record[:offset], []byte{'\n'})
}

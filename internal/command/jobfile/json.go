package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/fenceq/fenceq/internal/jobjson"
)

// readLines reads JSON values that each start a line. One may span several
// lines, as jq prints them.
func readLines(src *source, each func(Record) error) error {
	for src.skipSpace(); src.char != eof; src.skipSpace() {
		rec, err := readValue(src)
		if err != nil {
			return err
		}
		for src.char == ' ' || src.char == '\t' {
			src.advance()
		}
		if src.char != eof && !src.atLineEnd() {
			return errorAt(src.line, "%q after the JSON value, where the line should end", src.char)
		}
		if err := each(rec); err != nil {
			return err
		}
	}
	return nil
}

func readArray(src *source, each func(Record) error) error {
	if src.skipSpace(); src.char != '[' {
		return errorAt(src.line, "a JSON array must start with [")
	}
	src.advance()
	src.skipSpace()
	for more := src.char != ']'; more; {
		rec, err := readValue(src)
		if err != nil {
			return err
		}
		if err := each(rec); err != nil {
			return err
		}
		switch src.skipSpace(); src.char {
		case ',':
			src.advance()
			src.skipSpace()
		case ']':
			more = false
		case eof:
			return errorAt(src.line, "the file ends before the array's closing ]")
		default:
			return errorAt(src.line, "%q after an element of the array, where , or ] should be", src.char)
		}
	}
	src.advance()
	if src.skipSpace(); src.char != eof {
		return errorAt(src.line, "more text after the array's closing ]; if each line is a job, pass --format jsonl")
	}
	return nil
}

// readValue reads one JSON value. It keeps the text, so numbers keep their digits.
func readValue(src *source) (Record, error) {
	line := src.line
	text := cutValue(src)
	if len(text) == 0 && src.char != eof {
		return Record{}, errorAt(line, "%q where a JSON value should be", src.char)
	}
	if len(text) > MaxRecord || !json.Valid(text) {
		return Record{}, whyInvalid(line, text)
	}
	if at := jobjson.IndexNUL(text); at >= 0 {
		return Record{}, errorAt(lineAt(line, text, at), `a NUL character (\u0000), which PostgreSQL cannot store`)
	}
	return Record{line, text}, nil
}

// cutValue finds where a value ends by its quotes and brackets alone, and gives
// up just past MaxRecord. Whether it is JSON is for encoding/json to say.
func cutValue(src *source) []byte {
	text := make([]byte, 0, 128)
	depth, inString, escaped := 0, false, false
	for src.char != eof && len(text) <= MaxRecord {
		char := src.char
		switch {
		case escaped:
			escaped = false
		case inString:
			escaped, inString = char == '\\', char != '"'
		case depth == 0 && strings.ContainsRune(",]} \t\r\n", char):
			return text
		case char == '"':
			inString = true
		case char == '{' || char == '[':
			depth++
		case char == '}' || char == ']':
			depth--
		}
		if src.atLineEnd() {
			char = '\n'
		}
		text = utf8.AppendRune(text, char)
		src.advance()
		if depth == 0 && !inString && (char == '}' || char == ']' || char == '"') {
			break
		}
	}
	return text
}

// whyInvalid prefers a syntax error to the size, because a lost bracket makes
// the rest of the file look like one record.
func whyInvalid(line int, text []byte) error {
	err := json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage))
	if err == nil && len(text) <= MaxRecord { // a value with text stuck to it, like 12abc
		err = json.Unmarshal(text, new(json.RawMessage))
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if at := lineAt(line, text, max(int(syntax.Offset)-1, 0)); at != line {
			return errorAt(at, "not valid JSON: %v, in the record that starts on line %d", err, line)
		}
		return errorAt(line, "not valid JSON: %v", err)
	}
	if len(text) > MaxRecord {
		return tooLarge(line)
	}
	return errorAt(line, "not valid JSON: the text ends before the value does")
}

func tooLarge(line int) error { return errorAt(line, "the record is over the limit of 1 MiB") }

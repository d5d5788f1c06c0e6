package jobfile

import (
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	delimiters = ",;\t|" // those that are detected
	maxColumns = 16384   // as in a spreadsheet
)

// A table reads CSV. It does not use encoding/csv, which buffers a record of
// any size, and reads a file with CR line ends as one long header.
type table struct {
	src     *source
	guessed bool // nothing but the content suggests CSV

	// While delimiter is 0, each of delimiters ends a cell. It stays 0 under a
	// header of one column, so that a title above the real header is noticed.
	delimiter rune
	padded    bool // the header has a space after each delimiter, so the rows do too

	names []string
	keys  [][]byte // names, as JSON
}

type row struct {
	line   int
	cells  []string
	splits []rune // the distinct delimiters between the cells
	quoted bool   // some cell is
	size   int
}

func (t *table) read(each func(Record) error) error {
	if err := t.readHeader(); err != nil {
		return err
	}
	for {
		r, err := t.nextRow()
		if r == nil || err != nil {
			return err
		}
		args, err := t.object(r)
		if err != nil {
			return err
		}
		if err := each(Record{r.line, args}); err != nil {
			return err
		}
	}
}

func (t *table) readHeader() error {
	r, err := t.nextRow()
	if r != nil && len(r.splits) == 1 && slices.Equal(r.cells, []string{"sep=", ""}) { // Excel's hint
		t.delimiter = r.splits[0]
		r, err = t.nextRow()
	}
	if r == nil || err != nil {
		return err
	}

	switch {
	case len(r.splits) > 1:
		return errorAt(r.line, "the header has both %q and %q: pass --delimiter to say which separates the columns",
			r.splits[0], r.splits[1])
	case len(r.splits) == 1:
		t.delimiter = r.splits[0]
	case t.guessed:
		return errorAt(r.line, "cannot tell the format from %s: pass --format csv if that is a header, "+
			"or --format jsonl if it is a job", excerpt(r.cells[0]))
	}

	seen := map[string]bool{}
	t.padded = len(r.cells) > 1
	for i, cell := range r.cells {
		name := columnName(cell)
		if name != "" && seen[name] {
			return errorAt(r.line, "the header has two columns named %s", excerpt(name))
		}
		seen[name] = true
		t.padded = t.padded && (i == 0 || cell == "" || cell[0] == ' ')
		t.names = append(t.names, name)
		t.keys = append(t.keys, jsonString(name))
	}
	t.padded = t.padded && slices.ContainsFunc(r.cells[1:], func(cell string) bool { return cell != "" })
	return nil
}

func columnName(cell string) string {
	return strings.TrimSpace(strings.TrimLeft(cell, string(byteOrderMark)))
}

// object turns a row into a JSON object of strings.
func (t *table) object(r *row) ([]byte, error) {
	switch {
	case t.delimiter == 0 && len(r.cells) > 1:
		return nil, errorAt(r.line, "the row has a %q, but the header %s is one column: remove any title above the header, "+
			"or quote the cell", r.splits[0], excerpt(t.names[0]))
	case len(r.cells) != len(t.names):
		return nil, errorAt(r.line, "the header has %d columns, but this row has %d", len(t.names), len(r.cells))
	case len(r.cells) > 1 && slices.EqualFunc(r.cells, t.names, func(cell, name string) bool { return columnName(cell) == name }):
		return nil, errorAt(r.line, "the row repeats the header")
	}

	object := append(make([]byte, 0, 128), '{')
	for i, cell := range r.cells {
		if t.names[i] == "" {
			if strings.TrimSpace(cell) == "" { // spreadsheets save empty columns
				continue
			}
			return nil, errorAt(r.line, "%s is in column %d, which has no name in the header (the first row of the file)", excerpt(cell), i+1)
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object = append(append(append(object, t.keys[i]...), ':'), jsonString(cell)...)
	}
	if len(object) >= MaxRecord {
		return nil, tooLarge(r.line)
	}
	return append(object, '}'), nil
}

// jsonString quotes valid UTF-8. Unlike json.Marshal it leaves <, > and & at one byte each.
func jsonString(text string) []byte {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return []byte(strings.TrimSuffix(quoted.String(), "\n"))
}

// nextRow returns the next row that is not blank, or nil at the end of the file.
func (t *table) nextRow() (*row, error) {
	for t.src.char != eof {
		r := &row{line: t.src.line}
		if err := t.readCells(r); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(r.cells, func(cell string) bool { return strings.TrimSpace(cell) != "" }) ||
			r.quoted && len(t.names) == 1 { // "" is how one empty cell is written
			return r, nil
		}
	}
	return nil, nil
}

func (t *table) readCells(r *row) error {
	for {
		cell, err := t.readCell(r)
		if err != nil {
			return err
		}
		if r.cells = append(r.cells, cell); len(r.cells) > maxColumns {
			return errorAt(r.line, "the row has more than %d cells", maxColumns)
		}
		split, more := t.src.char, t.atDelimiter()
		t.src.advance()
		if !more {
			return nil
		}
		if !slices.Contains(r.splits, split) {
			r.splits = append(r.splits, split)
		}
		if t.padded && t.src.char == ' ' {
			t.src.advance()
		}
	}
}

func (t *table) atDelimiter() bool {
	if t.delimiter == 0 {
		return strings.ContainsRune(delimiters, t.src.char)
	}
	return t.src.char == t.delimiter
}

func (t *table) atCellEnd() bool { return t.src.char == eof || t.src.atLineEnd() || t.atDelimiter() }

func (t *table) readCell(r *row) (string, error) {
	var cell []byte
	for !t.atCellEnd() {
		if t.src.char == '"' {
			if columnName(string(cell)) != "" {
				return "", errorAt(t.src.line, `a " inside a cell that is not quoted: quote the cell, and write "" for the "`)
			}
			return t.readQuoted(r)
		}
		if cell = t.take(r, cell); r.size > MaxRecord {
			return "", tooLarge(r.line)
		}
	}
	return string(cell), nil
}

func (t *table) readQuoted(r *row) (string, error) {
	r.quoted = true
	opened := t.src.line
	var cell []byte
	for t.src.advance(); ; cell = t.take(r, cell) {
		if t.src.char == eof {
			return "", errorAt(opened, "a quote opens here and is never closed")
		}
		if r.size > MaxRecord {
			return "", errorAt(opened, "the record is over the limit of 1 MiB, or a quote that opens here is never closed")
		}
		if t.src.char == '"' {
			if t.src.advance(); t.src.char != '"' {
				break
			}
		}
	}
	for t.src.char == ' ' && !t.atDelimiter() {
		t.src.advance()
	}
	if !t.atCellEnd() {
		return "", errorAt(t.src.line, `%q after the quote that closes the cell from line %d: inside quotes, write "" for a "`, t.src.char, opened)
	}
	return string(cell), nil
}

// take moves the current character into a cell of r.
func (t *table) take(r *row, cell []byte) []byte {
	r.size += utf8.RuneLen(t.src.char)
	cell = utf8.AppendRune(cell, t.src.char)
	t.src.advance()
	return cell
}

package jobfile

import (
	"encoding/json"
	"fmt"
	"regexp"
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
	src      *source
	guessed  bool // nothing but the content suggests CSV
	namedTSV bool
	noQuotes bool
	warn     func(error)
	spanned  bool // a cell has run over several lines

	// While delimiter is 0, each of delimiters ends a cell. It stays 0 under a
	// header of one column, so that a title above the real header is noticed.
	delimiter rune
	padded    bool // the header has a space after each delimiter, so the rows do too

	headerLine int
	records    int // read so far
	names      []string
	keys       [][]byte // names, as JSON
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
	var last *row
	for {
		r, err := t.nextRow()
		if err != nil {
			return err
		}
		if r == nil {
			t.warnOfTotals(last)
			return nil
		}
		args, err := t.object(r)
		if err != nil {
			return err
		}
		last, t.records = r, t.records+1
		if err := each(Record{r.line, args}); err != nil {
			return err
		}
	}
}

var totalsLabel = regexp.MustCompile(`(?i)^\s*(grand )?(totals?|sum):?\s*$`)

// warnOfTotals notices the row that a spreadsheet adds below a table. It could be data, so it stays a job.
func (t *table) warnOfTotals(last *row) {
	if t.records > 1 && totalsLabel.MatchString(last.cells[0]) {
		t.warn(errorAt(last.line, "the last row starts with %s, and is read as a job like the others", excerpt(last.cells[0])))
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
		return errorAt(r.line, "the header has both %q and %q: pass --delimiter to say which separates the columns, "+
			"or --skip-rows %d if it is a title", r.splits[0], r.splits[1], r.line)
	case len(r.splits) == 1:
		t.delimiter = r.splits[0]
	case t.guessed:
		return errorAt(r.line, "cannot tell the format from %s: pass --format csv if that is a header, "+
			"--format jsonl if it is a job, or --skip-rows %d if it is a title", excerpt(r.cells[0]), r.line)
	}

	t.headerLine = r.line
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
		return nil, errorAt(r.line, "the row has a %q, but the header %s is one column: quote the cell%s",
			r.splits[0], excerpt(t.names[0]), t.titleHint(r))
	case len(r.cells) != len(t.names):
		return nil, errorAt(r.line, "the header has %d columns, but this row has %d%s", len(t.names), len(r.cells), t.titleHint(r))
	case len(r.cells) > 1 && slices.EqualFunc(r.cells, t.names, func(cell, name string) bool { return columnName(cell) == name }):
		return nil, errorAt(r.line, "the row repeats the header")
	}

	object := append(make([]byte, 0, 128), '{')
	for i, cell := range r.cells {
		if t.names[i] == "" {
			if strings.TrimSpace(cell) == "" { // spreadsheets save empty columns
				continue
			}
			return nil, errorAt(r.line, "%s is in column %d, which has no name in the header%s", excerpt(cell), i+1, t.titleHint(r))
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

// titleHint ends the error of a row that does not fit the header, if it may be the real header.
func (t *table) titleHint(r *row) string {
	names := slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return name == "" })
	if len(names) == 0 || len(r.cells) < len(t.names) || t.records > 0 && len(names) > 1 {
		return ""
	}
	return fmt.Sprintf("; if %s on line %d is a title and the header is on line %d, pass --skip-rows %d",
		excerpt(names[0]), t.headerLine, r.line, r.line-1)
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

// tabbed says that the file is TSV, which many programs write without quoting anything.
func (t *table) tabbed(r *row) bool {
	return t.delimiter == '\t' || t.delimiter == 0 && (t.namedTSV || slices.Contains(r.splits, '\t'))
}

const noQuotesHint = "; if the file does not quote its cells, pass --no-quotes"

func (t *table) readCell(r *row) (string, error) {
	var cell []byte
	plain := false // the cell has had a quote as an ordinary character
	for !t.atCellEnd() {
		if t.src.char == '"' && !t.noQuotes && !plain {
			if columnName(string(cell)) == "" {
				return t.readQuoted(r)
			}
			if plain = t.tabbed(r); !plain {
				return "", errorAt(t.src.line, `a " inside a cell that is not quoted: quote the cell, and write "" for the "`+noQuotesHint)
			}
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
			return "", errorAt(opened, "a quote opens here and is never closed"+noQuotesHint)
		}
		if r.size > MaxRecord {
			return "", errorAt(opened, "the record is over the limit of 1 MiB, or a quote that opens here is never closed"+noQuotesHint)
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
		return "", errorAt(t.src.line, `%q after the quote that closes the cell from line %d: inside quotes, write "" for a "`+noQuotesHint,
			t.src.char, opened)
	}
	if t.src.line > opened && t.tabbed(r) && !t.spanned {
		t.warn(errorAt(opened, "a quoted cell runs on to line %d, so these lines are read as one row"+noQuotesHint, t.src.line))
		t.spanned = true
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

// Package present prints users' data for people and for scripts. Nothing that
// it prints can steer a terminal or forge a line.
package present

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

func unsafe(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Text spells out control characters, line breaks among them, as Go would.
func Text(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Cut shortens s to at most n characters.
func Cut(s string, n int) string {
	if runes := []rune(s); len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return s
}

// Cell formats one value for people. A nil pointer is the empty string.
func Cell(value any) string {
	v := reflect.Indirect(reflect.ValueOf(value))
	if !v.IsValid() {
		return ""
	}
	switch value := v.Interface().(type) {
	case time.Time:
		return value.Local().Format("2006-01-02 15:04:05 MST")
	case time.Duration:
		return Duration(value)
	case json.RawMessage:
		return Text(string(value))
	default:
		return Text(fmt.Sprint(value))
	}
}

// Table prints rows in aligned columns, each value as Cell does.
func Table(w io.Writer, rows [][]any) error {
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, value := range row {
			cells[i] = Cell(value)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := w.Write(padding.ReplaceAll(text.Bytes(), nil))
	return err
}

var (
	padding   = regexp.MustCompile(`(?m) +$`)
	wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)
)

// Object gives the fields of a row of package db the names of their columns.
// A duration becomes a number of seconds.
func Object(row any) map[string]any {
	object := map[string]any{}
	for field, v := range reflect.ValueOf(row).Fields() {
		value := v.Interface()
		if d, ok := value.(*time.Duration); ok && d != nil {
			value = d.Seconds()
		}
		object[strings.ToLower(wordBreak.ReplaceAllString(field.Name, "${1}_$2"))] = value
	}
	return object
}

// Objects is Object for each row. It is never nil, so that no rows are [] in JSON.
func Objects[Row any](rows []Row) []map[string]any {
	objects := make([]map[string]any, len(rows))
	for i, row := range rows {
		objects[i] = Object(row)
	}
	return objects
}

// JSON prints value on one line. Numbers keep all their digits.
func JSON(w io.Writer, value any) error {
	var text, out bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON lets the controls from U+007F up stand as they are.
	for _, r := range text.String() {
		if r != '\n' && unsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

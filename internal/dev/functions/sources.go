package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A source is the text of one function or view: the comment lines just above its CREATE, and
// every statement from there to the next one.
type source struct {
	name, file, text string
}

var create = regexp.MustCompile(`(?m)^(?:--.*\n)*CREATE (?:FUNCTION|VIEW) fenceq\.(\w+)`)

// readSources returns the internal sources, and then the public ones.
func readSources(dir fs.FS) ([]source, error) {
	files, err := fs.Glob(dir, "*/*.sql")
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, file := range files {
		data, err := fs.ReadFile(dir, file)
		if err != nil {
			return nil, err
		}
		text := string(data)
		starts := create.FindAllStringSubmatchIndex(text, -1)
		if len(starts) == 0 || !onlyComments(text[:starts[0][0]]) {
			return nil, fmt.Errorf("%s: the first statement must be CREATE FUNCTION or CREATE VIEW", file)
		}
		for i, start := range starts {
			name, end := text[start[2]:start[3]], len(text)
			if i+1 < len(starts) {
				end = starts[i+1][0]
			}
			if slices.ContainsFunc(sources, func(s source) bool { return s.name == name }) {
				return nil, fmt.Errorf("%s: %s is defined twice, and there are no overloads", file, name)
			}
			sources = append(sources, source{name, file, strings.TrimSpace(text[start[0]:end])})
		}
	}
	return sources, nil
}

// dataSteps are changes to rows that must commit together with the change of functions. Each runs
// once its section has its locks, among the functions that it is about to replace.
type dataSteps struct{ up, down string }

// readDataSteps reads up.sql and down.sql, either of which may be missing.
func readDataSteps(dir fs.FS) (steps dataSteps, _ error) {
	for file, step := range map[string]*string{"up.sql": &steps.up, "down.sql": &steps.down} {
		text, err := fs.ReadFile(dir, file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return steps, err
		}
		*step = fmt.Sprintf("\n-- From functions/%s\n%s", file, text)
	}
	return steps, nil
}

func onlyComments(text string) bool {
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "--") {
			return false
		}
	}
	return true
}

// build creates the sources, and returns them in the order that worked. One that fails is put
// off until what it needs exists, so the files can be arranged for people.
func build(ctx context.Context, tx pgx.Tx, sources []source) ([]source, error) {
	var built []source
	left := slices.Clone(sources)
	for len(left) > 0 {
		var failures []string
		next := slices.IndexFunc(left, func(s source) bool {
			err := pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
				_, err := savepoint.Exec(ctx, s.text)
				return err
			})
			if err != nil {
				failures = append(failures, fmt.Sprintf("%s: %s: %v", s.file, s.name, err))
			}
			return err == nil
		})
		if next < 0 {
			return nil, fmt.Errorf("these cannot be created:\n%s", strings.Join(failures, "\n"))
		}
		built = append(built, left[next])
		left = slices.Delete(left, next, next+1)
	}
	return built, nil
}

// replacing returns the source in the form that also replaces an earlier version.
func (s source) replacing() string {
	at := create.FindStringSubmatchIndex(s.text)[2]
	at = strings.LastIndex(s.text[:at], "CREATE ") + len("CREATE ")
	return s.text[:at] + "OR REPLACE " + s.text[at:]
}

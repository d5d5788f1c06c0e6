// Package docs_test checks the manual against the product. CONTRIBUTING.md gives the formats.
package docs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// A page is a Markdown file, cut at its code fences.
type page struct {
	path  string
	parts []part
}

// A part is a run of prose, or the inside of a fenced block.
type part struct {
	fence string // the opening line, or "" for prose
	line  int
	lines []string
}

func (p part) language() string { return strings.Trim(p.fence, " `") }

func parse(path, text string) page {
	parts := []part{{line: 1}}
	for i, line := range strings.Split(text, "\n") {
		last := &parts[len(parts)-1]
		switch {
		case !strings.HasPrefix(strings.TrimSpace(line), "```"):
			last.lines = append(last.lines, line)
		case last.fence == "":
			parts = append(parts, part{fence: line, line: i + 2})
		default:
			parts = append(parts, part{line: i + 1, lines: []string{line}})
		}
	}
	return page{path, parts}
}

func (p page) String() string {
	var lines []string
	for _, part := range p.parts {
		if part.fence != "" {
			lines = append(lines, part.fence)
		}
		lines = append(lines, part.lines...)
	}
	return strings.Join(lines, "\n")
}

func (p page) prose() (lines []string) {
	for _, part := range p.parts {
		if part.fence == "" {
			lines = append(lines, part.lines...)
		}
	}
	return lines
}

func read(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return parse(path, string(text))
}

func manual(t *testing.T) (pages []page) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		paths, err := filepath.Glob(filepath.Join(testdb.Root(t), pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			pages = append(pages, read(t, path))
		}
	}
	return pages
}

// eachPage runs check as a subtest named like the page's file.
func eachPage(t *testing.T, check func(*testing.T, page)) {
	for _, p := range manual(t) {
		t.Run(filepath.Base(p.path), func(t *testing.T) {
			t.Parallel()
			check(t, p)
		})
	}
}

package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// flatten drops indentation and blank lines. A match in its result is a run of whole lines.
func flatten(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		if line = strings.TrimSpace(line); line != "" {
			text.WriteString("\n" + line)
		}
	}
	return text.String() + "\n"
}

func TestCodeBlocksAreExcerptsOfRealFiles(t *testing.T) {
	t.Parallel()
	languages := map[string]string{".go": "go", ".py": "python", ".ts": "ts", ".rs": "rust"}
	sources := map[string][]string{}
	root := testdb.Root(t)
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", "node_modules", "target"}, entry.Name()) {
			return fs.SkipDir
		}
		if language := languages[filepath.Ext(path)]; language != "" && !entry.IsDir() {
			text, err := os.ReadFile(filepath.Join(root, path))
			sources[language] = append(sources[language], flatten(strings.Split(string(text), "\n")))
			return err
		}
		return nil
	}))
	eachPage(t, func(t *testing.T, p page) {
		program := filepath.Base(p.path) == "README.md" // whose first Go block .ci/consumer builds and runs
		for _, part := range p.parts {
			files, block := sources[part.language()], flatten(part.lines)
			if program && part.language() == "go" {
				program = false
				assert.Contains(t, block, "\npackage main\n", "the README's first Go block is a whole program")
			} else if files != nil && !slices.ContainsFunc(files, func(file string) bool { return strings.Contains(file, block) }) {
				t.Errorf("%s:%d: no %s file has these lines:%s", p.path, part.line, part.language(), block)
			}
		}
	})
}

// anchors returns the names that GitHub gives to the page's headings.
func anchors(p page) (names []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, line := range p.prose() {
		if strings.HasPrefix(line, "#") {
			title := strings.ToLower(strings.Trim(line, "# "))
			names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(title, ""), " ", "-"))
		}
	}
	return names
}

func TestRelativeLinksResolve(t *testing.T) {
	t.Parallel()
	code, link := regexp.MustCompile("`[^`\n]*`"), regexp.MustCompile(`\]\(([^):\s]+)\)`)
	eachPage(t, func(t *testing.T, p page) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(strings.Join(p.prose(), "\n"), ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := p.path
			if file != "" {
				target = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("the link %s leads to no file", match[1])
			} else if anchor != "" && filepath.Ext(target) == ".md" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("the link %s leads to no heading", match[1])
			}
		}
	})
}

func column(t *testing.T, query string) []string {
	t.Helper()
	rows, _ := testdb.New(t).Query(t.Context(), query)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	require.NotEmpty(t, values)
	return values
}

// reference returns the text under each third-level heading of docs/sql.md.
func reference(t *testing.T) map[string]page {
	t.Helper()
	sections := map[string]page{}
	whole := read(t, filepath.Join(testdb.Root(t), "docs", "sql.md"))
	for _, section := range strings.Split(whole.String(), "\n### ")[1:] {
		section, _, _ = strings.Cut(section, "\n## ")
		name, text, _ := strings.Cut(section, "\n")
		sections[name] = parse(whole.path, text)
	}
	return sections
}

func TestTheReferenceHasASectionAndATranscriptForEveryPublicFunctionAndView(t *testing.T) {
	t.Parallel()
	sections := reference(t)
	for _, name := range column(t, "SELECT name FROM fenceq.public_object") {
		use := regexp.MustCompile(`\bfenceq\.` + name + `\b`)
		shown := slices.ContainsFunc(sections[name].parts, func(p part) bool {
			return p.language() == "psql" && slices.ContainsFunc(p.lines, use.MatchString)
		})
		assert.True(t, shown, "docs/sql.md needs a heading ### %s, with a transcript that uses it", name)
	}
}

func TestTheReferenceNamesEveryArgumentAndColumn(t *testing.T) {
	t.Parallel()
	sections := reference(t)
	for _, pair := range column(t, `
		SELECT proname || ' ' || unnest(proargnames) FROM pg_proc WHERE pronamespace = 'fenceq'::regnamespace
		UNION SELECT table_name || ' ' || column_name FROM information_schema.columns WHERE table_schema = 'fenceq'`) {
		name, item, _ := strings.Cut(pair, " ")
		section, ok := sections[name]
		if ok && !slices.ContainsFunc(section.prose(), regexp.MustCompile(`\b`+item+`\b`).MatchString) {
			t.Errorf("docs/sql.md does not name %s under %s", item, name)
		}
	}
}

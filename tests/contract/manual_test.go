package contract

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestTheManualNamesATestThatExistsForEachGuarantee(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(testdb.Root(t), "docs", "guarantees.md"))
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(testdb.Root(t), "tests", "*", "*_test.go"))
	require.NoError(t, err)
	var source strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		source.Write(text)
	}
	for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(string(page), -1) {
		assert.True(t, strings.Contains(source.String(), "\nfunc "+name+"("), "there is no %s", name)
	}
	for n := 1; n <= 10; n++ {
		assert.True(t, regexp.MustCompile(fmt.Sprintf(`\| G%d \|.*TestG%[1]d[A-Z]`, n)).Match(page), "G%d has no test", n)
	}
}

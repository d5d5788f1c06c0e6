//go:build compat

package release

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	t.Parallel()
	released, err := filepath.Glob(filepath.Join(releasedTree(t), "schema", "*.sql"))
	require.NoError(t, err)
	require.Len(t, released, releasedVersion)
	todays := migrationsUpTo(t, releasedVersion)
	assert.Len(t, todays, len(released))
	for _, path := range released {
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		got, err := todays.ReadFile(filepath.Base(path))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(got), "%s is released: add a migration instead", filepath.Base(path))
	}
}

func TestTheExportedGoAPIIsCompatible(t *testing.T) {
	t.Parallel()
	const module = "github.com/fenceq/fenceq"
	root := testdb.Root(t)
	apidiff := strings.TrimSpace(run(t, "go", "-C", filepath.Join(root, ".ci/tools/apidiff"), "tool", "-n", "apidiff"))
	describe := func(tree string) string {
		path := filepath.Join(t.TempDir(), "api")
		_, err := output(tree, apidiff, "-m", "-w", path, module)
		require.NoError(t, err)
		return path
	}
	for change := range strings.Lines(run(t, apidiff, "-m", "-incompatible", describe(releasedTree(t)), describe(root))) {
		// The examples are main packages, which no program can import.
		assert.True(t, strings.HasPrefix(change, "- ./tests/examples/"), change)
	}
}

var suites = flag.String("suites", "contract,command,flow,operate,schedules,delivery",
	"the folders of the release's tests/ to run on today's schema")

// canary proves that the release's tests get today's schema.
const canary = `package canary

import (
	"testing"

	"github.com/fenceq/fenceq/internal/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestVersion(t *testing.T) {
	if version := testdb.Get[int64](t, testdb.New(t), "SELECT fenceq.schema_version()"); version != %d {
		t.Fatal("the schema has version", version)
	}
}
`

// The release's tests, its Go packages and its command all stay as they were. Its test
// databases are upgraded by the script that FENCEQ_TEST_PATCH names.
func TestTheReleasedTestsPassOnTodaysSchema(t *testing.T) {
	t.Parallel()
	tree := releasedTree(t)
	dir := filepath.Join(tree, "tests", "_canary") // The underscore hides it from apidiff.
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "canary_test.go"), fmt.Appendf(nil, canary, latestVersion(t)), 0o644))

	// The first rolls back with the released command, which rightly refuses a newer database. The
	// second needs a cancellation to wait for an open producer, which stalled queues. The next two
	// need set_schedule to store a bad cron expression, which it now refuses. The last is one case
	// that expects the words "1 starts"; today's tests/operate has it with "1 start".
	const skip = "^(TestDoctorFindsAnOldOrMissingSchema|TestACancellationDownSeveralLevelsDoesNotDeadlock|" +
		"TestARejectedCronIsRecordedAndNotRetried|TestMaintainOnceFiresAndPrunes)$|" +
		"^TestShowSaysWhyAJobIsNotRunning$/^rate_limit$"
	args := []string{"test", "-count=1", "-vet=off", "-skip", skip, "./tests/_canary"}
	for suite := range strings.SplitSeq(*suites, ",") {
		args = append(args, "./tests/"+suite)
	}
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = tree
	cmd.Env = append(os.Environ(), "FENCEQ_TEST_PATCH="+upgradeScript(t), "FENCEQ_TEST_COMMAND="+releasedCommand(t))
	out, err := cmd.CombinedOutput()
	t.Logf("\n%s", out)
	require.NoError(t, err)
}

//go:build compat

// Package release holds today's code to the two promises made to users of the release: their
// programs keep working, and their data opens whole. It needs git. Run it with make compat.
package release

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

const (
	releasedCommit  = "d55c96d0b553db06a7eab386a02757c3d72fd89b"
	releasedVersion = 18
)

// scratch holds the release's files and the programs that the tests build. It is in
// bin/, at the same path in every run, so that Go's build cache serves the next one.
var scratch, _ = filepath.Abs("../../bin/compat")

func TestMain(m *testing.M) {
	if err := os.RemoveAll(scratch); err != nil {
		panic(err)
	}
	testdb.Main(m)
}

// output runs a program in dir, and returns its standard output.
func output(dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := output("", program, args...)
	require.NoError(t, err)
	return out
}

// shared turns a step that makes a file or folder into one that runs once for all tests.
func shared(step func() (path string, err error)) func(*testing.T) string {
	step = sync.OnceValues(step)
	return func(t *testing.T) string {
		t.Helper()
		path, err := step()
		require.NoError(t, err)
		return path
	}
}

var export = sync.OnceValues(func() (string, error) {
	const root = "../.."
	if _, err := output(root, "git", "cat-file", "-e", releasedCommit); err != nil {
		// A shallow clone lacks the commit.
		if _, err := output(root, "git", "fetch", "--unshallow"); err != nil {
			return "", err
		}
	}
	tree, archive := filepath.Join(scratch, "release"), filepath.Join(scratch, "release.tar")
	if err := os.MkdirAll(tree, 0o755); err != nil {
		return "", err
	}
	if _, err := output(root, "git", "archive", "-o", archive, releasedCommit); err != nil {
		return "", err
	}
	_, err := output(tree, "tar", "-xf", archive)
	return tree, err
})

// build compiles source, once, against the packages in tree.
func build(name string, tree func() (string, error), source string) func(*testing.T) string {
	return shared(func() (string, error) {
		dir, err := tree()
		if err != nil {
			return "", err
		}
		program := filepath.Join(scratch, name)
		_, err = output(dir, "go", "build", "-buildvcs=false", "-o", program, source)
		return program, err
	})
}

func today() (string, error) { return "../..", nil }

var (
	workerSource, _ = filepath.Abs("testdata/worker/main.go")

	releasedTree    = shared(export)
	releasedCommand = build("released-fenceq", export, "./cmd/fenceq")
	releasedWorker  = build("released-worker", export, workerSource)
	todaysCommand   = build("todays-fenceq", today, "./cmd/fenceq")
	todaysWorker    = build("todays-worker", today, workerSource)
)

// migrationsUpTo returns today's migrations, without those above version.
func migrationsUpTo(t *testing.T, version int64) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	for name, v := range migrationVersions(t) {
		if v <= version {
			text, err := schema.FS.ReadFile(name)
			require.NoError(t, err)
			files[name] = &fstest.MapFile{Data: text}
		}
	}
	return files
}

func migrationVersions(t *testing.T) map[string]int64 {
	t.Helper()
	names, err := fs.Glob(schema.FS, "*.sql")
	require.NoError(t, err)
	versions := map[string]int64{}
	for _, name := range names {
		versions[name], err = goose.NumericComponent(name)
		require.NoError(t, err)
	}
	return versions
}

func latestVersion(t *testing.T) (latest int64) {
	t.Helper()
	for _, version := range migrationVersions(t) {
		latest = max(latest, version)
	}
	return latest
}

// upgradeScript writes what today's fenceq migrate --print gives for a released database to a file.
func upgradeScript(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "upgrade.sql")
	script := run(t, todaysCommand(t), "migrate", "--print", "--from", fmt.Sprint(releasedVersion))
	require.NoError(t, os.WriteFile(path, []byte(script), 0o644))
	return path
}

package testdb

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Need returns the path of a program. Without it the test is skipped, or fails in CI.
func Need(t testing.TB, program string) string {
	t.Helper()
	// Debian keeps daemons off an ordinary user's PATH.
	for _, name := range []string{program, filepath.Join("/usr/sbin", program)} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	Missing(t, program)
	return ""
}

// Missing skips the test for lack of what, such as a driver. When CI=true it fails instead.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed, and CI skips nothing", what)
	}
	t.Skipf("SKIPPED: install %s to run this test", what)
}

// Fenceq returns the path of the fenceq command, built once for each test binary.
// FENCEQ_TEST_COMMAND names one that is already built, as `make test` does.
func Fenceq(t testing.TB) string {
	t.Helper()
	path, err := command()
	require.NoError(t, err)
	return path
}

var command = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("FENCEQ_TEST_COMMAND"); path != "" {
		return path, nil
	}
	dir, err := os.MkdirTemp("", "fenceq-cmd-")
	if err != nil {
		return "", err
	}
	onExit(func() error { return os.RemoveAll(dir) })
	path := filepath.Join(dir, "fenceq")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/fenceq/fenceq/cmd/fenceq")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the command: %w\n%s", err, out)
	}
	return path, nil
})

// Root returns the top folder of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "schema", "schema.go")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

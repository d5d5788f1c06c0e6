package testdb

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// Python returns the command that runs a script with the package in clients/python.
// FENCEQ_TEST_PYTHON names the interpreter, and the default is python3.
func Python(t testing.TB, script string) []string {
	t.Helper()
	if python() == "" {
		Missing(t, "a Python with psycopg 3.2 or later, named by FENCEQ_TEST_PYTHON,")
	}
	return []string{"env", "PYTHONPATH=" + filepath.Join(Root(t), "clients", "python", "src"), python(), script}
}

var python = sync.OnceValue(func() string {
	path := cmp.Or(os.Getenv("FENCEQ_TEST_PYTHON"), "python3")
	if exec.Command(path, "-c", "from psycopg import capabilities").Run() != nil { // new in 3.2
		return ""
	}
	return path
})

package testdb

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// TypeScript returns the command that runs a program of clients/typescript/test/fleet. It builds nothing.
func TypeScript(t testing.TB, program string) []string {
	t.Helper()
	dir := filepath.Join(Root(t), "clients", "typescript")
	script := filepath.Join(dir, "build", "test", "fleet", program+".js")
	built, err := os.Stat(script)
	if err != nil {
		Missing(t, "the TypeScript package (make typescript-build)")
	}
	for _, pattern := range []string{"src/*.ts", "test/fleet/*.ts", "../../schema/*.sql"} {
		sources, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		for _, path := range sources {
			if source, err := os.Stat(path); err != nil || source.ModTime().After(built.ModTime()) {
				Missing(t, "a current build of the TypeScript package (make typescript-build)")
			}
		}
	}
	return []string{Need(t, "node"), script}
}

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAFailureOfTheNamedTestIsACatch(t *testing.T) {
	m := mutant{name: "m", test: "TestA"}
	const failed = "--- FAIL: TestA (0.1s)\n"
	assert.NoError(t, m.judge(`actual  : "accepted"`+"\n"+failed))
	for output, want := range map[string]string{
		"--- PASS: TestA (0.1s)":                                    "SURVIVED",
		"--- FAIL: TestAB (0.1s)":                                   "BROKEN",
		"testing: warning: no tests to run":                         "BROKEN",
		"FENCEQ_TEST_PATCH: no longer contains\n" + failed:          "BROKEN",
		"Error Trace: internal/testkit/testdb/testdb.go\n" + failed: "BROKEN",
		"no such column (SQLSTATE 42703)\n" + failed:                "BROKEN",
		`actual  : "42883"` + "\n" + failed:                         "BROKEN",
	} {
		assert.ErrorContains(t, m.judge(output), want, output)
	}
}

package chaos_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

const pythonWorker = "testdata/worker.py"

// commitRequest is how the member's driver spells COMMIT. psycopg uses capitals.
func (m *member) commitRequest() string {
	if slices.Contains(m.command, pythonWorker) {
		return strings.ToUpper(faultproxy.CommitRequest)
	}
	return faultproxy.CommitRequest
}

// With no other worker in the fleet, every fault strikes Python.
func TestEachFaultOnceBreaksNoGuaranteeInPython(t *testing.T) {
	t.Parallel()
	python := testdb.Python(t, pythonWorker)
	r, h := chaos(t, localpg.Options{}, plan{
		goal: tally{takeovers: 5, refusals: 3}, clients: [][]string{python, python},
		lease: 500 * time.Millisecond, calm: 10, noReceipts: true,
	})
	r.verify(h)
}

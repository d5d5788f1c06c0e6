//go:build chaos

package chaos_test

import (
	"testing"
	"time"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// builtClients returns the workers in other languages. One that is not built skips its subtest, and not the run.
func builtClients(t *testing.T) (commands [][]string) {
	t.Run("typescript", func(t *testing.T) { commands = append(commands, testdb.TypeScript(t, "chaos")) })
	t.Run("python", func(t *testing.T) { commands = append(commands, testdb.Python(t, pythonWorker)) })
	return commands
}

func TestChaosBreaksNoGuarantee(t *testing.T) {
	r, h := chaos(t, localpg.Options{}, plan{
		goal:    tally{jobs: 50_000, faults: 250, takeovers: 300, refusals: 100, requests: 300},
		workers: 4, lease: 500 * time.Millisecond, calm: 40, backlog: 12_000, limit: 15 * time.Minute,
		clients: builtClients(t),
	})
	r.verify(h)
}

func TestSoakBreaksNoGuarantee(t *testing.T) {
	r, h := chaos(t, localpg.Options{Durable: true}, plan{
		goal:    tally{jobs: 1_000_000, faults: 1000, takeovers: 2000, refusals: 500, requests: 2000},
		workers: 4, lease: 500 * time.Millisecond, calm: 100, backlog: 120_000, limit: time.Hour,
		clients: builtClients(t),
	})
	r.verify(h)
}

package chaos_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// The Go worker is there for the kinds that the package has no handlers for, such as deliveries.
func TestEachFaultOnceBreaksNoGuaranteeInTypeScript(t *testing.T) {
	t.Parallel()
	p := brief
	p.workers, p.clients = 1, [][]string{testdb.TypeScript(t, "chaos")}
	p.goal.faults = 3 * len(faults)
	r, h := chaos(t, localpg.Options{}, p)
	r.verify(h)
	assert.Positive(t, r.fleet[1].steps.Load(), "steps that the TypeScript worker committed")
}

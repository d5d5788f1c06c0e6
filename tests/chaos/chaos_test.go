package chaos_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/localpg"
)

var brief = plan{goal: tally{takeovers: 5, refusals: 3, requests: 5}, workers: 2, lease: 500 * time.Millisecond, calm: 10}

func TestEachFaultOnceBreaksNoGuarantee(t *testing.T) {
	t.Parallel()
	p := brief
	p.backlog = 1500
	r, h := chaos(t, localpg.Options{}, p)
	r.verify(h)
}

// An unfenced worker has already written when it is refused, so the goal's refusals make this certain.
func TestCheckerCatchesAnUnfencedWorker(t *testing.T) {
	t.Parallel()
	p := brief
	p.unfenced = true
	_, h := chaos(t, localpg.Options{}, p)
	found := check(h)
	assert.Contains(t, found, "refusal")
	assert.Contains(t, found, "checkpoint", "a step made twice")
}

package worker

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAGroupHasASecondOrAnEighthOfTheLease(t *testing.T) {
	for lease, want := range map[time.Duration]time.Duration{time.Hour: time.Second, 2 * time.Second: time.Second / 4} {
		wait, _ := newGrouper(&worker{cfg: Config{Lease: lease}}).patience(t.Context())
		assert.Equal(t, want, wait)
	}
}

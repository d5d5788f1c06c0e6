package worker

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

type wakeUp chan struct{}

func (w wakeUp) placeFreed() { signal(w) }

func TestClaimersThatSharePlacesNeverExceedThemOrSleepForEver(t *testing.T) {
	var p places
	p.resize(5)
	var held atomic.Int64
	var claimers sync.WaitGroup
	for range 8 {
		freed := make(wakeUp, 1)
		p.join(freed)
		claimers.Go(func() {
			for range 2000 {
				got := p.reserve(3)
				for ; got == 0; got = p.reserve(3) {
					<-freed
				}
				assert.LessOrEqual(t, held.Add(got), int64(5))
				held.Add(-got)
				p.giveBack(got - 1)
				p.handlerReturned()
				p.settled()
			}
		})
	}
	claimers.Wait()
	assert.Equal(t, int64(5), p.reserve(100))
}

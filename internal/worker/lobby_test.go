package worker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhoIsLeftOverInALobbyWaitsFromTheirOwnArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l lobby[int]
		taken, slot := make(chan []int, 2), make(chan struct{})
		l.init(2, func() {
			l.await(func(since time.Time) time.Time { return since.Add(time.Minute) })
			<-slot
			taken <- l.take()
		})
		l.enter(1)
		time.Sleep(50 * time.Second)
		came := time.Now()
		l.enter(2)
		l.enter(3)
		close(slot)
		assert.Equal(t, []int{1, 2}, <-taken)
		assert.Equal(t, []int{3}, <-taken)
		assert.Equal(t, time.Minute, time.Since(came))
	})
}

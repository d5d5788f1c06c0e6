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

func TestEnoughInALobbyWaitOnlyForThoseWhoAreComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lobby[int]{enough: 2}
		taken, began := make(chan []int, 1), time.Now()
		l.init(10, func() {
			l.await(func(since time.Time) time.Time { return since.Add(time.Minute) })
			taken <- l.take()
		})
		enter := func(n int) {
			l.enter(n)
			synctest.Wait()
		}
		enter(1)
		enter(2)
		assert.Equal(t, []int{1, 2}, <-taken)

		l.coming.Add(1)
		enter(3)
		enter(4)
		enter(5)
		l.arrived()
		assert.Equal(t, []int{3, 4, 5}, <-taken)
		assert.Zero(t, time.Since(began))
	})
}

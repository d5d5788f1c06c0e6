package schedules_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/scheduler"
)

const setMany = `SELECT fenceq.set_schedule('many' || n, 'report', every => '1h') FROM generate_series(1, $1::int) n`

func TestTwentySchedulersMakeAboutAsManyCallsAsOne(t *testing.T) {
	s := newSite(t)
	s.exec(setMany, 1000)
	s.elapse(time.Hour)

	var calls atomic.Int64
	var haveRead, schedulers sync.WaitGroup
	haveRead.Add(20)
	for range 20 {
		schedulers.Go(func() {
			waitForAll := sync.OnceFunc(func() { haveRead.Done(); haveRead.Wait() })
			_, err := scheduler.Pass(t.Context(), func(ctx context.Context, fn func(context.Context, *db.Queries) error) error {
				calls.Add(1)
				defer waitForAll()
				return fn(ctx, s.q)
			}, slog.Default())
			assert.NoError(t, err)
		})
	}
	schedulers.Wait()
	assert.Len(t, s.ticks(), 1000)
	assert.Less(t, calls.Load(), int64(2000))
}

func TestARunOfLockedSchedulesHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	s.exec(setMany, 100)
	s.exec(`SELECT fenceq.set_schedule('last', 'report', every => '1h')`)
	s.elapse(time.Hour)
	tx, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(t.Context()) }()
	_, err = tx.Exec(t.Context(), setMany, 100)
	require.NoError(t, err)
	assert.Equal(t, 1, s.pass().Fired)
}

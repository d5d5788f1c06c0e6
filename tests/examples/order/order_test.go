package order

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/jobstest"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// services stands in for the bank and the carrier.
type services struct {
	requests []string
	down     map[string]bool
}

func (s *services) serve(request, answer string) (string, error) {
	s.requests = append(s.requests, request)
	if s.down[request] {
		return "", errors.New("cannot " + request)
	}
	return answer, nil
}

func (s *services) handler() jobs.Handler {
	return Fulfil.Handle(Shop{
		Charge: func(context.Context, string, int) (string, error) { return s.serve("charge", "payment 1") },
		Refund: func(_ context.Context, _, payment string) (string, error) {
			return s.serve("refund", "back to "+payment)
		},
		Ship: func(context.Context, string, int) (string, error) { return s.serve("ship", "parcel 1") },
	}.fulfil)
}

func placeOrder(t *testing.T) (pool *pgxpool.Pool, outside *services, id int64) {
	t.Parallel()
	pool = testdb.New(t)
	testdb.Exec(t, pool, "CREATE TABLE ledger (order_id int, reference text, cents int)")
	id, err := Fulfil.Enqueue(t.Context(), pool, Order{ID: 7, Cents: 2500})
	require.NoError(t, err)
	return pool, &services{down: map[string]bool{}}, id
}

func requireEnd(t *testing.T, pool *pgxpool.Pool, id int64, result string, ledger ...string) {
	t.Helper()
	var got string
	require.NoError(t, jobs.Wait(t.Context(), pool, id, &got))
	assert.Equal(t, result, got)
	assert.Equal(t, ledger, testdb.Get[[]string](t, pool, "SELECT array(SELECT reference || ': ' || cents FROM ledger ORDER BY cents DESC)"))
}

func TestAnApprovedOrderIsChargedOnceAndShipped(t *testing.T) {
	pool, outside, jobID := placeOrder(t)
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- jobs.Run(ctx, pool, jobs.Config{}, outside.handler()) }()
	defer func() {
		cancel()
		require.NoError(t, <-stopped)
		assert.Equal(t, []string{"charge", "ship"}, outside.requests)
	}()
	testdb.Eventually(t, "the order waits", func() bool { return testdb.Get[bool](t, pool, "SELECT state = 'waiting' FROM fenceq.jobs") })

	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	defer tx.Rollback(ctx)
	sent, err := Decided.Send(ctx, tx, jobID, Decision{Approved: true})
	require.NoError(t, err)
	require.True(t, sent)
	require.NoError(t, tx.Commit(ctx))
	requireEnd(t, pool, jobID, "shipped as parcel 1", "payment 1: 2500")
}

func TestARejectedOrderIsRefunded(t *testing.T) {
	pool, outside, id := placeOrder(t)
	handler := outside.handler()
	assert.Equal(t, "suspended", jobstest.Run(t, pool, handler, id).Status)
	jobstest.Signal(t, pool, Decided, id, Decision{Approved: false})
	assert.Equal(t, "done", jobstest.Run(t, pool, handler, id).Status)
	assert.Equal(t, []string{"charge", "refund"}, outside.requests)
	requireEnd(t, pool, id, "refunded: rejected", "payment 1: 2500", "back to payment 1: -2500")
}

func TestAnOrderWithoutADecisionIsRefunded(t *testing.T) {
	pool, outside, id := placeOrder(t)
	handler := outside.handler()
	assert.Equal(t, "suspended", jobstest.Run(t, pool, handler, id).Status)
	jobstest.ExpireWait(t, pool, id) // three days pass
	assert.Equal(t, "done", jobstest.Run(t, pool, handler, id).Status)
	assert.Equal(t, []string{"charge", "refund"}, outside.requests)
	requireEnd(t, pool, id, "refunded: no decision in three days", "payment 1: 2500", "back to payment 1: -2500")
}

func TestAnOrderThatCannotBeShippedIsRefundedAndNeverShippedAfterwards(t *testing.T) {
	pool, outside, id := placeOrder(t)
	run := func() string { return jobstest.Run(t, pool, outside.handler(), id).Status }
	jobstest.Signal(t, pool, Decided, id, Decision{Approved: true})

	outside.down = map[string]bool{"charge": true}
	assert.Equal(t, []string{"retry", "retry"}, []string{run(), run()})
	outside.down = map[string]bool{"ship": true, "refund": true}
	assert.Equal(t, []string{"retry", "retry", "retry"}, []string{run(), run(), run()})
	outside.down = nil
	assert.Equal(t, "done", run())

	assert.Equal(t, []string{"charge", "charge", "charge", "ship", "ship", "ship", "refund", "refund"}, outside.requests)
	requireEnd(t, pool, id, "refunded: cannot ship", "payment 1: 2500", "back to payment 1: -2500")
}

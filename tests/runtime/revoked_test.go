package runtime_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

// With a lease of an hour, no renewal falls due within a test: only a notice can bring one about.
var onlyNotices = jobs.Config{Lease: never}

func awaitListener(t *testing.T, proxy *faultproxy.Proxy) {
	t.Helper()
	testdb.Eventually(t, "the worker listens", func() bool { return proxy.Listeners() == 1 })
}

func TestARevokedJobsHandlerIsCancelledAtOnce(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	started := make(chan int, 9)
	w := start(t, testdb.Open(t, proxy.URL), onlyNotices, untilCancelled(started))
	awaitListener(t, proxy)
	for _, revoke := range []string{"cancel_job", "expire_lease"} {
		id := enqueue(t, pool, jobs.MaxAttempts(1))
		receive(t, started)
		testdb.Exec(t, pool, "SELECT fenceq."+revoke+"($1)", id)
		assert.ErrorIs(t, w.expect("lost").Err, jobs.ErrLeaseLost)
	}
}

func TestANoticeIsOnlyAHint(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	g := newGate(t)
	w := start(t, testdb.Open(t, proxy.URL), onlyNotices, work.Handle(func(ctx context.Context, _ *job) error {
		g.pass()
		return ctx.Err()
	}))
	awaitListener(t, proxy)
	named, other := enqueue(t, pool), enqueue(t, pool)
	receive(t, g.reached)
	receive(t, g.reached)
	leaseOf := func(id int64) string { return column[string](t, pool, id, "lease_until::text") }
	renew := func() {
		before := leaseOf(named)
		testdb.Exec(t, pool, "SELECT pg_notify('fenceq_revoked', p) FROM unnest(ARRAY['', 'no id', $1::bigint::text]) p", named)
		testdb.Eventually(t, "a renewal", func() bool { return leaseOf(named) != before })
	}
	renew() // which also settles any doubt from the start
	before := leaseOf(other)
	renew()
	assert.Equal(t, before, leaseOf(other))
	g.open()
	w.expect("done")
	w.expect("done")
}

// A slowClaim holds back the answer to a claim that has brought a job and committed.
type slowClaim struct {
	gate *gate
	slow chan struct{} // a token for each claim to hold back
}

func (s slowClaim) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, s, strings.Contains(data.SQL, "fenceq.claim_jobs("))
}

func (s slowClaim) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	if ctx.Value(s) == true && data.CommandTag.RowsAffected() > 0 {
		select {
		case <-s.slow:
			s.gate.pass()
		default:
		}
	}
}

func TestANoticeThatOvertakesItsClaimStillCounts(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	claims := slowClaim{newGate(t), make(chan struct{}, 1)}
	started := make(chan int, 9)
	w := start(t, testdb.Open(t, proxy.URL, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = claims }), onlyNotices, untilCancelled(started))
	awaitListener(t, proxy)
	witness := enqueue(t, pool)
	receive(t, started)

	claims.slow <- struct{}{}
	id := enqueue(t, pool)
	receive(t, claims.gate.reached)
	testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", id)
	testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", witness)
	w.expect("lost") // the witness, so both notices have been acted on
	claims.gate.open()
	assert.ErrorContains(t, w.expect("lost").Err, "cancelled")
}

func TestACancelIsNoticedAfterAReconnection(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	proxy := faultproxy.Start(t, urlOf(pool))
	started := make(chan int, 9)
	w := start(t, testdb.Open(t, proxy.URL), onlyNotices, untilCancelled(started))
	awaitListener(t, proxy)
	id := enqueue(t, pool)
	receive(t, started)
	proxy.Refuse()
	testdb.Exec(t, pool, "SELECT fenceq.cancel_job($1)", id)
	proxy.Heal()
	assert.ErrorContains(t, w.expect("lost").Err, "cancelled")
}

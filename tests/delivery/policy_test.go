package delivery_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
)

type plainJob = jobs.Job[struct{}]

func TestEachPolicyActsOnEachOutcome(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	lost := errors.New("no answer \x00\xff")
	answers := map[string]error{
		"ok": nil, "yes": nil, "no": nil, "lost": lost, "refused": delivery.NotSent(lost),
		"lost-for-good": jobs.Permanent(lost), "refused-for-good": jobs.Permanent(delivery.NotSent(lost)),
		"snoozed": delivery.NotSent(jobs.Snooze(0)),
	}
	for _, c := range []struct {
		policy   string
		attempts int
		calls    string // every call that the policy must make, with its answer
		want     string
	}{
		{"resend", 3, "send:lost send:panic send:ok", "done"},
		{"resend", 2, "send:lost send:lost", "failed"},
		{"resend", 3, "send:refused-for-good", "failed"},
		{"hold", 3, "send:refused send:refused send:ok", "done"},
		{"hold", 1, "send:snoozed send:ok", "done"},
		{"hold", 2, "send:refused send:refused", "failed"},
		{"hold", 3, "send:refused-for-good", "failed"},
		{"hold", 3, "send:refused send:lost", "uncertain"},
		{"hold", 1, "send:lost", "uncertain"},
		{"hold", 1, "send:panic", "uncertain"},
		{"hold", 3, "send:lost-for-good", "uncertain"},
		{"ask", 3, "send:refused send:ok", "done"},
		{"ask", 3, "send:lost ask:yes", "done"},
		{"ask", 3, "send:lost ask:no send:ok", "done"},
		{"ask", 3, "send:lost ask:lost ask:yes", "done"},
		{"ask", 3, "send:lost ask:no send:refused ask:yes", "done"},
		{"ask", 2, "send:lost ask:no send:refused", "failed"},
		{"ask", 2, "send:lost ask:panic", "uncertain"},
		{"ask", 2, "send:lost ask:no send:lost", "uncertain"},
	} {
		t.Run(c.policy+" "+c.calls, func(t *testing.T) {
			script, keys := strings.Fields(c.calls), map[string]bool{}
			next := func(call, key string) (bool, error) {
				keys[key] = true
				if !assert.NotEmpty(t, script, "an extra %s", call) {
					return false, nil
				}
				want, answer, _ := strings.Cut(script[0], ":")
				script = script[1:]
				assert.Equal(t, want, call)
				if answer == "panic" {
					panic("bug")
				}
				return answer == "yes", answers[answer]
			}
			send := func(_ context.Context, _ *plainJob, key string) error { _, err := next("send", key); return err }
			ask := func(_ context.Context, _ *plainJob, key string) (bool, error) { return next("ask", key) }
			handler := plain.Handle(underPolicy(c.policy, send, ask))
			id := enqueue(t, pool, plain, struct{}{}, jobs.MaxAttempts(c.attempts))
			for attempt(t, pool, id, handler) == "pending" {
				require.NotEmpty(t, script)
			}
			assert.Equal(t, c.want, state(t, pool, id))
			assert.Empty(t, script)
			assert.Len(t, keys, 1)
		})
	}
}

func underPolicy[T any](policy string, send delivery.Send[T], ask func(context.Context, *jobs.Job[T], string) (bool, error)) func(context.Context, *jobs.Job[T]) error {
	switch policy {
	case "resend":
		return delivery.Resend(send)
	case "ask":
		return delivery.Ask(send, ask)
	}
	return delivery.Hold(send)
}

func TestShutdownDuringASendKeepsWhatIsKnown(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for want, mark := range map[string]func(error) error{"done": delivery.NotSent, "uncertain": func(err error) error { return err }} {
		running, shutDown := context.WithCancel(t.Context())
		handler := plain.Handle(delivery.Hold(func(ctx context.Context, _ *plainJob, _ string) error {
			if running.Err() != nil {
				return nil
			}
			shutDown()
			<-ctx.Done()
			return mark(ctx.Err())
		}))
		id := enqueue(t, pool, plain, struct{}{})
		if attemptIn(running, t, pool, id, handler) == "pending" {
			attempt(t, pool, id, handler)
		}
		assert.Equal(t, want, state(t, pool, id))
	}
}

func TestALostDatabaseCallRaisesNoDoubt(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, testdb.URL(t))
	pool := testdb.Open(t, proxy.URL, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec })
	sends := 0
	handler := plain.Handle(delivery.Hold(func(context.Context, *plainJob, string) error {
		if sends++; sends == 1 {
			return delivery.NotSent(errors.New("refused"))
		}
		return nil
	}))
	id := enqueue(t, pool, plain, struct{}{})
	begun := proxy.LoseReply("idempotency_key")
	aborted := proxy.LoseRequest("abort_delivery")
	require.Equal(t, "pending", attempt(t, pool, id, handler))
	require.Equal(t, 1, sends)
	<-begun
	<-aborted
	assert.Equal(t, "done", attempt(t, pool, id, handler))
}

func TestNothingIsSentWithoutTheFence(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	deliver := delivery.Resend(func(context.Context, *plainJob, string) error { t.Error("sent"); return nil })
	id := enqueue(t, pool, plain, struct{}{})
	attempt(t, pool, id, plain.Handle(func(ctx context.Context, job *plainJob) error {
		testdb.Unannounced(t, pool, `SELECT fenceq.expire_lease($1)`, id)
		assert.ErrorIs(t, deliver(ctx, job), jobs.ErrLeaseLost)
		return nil
	}))
}

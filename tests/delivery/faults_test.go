package delivery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/delivery/webhook"
)

// highWater is how an outside resource fences: it keeps the highest epoch that
// it has seen for each job.
type highWater map[string]int64

// admit must be atomic with the work that it guards.
func (h highWater) admit(key string, epoch int64) bool {
	if epoch < h[key] {
		return false
	}
	h[key] = epoch
	return true
}

// A receiver applies a POST, and says in answer to a GET whether it has applied a key.
type receiver struct {
	honoursKeys  bool
	checksEpochs bool
	faulty       bool // it mistreats the first request of some messages

	mu       sync.Mutex
	epochs   highWater
	keys     map[string]bool
	requests map[int]int // by message
	applied  map[int]int
}

func (r *receiver) start(t *testing.T) string {
	r.epochs, r.keys, r.requests, r.applied = highWater{}, map[string]bool{}, map[int]int{}, map[int]int{}
	return serve(t, func(w http.ResponseWriter, req *http.Request) {
		var n int
		_ = json.NewDecoder(req.Body).Decode(&n)
		r.take(req, n)(w, req)
	})
}

func (r *receiver) take(req *http.Request, n int) http.HandlerFunc {
	key := req.Header.Get("Idempotency-Key")
	epoch, _ := strconv.ParseInt(req.Header.Get(webhook.EpochHeader), 10, 64)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.checksEpochs && !r.epochs.admit(key, epoch):
		return answer(http.StatusPreconditionFailed)
	case req.Method == http.MethodGet && r.keys[key]:
		return answer(http.StatusOK)
	case req.Method == http.MethodGet:
		return answer(http.StatusNotFound)
	case n == 0: // cut short
		return answer(http.StatusBadRequest)
	}
	r.requests[n]++
	fault := r.faulty && r.requests[n] == 1
	if fault && n%10 == 1 {
		return answer(http.StatusTooManyRequests)
	}
	if !r.honoursKeys || !r.keys[key] {
		r.applied[n]++
	}
	r.keys[key] = true
	switch {
	case fault && n%10 == 2:
		return drop
	case fault && n%10 == 3:
		return answer(http.StatusInternalServerError)
	case fault && n%100 == 4:
		return hang
	}
	return answer(http.StatusOK)
}

func (r *receiver) times(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.applied[n]
}

func (r *receiver) total() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.applied)
}

func message(n int) webhook.Message {
	return webhook.Message{Endpoint: "shop", Body: json.RawMessage(strconv.Itoa(n))}
}

func hookHandler(policy, url string, send delivery.Send[webhook.Message]) jobs.Handler {
	ask := func(ctx context.Context, job *hookJob, key string) (arrived bool, err error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return false, err
		}
		req.Header.Set("Idempotency-Key", key)
		req.Header.Set(webhook.EpochHeader, strconv.FormatInt(job.Epoch(), 10))
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
			return false, fmt.Errorf("the receiver answered %s", resp.Status)
		}
		return resp.StatusCode == http.StatusOK, nil
	}
	return Notify.Handle(underPolicy(policy, send, ask)).WithBackoff(atOnce)
}

// The receiver applies every request, so times counts the sends.
func TestASenderIsKilled(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		policy, at, state string
		times             int
	}{
		{"resend", "before sending", "done", 1}, {"resend", "after sending", "done", 2}, {"resend", "before finishing", "done", 2},
		{"ask", "before sending", "done", 1}, {"ask", "after sending", "done", 1}, {"ask", "before finishing", "done", 1},
		{"hold", "before sending", "uncertain", 0}, {"hold", "after sending", "uncertain", 1}, {"hold", "before finishing", "uncertain", 1},
	} {
		t.Run(c.policy+" "+c.at, func(t *testing.T) {
			t.Parallel()
			pool, r := testdb.New(t), new(receiver)
			url := r.start(t)
			id := enqueue(t, pool, Notify, message(1))
			sender := spawn(t, pool, childSpec{Receiver: url, Policy: c.policy, PauseAt: c.at, Lease: time.Hour})
			sender.awaitPause()
			sender.kill()
			play(t, pool, id, "expire_lease")
			assert.Equal(t, c.state, attempt(t, pool, id, hookHandler(c.policy, url, newSender(url, patience).Send)))
			assert.Equal(t, c.times, r.times(1))
		})
	}
}

func TestAFrozenSenderSendsAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy        string
		receiver      *receiver
		state         string
		before, after int // times applied, before and after it wakes
	}{
		"asking alone cannot stop it":        {"ask", &receiver{}, "done", 1, 2},
		"a receiver that checks epochs does": {"ask", &receiver{checksEpochs: true}, "done", 1, 1},
		"a receiver that honours keys does":  {"resend", &receiver{honoursKeys: true}, "done", 1, 1},
		"a held job may arrive late":         {"hold", &receiver{}, "uncertain", 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, url := testdb.New(t), c.receiver.start(t)
			id := enqueue(t, pool, Notify, message(1))
			frozen := spawn(t, pool, childSpec{Receiver: url, Policy: c.policy, PauseAt: "before sending", Lease: time.Hour})
			frozen.awaitPause()
			frozen.freeze()
			testdb.Unannounced(t, pool, "SELECT fenceq.expire_lease($1)", id) // or it might hear of it before it sends
			attempt(t, pool, id, hookHandler(c.policy, url, newSender(url, patience).Send))
			assert.Equal(t, c.before, c.receiver.times(1))
			frozen.wake()
			assert.Equal(t, c.after, c.receiver.times(1))
			assert.Equal(t, c.state, state(t, pool, id))
		})
	}
}

func TestAThousandDeliveriesMeetEveryFaultAndNoneIsAppliedTwice(t *testing.T) {
	t.Parallel()
	const total = 1000
	for policy, r := range map[string]*receiver{
		"resend": {faulty: true, honoursKeys: true},
		"ask":    {faulty: true, checksEpochs: true},
		"hold":   {faulty: true},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			pool, url := testdb.New(t), r.start(t)
			var requests []jobs.Request
			for n := 1; n <= total; n++ {
				requests = append(requests, Notify.Request(message(n)))
			}
			_, err := jobs.EnqueueMany(t.Context(), pool, requests)
			require.NoError(t, err)

			// Requests that hang keep each of these senders in mid-send until it is killed.
			for _, progress := range []int{150, 400} {
				sender := spawn(t, pool, childSpec{Receiver: url, Policy: policy, Lease: time.Hour})
				testdb.Eventually(t, "the sender is under way", func() bool { return r.total() >= progress })
				sender.kill()
			}
			work(t, pool, hookHandler(policy, url, newSender(url, time.Second).Send))
			testdb.Eventually(t, "every delivery is settled", func() bool {
				testdb.Exec(t, pool, `SELECT fenceq.expire_lease(id) FROM fenceq.jobs WHERE state = 'running' AND owner = 'child' AND lease_until > now()`)
				return testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.jobs WHERE state IN ('pending', 'running')`) == 0
			})

			held := 0
			for n, state := range testdb.Get[map[int]string](t, pool, `SELECT jsonb_object_agg(args->>'body', state) FROM fenceq.jobs`) {
				if policy == "hold" && state == "uncertain" {
					held++
					require.LessOrEqual(t, r.times(n), 1, "message %d", n)
					continue
				}
				require.Equal(t, "done", state, "message %d", n)
				require.Equal(t, 1, r.times(n), "message %d", n)
			}
			assert.Positive(t, testdb.Get[int](t, pool, `SELECT count(*) FROM fenceq.attempts WHERE outcome = 'expired'`))
			if policy == "hold" {
				assert.GreaterOrEqual(t, held, 210, "each drop, 500 and hang")
				assert.Less(t, held, total)
			}
		})
	}
}

package delivery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/delivery/webhook"
)

type hookJob = jobs.Job[webhook.Message]

var Notify = jobs.Define[webhook.Message]("notify")

const secret = "whsec_dGVzdHMgb25seSwgbm90IGEgc2VjcmV0"

var paid = webhook.Message{Endpoint: "shop", Body: json.RawMessage(`{"type": "order.paid"}`)}

func newSender(url string, timeout time.Duration) *webhook.Sender {
	sender, err := webhook.New(webhook.Config{
		Endpoints: map[string]webhook.Endpoint{"shop": {URL: url, Secrets: []string{secret}}}, Timeout: timeout,
	})
	if err != nil {
		panic(err)
	}
	return sender
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func verify(secret string, body []byte, header http.Header) error {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	return verifier.Verify(body, header)
}

func TestOnlyAnAcceptedFinishLeadsToAWebhook(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	var requests atomic.Int32
	shopURL := serve(t, func(http.ResponseWriter, *http.Request) { requests.Add(1) })

	sender, err := webhook.New(webhook.Config{Endpoints: map[string]webhook.Endpoint{
		"shop": {URL: shopURL, Secrets: []string{secret}},
	}})
	require.NoError(t, err)
	handler := Notify.Handle(delivery.Resend(sender.Send))

	pay := plain.Handle(func(ctx context.Context, job *plainJob) error {
		if job.Attempt == 1 {
			testdb.Unannounced(t, pool, `SELECT fenceq.expire_lease($1)`, job.ID)
		}
		return job.Finish(ctx, func(tx pgx.Tx) error {
			_, err := Notify.Enqueue(ctx, tx, webhook.Message{Endpoint: "shop", Body: []byte(`{"type": "order.paid"}`)})
			return err
		})
	})
	id := enqueue(t, pool, plain, struct{}{})
	require.Equal(t, "running", attempt(t, pool, id, pay))
	require.Equal(t, "done", attempt(t, pool, id, pay))
	intents := testdb.Get[[]int64](t, pool, `SELECT array_agg(id) FROM fenceq.jobs WHERE kind = 'notify'`)
	require.Len(t, intents, 1)
	assert.Equal(t, "done", attempt(t, pool, intents[0], handler))
	assert.EqualValues(t, 1, requests.Load())
}

func TestAWebhookIsSignedAndCarriesItsKeyAndEpoch(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	const newSecret = "YW5vdGhlciBrZXk="
	headers := make(chan http.Header, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, string(paid.Body), string(body))
		assert.NoError(t, verify(secret, body, r.Header))
		assert.NoError(t, verify(newSecret, body, r.Header))
		assert.Error(t, verify("d3Jvbmc=", body, r.Header))
		headers <- r.Header
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	id := enqueue(t, pool, Notify, paid)
	keys := play(t, pool, id, "claim begin abort fail")
	require.Equal(t, "pending", attempt(t, pool, id, Notify.Handle(delivery.Hold(newSender(server.URL, 0).Send))), "an unknown authority is definite")

	sender, err := webhook.New(webhook.Config{
		TLS: server.Client().Transport.(*http.Transport).TLSClientConfig,
		Endpoints: map[string]webhook.Endpoint{"shop": {
			URL: server.URL, Secrets: []string{secret, newSecret}, Header: http.Header{"authorization": {"Bearer x"}},
		}},
	})
	require.NoError(t, err)
	require.Equal(t, "done", attempt(t, pool, id, Notify.Handle(delivery.Hold(sender.Send))))
	header := <-headers
	assert.Contains(t, keys, header.Get("Idempotency-Key"))
	assert.Contains(t, keys, header.Get("Webhook-Id"))
	assert.Equal(t, "Bearer x", header.Get("Authorization"))
	assert.Equal(t, testdb.Get[string](t, pool, `SELECT max(epoch)::text FROM fenceq.attempts`), header.Get(webhook.EpochHeader))
}

func drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func answer(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(code)
	}
}

func endless(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(code)
		_, _ = w.Write(make([]byte, 1<<20))
		hang(w, r)
	}
}

// Under Hold, the state tells the outcomes apart: pending is a definite failure.
func TestEachWebhookAnswerIsDefiniteOrUncertain(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	type outcome struct {
		receiver http.HandlerFunc
		state    string
	}
	cases := map[string]outcome{
		"dropped connection": {drop, "uncertain"},
		"endless 200":        {endless(200), "done"},
		"endless 400":        {endless(400), "pending"},
	}
	for want, codes := range map[string][]int{
		"done": {200, 202, 204}, "pending": {301, 307, 308, 400, 401, 404, 429}, "failed": {410},
		"uncertain": {302, 303, 409, 500, 502, 503, 504},
	} {
		for _, code := range codes {
			cases[strconv.Itoa(code)] = outcome{answer(code), want}
		}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				if requests.Add(1) == 2 {
					c.receiver(w, r)
				}
			})
			// The first request leaves a connection to reuse, on which net/http would repeat a dropped one.
			handler := Notify.Handle(delivery.Hold(newSender(url+"/token", time.Hour).Send))
			require.Equal(t, "done", attempt(t, pool, enqueue(t, pool, Notify, paid), handler))
			id := enqueue(t, pool, Notify, paid)
			assert.Equal(t, c.state, attempt(t, pool, id, handler))
			assert.EqualValues(t, 2, requests.Load(), "no repeat, and no redirect followed")
			if c.state != "done" {
				assert.NotContains(t, lastError(t, pool, id), "token")
				assert.Less(t, len(lastError(t, pool, id)), 4096)
			}
		})
	}

	t.Run("timeout after sending", func(t *testing.T) {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			hang(w, r)
		})
		id := enqueue(t, pool, Notify, paid)
		// A timeout before connecting is definite, so a slow machine gets longer ones.
		for timeout := 50 * time.Millisecond; state(t, pool, id) == "pending"; timeout *= 2 {
			require.Less(t, timeout, patience)
			attempt(t, pool, id, Notify.Handle(delivery.Hold(newSender(url, timeout).Send)))
		}
		assert.Equal(t, "uncertain", state(t, pool, id))
		assert.Contains(t, lastError(t, pool, id), "deadline exceeded")
	})
}

func TestAWebhookThatCannotLeaveIsDefinite(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	url := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a URL in args was used") })
	handler := Notify.Handle(delivery.Hold(newSender("http://"+closedPort(t), 0).Send))
	for _, c := range []struct {
		args         webhook.Message
		state, error string
	}{
		{paid, "pending", "connection refused"},
		{webhook.Message{Endpoint: url, Body: paid.Body}, "pending", "no such endpoint"},
		{webhook.Message{Endpoint: "shop"}, "failed", "no body"},
	} {
		id := enqueue(t, pool, Notify, c.args)
		assert.Equal(t, c.state, attempt(t, pool, id, handler))
		assert.Contains(t, lastError(t, pool, id), c.error)
	}
}

func TestRetryAfterSetsTheNextAttempt(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, c := range []struct {
		code    int
		value   string
		seconds int
	}{
		{429, "120", 120}, {503, "7200", 7200}, {429, "0", 1}, {429, "99999999999999999999", 86400},
		{429, "Mon, 01 Jan 2001 00:10:00 GMT", 600}, {429, "soon", 0}, {429, "-5", 0},
	} {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
			w.Header().Set("Retry-After", c.value)
			w.WriteHeader(c.code)
		})
		id := enqueue(t, pool, Notify, paid)
		attempt(t, pool, id, Notify.Handle(delivery.Resend(newSender(url, 0).Send)).WithBackoff(atOnce))
		assert.True(t, testdb.Get[bool](t, pool, `
			SELECT j.run_at - $2::interval BETWEEN a.ended_at AND clock_timestamp()
			FROM fenceq.jobs j JOIN fenceq.attempts a ON a.job_id = j.id WHERE j.id = $1`,
			id, fmt.Sprint(c.seconds, " s")), c.value)
	}
}

func TestABadWebhookConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	for _, e := range []webhook.Endpoint{
		{URL: "shop.test/hunter2", Secrets: []string{secret}},
		{URL: "ftp://shop.test", Secrets: []string{secret}},
		{URL: "https://shop.test"},
		{URL: "https://shop.test", Secrets: []string{"hunter2!"}},
		{URL: "https://shop.test", Secrets: []string{""}},
	} {
		_, err := webhook.New(webhook.Config{Endpoints: map[string]webhook.Endpoint{"shop": e}})
		require.ErrorContains(t, err, `endpoint "shop"`)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

// closedPort returns a loopback address that refuses connections. It is the near
// end of a connection, so nothing else can come to listen on it during the test.
func closedPort(t *testing.T) string {
	conn, err := net.Dial("tcp", strings.TrimPrefix(serve(t, drop), "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

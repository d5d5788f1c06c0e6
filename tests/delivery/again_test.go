package delivery_test

import (
	"html"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/testkit/testsmtp"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/dashboard"
	"github.com/fenceq/fenceq/jobs/delivery"
	"github.com/fenceq/fenceq/jobs/delivery/email"
)

// A muteDelivery has one attempt. Its receiver keeps every copy, and hangs up on the first two.
type muteDelivery struct {
	id      int64
	handler jobs.Handler
	keys    func() []string // of the copies that have arrived
}

func muteWebhook(t *testing.T, pool *pgxpool.Pool) muteDelivery {
	var mu sync.Mutex
	var keys []string
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, string(paid.Body), string(body))
		assert.NoError(t, verify(secret, body, r.Header))
		mu.Lock()
		defer mu.Unlock()
		if keys = append(keys, r.Header.Get("Idempotency-Key")); len(keys) <= 2 {
			drop(w, r)
		}
	})
	return muteDelivery{
		id:      enqueue(t, pool, Notify, paid, jobs.MaxAttempts(1)),
		handler: Notify.Handle(delivery.Hold(newSender(address, time.Hour).Send)),
		keys: func() []string {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(keys)
		},
	}
}

func muteEmail(t *testing.T, pool *pgxpool.Pool) muteDelivery {
	faults := make(chan func(net.Conn) error, 2)
	faults <- hangUp
	faults <- hangUp
	server := testsmtp.Start(t, func(command, _ string, conn net.Conn) error {
		if command == "DATA" && len(faults) > 0 {
			return (<-faults)(conn)
		}
		return nil
	})
	return muteDelivery{
		id:      enqueue(t, pool, Welcome, Signup{"a@example.org"}, jobs.MaxAttempts(1)),
		handler: Welcome.Handle(email.Deliver(mailClient(t, server), welcome)),
		keys: func() (keys []string) {
			for _, msg := range server.Messages() {
				key, _, _ := strings.Cut(strings.TrimPrefix(msg.Header.Get("Message-ID"), "<"), "@")
				keys = append(keys, key)
			}
			return keys
		},
	}
}

// A look is what an operator saw of a held delivery, and the means to send it again from there.
type look struct {
	text      string
	sendAgain func() (answer string, accepted bool)
}

func lookInTheDashboard(t *testing.T, pool *pgxpool.Pool, id string) look {
	site := dashboard.New(pool, dashboard.Config{Logger: quiet})
	page := httptest.NewRecorder()
	site.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/job?id="+id, nil))

	fields := url.Values{}
	for _, form := range regexp.MustCompile(`(?s)<form.*?</form>`).FindAllString(page.Body.String(), -1) {
		for _, field := range regexp.MustCompile(`name="(\w+)" value="([^"]*)"(>[<\n]|[^>]*>Send again<)`).FindAllStringSubmatch(form, -1) {
			if strings.Contains(form, ">Send again<") {
				fields.Add(field[1], html.UnescapeString(field[2]))
			}
		}
	}
	require.NotEmpty(t, fields, "no button to send it again: %s", page.Body)
	return look{page.Body.String(), func() (string, bool) {
		request := httptest.NewRequest(http.MethodPost, "/job?id="+id, strings.NewReader(fields.Encode()))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		answer := httptest.NewRecorder()
		site.ServeHTTP(answer, request)
		return answer.Body.String(), answer.Code == http.StatusSeeOther
	}}
}

func lookWithTheCommand(t *testing.T, pool *pgxpool.Pool, id string) look {
	fenceq := func(args ...string) (string, bool) {
		output, err := exec.CommandContext(t.Context(), testdb.Fenceq(t), append(args, "--database-url", pool.Config().ConnString())...).CombinedOutput()
		return string(output), err == nil
	}
	text, _ := fenceq("show", id)
	revision := regexp.MustCompile(`\nrevision +(\S+)`).FindStringSubmatch(text)
	require.NotNil(t, revision, text)
	return look{text, func() (string, bool) { return fenceq("resolve", id, "--resend", "--revision", revision[1]) }}
}

func TestSendAgainSendsOneCopyUnderTheSameKeyThoughTwoPeopleAskForIt(t *testing.T) {
	t.Parallel()
	for receiver, start := range map[string]func(*testing.T, *pgxpool.Pool) muteDelivery{"webhook": muteWebhook, "SMTP": muteEmail} {
		for tool, lookAt := range map[string]func(*testing.T, *pgxpool.Pool, string) look{"dashboard": lookInTheDashboard, "command": lookWithTheCommand} {
			t.Run(receiver+" from the "+tool, func(t *testing.T) {
				pool := testdb.New(t)
				d := start(t, pool)
				id := strconv.FormatInt(d.id, 10)
				require.Equal(t, "uncertain", attempt(t, pool, d.id, d.handler))
				require.Len(t, d.keys(), 1)
				key := d.keys()[0]
				require.NotEmpty(t, key)

				first, second := lookAt(t, pool, id), lookAt(t, pool, id)
				assert.Contains(t, first.text, key, "the operator sees the key that the receiver got")
				answer, accepted := first.sendAgain()
				require.True(t, accepted, answer)
				require.Equal(t, "uncertain", attempt(t, pool, d.id, d.handler))

				answer, accepted = second.sendAgain()
				assert.False(t, accepted, "it was meant for the first copy")
				assert.Contains(t, answer, "moved on")
				require.Equal(t, "uncertain", state(t, pool, d.id))
				assert.Equal(t, []string{key, key}, d.keys())

				answer, accepted = lookAt(t, pool, id).sendAgain()
				require.True(t, accepted, answer)
				assert.Equal(t, "done", attempt(t, pool, d.id, d.handler))
				assert.Equal(t, []string{key, key, key}, d.keys())
			})
		}
	}
}

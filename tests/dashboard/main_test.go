// Package dashboard_test uses the dashboard over HTTP, in a browser and through the command.
package dashboard_test

import (
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const patience = 2 * time.Minute

// A site is a dashboard under a prefix, and its database as the owner.
type site struct {
	user string
	t    testing.TB
	pool *pgxpool.Pool
	url  string
	role string // the dashboard's, if it is not the owner
}

func newSite(t testing.TB) site {
	pool := testdb.New(t)
	return site{t: t, pool: pool}.serve(pool, dashboard.Config{})
}

func (s site) serve(pool *pgxpool.Pool, config dashboard.Config) site {
	config.Logger = slog.New(slog.NewTextHandler(s.t.Output(), nil))
	mux := http.NewServeMux()
	pages := dashboard.New(pool, config)
	mux.HandleFunc("/admin/queue/", func(w http.ResponseWriter, r *http.Request) { pages.ServeHTTP(w, dashboard.WithActor(r, s.user)) })
	mux.Handle("/admin/queue/metrics", dashboard.Metrics(pool))
	server := httptest.NewServer(mux)
	s.t.Cleanup(server.Close)
	s.url = server.URL + "/admin/queue/"
	return s
}

// as serves the same database to a new role that has that access.
func (s site) as(access string, queues ...string) site {
	name, roleURL := testdb.Role(s.t, s.pool.Config().ConnString())
	s.sql("SELECT fenceq.grant_access($1::text::regrole, $2, $3)", name, access, queues)
	s.role, s.user = name, ""
	return s.serve(testdb.Open(s.t, roleURL), dashboard.Config{})
}

// signedIn serves the same database in a host application that knows the user's name.
func (s site) signedIn(user string) site {
	s.user = user
	return s.serve(s.pool, dashboard.Config{})
}

// sql returns the one column of the first row as text.
func (s site) sql(query string, args ...any) (value string) {
	s.t.Helper()
	require.NoError(s.t, s.pool.QueryRow(s.t.Context(), "WITH q (x) AS ("+query+") SELECT x::text FROM q", args...).Scan(&value))
	return value
}

func (s site) enqueue(arguments string) string {
	s.t.Helper()
	return s.sql("SELECT fenceq.enqueue_job(" + arguments + ")")
}

func (s site) claim(id, owner string) (epoch string) {
	s.t.Helper()
	return s.sql("SELECT epoch FROM fenceq.claim_job($1, lease => '1 h', job_id => "+id+")", owner)
}

// drive claims a job and, unless call is empty, ends the claim by it. In call, @ is the id and the epoch.
func (s site) drive(id, call string) string {
	s.t.Helper()
	epoch := s.claim(id, "worker")
	if call != "" {
		s.sql("SELECT fenceq." + strings.Replace(call, "@", id+", "+epoch, 1))
	}
	return id
}

const (
	failForGood = "fail_job(@, 'secret error', permanent => true)"
	holdInDoubt = "hold_delivery(@, 'secret doubt')"
)

func (s site) state(id string) string {
	s.t.Helper()
	return s.sql("SELECT state FROM fenceq.get_job(" + id + ")")
}

type reply struct {
	status int
	header http.Header
	url    string // after redirects
	html   string
	text   string // as a reader sees it
	took   time.Duration
}

var tags = regexp.MustCompile(`<[^>]*>`)

// send posts form, or gets if it is empty. headers are names and values in turn.
func (s site) send(path, form string, headers ...string) reply {
	s.t.Helper()
	method := http.MethodGet
	if form != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(form))
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	began := time.Now()
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	took := time.Since(began)
	text := strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(string(body), " "))), " ")
	return reply{response.StatusCode, response.Header, response.Request.URL.String(), string(body), text, took}
}

func (s site) get(path string) reply {
	s.t.Helper()
	return s.expect(http.StatusOK, "", path, "")
}

func (s site) expect(status int, text, path, form string, headers ...string) reply {
	s.t.Helper()
	r := s.send(path, form, headers...)
	require.Equal(s.t, status, r.status, "%s %s: %s", path, form, r.text)
	require.Contains(s.t, r.text, text)
	return r
}

// all returns the first group of each match in the page.
func (r reply) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.html, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func (r reply) jobIDs() []string { return r.all(`<td class="main"><a href="job\?id=(\d+)"`) }

// nameForm is what the page's only form for a queue or a schedule sends.
func (r reply) nameForm(verb string) string {
	return url.Values{"do": {verb}, "name": r.all(`name="name" value="([^"]*)"`)}.Encode()
}

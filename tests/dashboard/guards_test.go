package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

func TestOnlyASameOriginPostChangesAnything(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	form := "do=cancel&id=" + id

	s.expect(http.StatusForbidden, "cross-origin", "jobs", form, "Sec-Fetch-Site", "cross-site")
	s.expect(http.StatusForbidden, "cross-origin", "jobs", form, "Sec-Fetch-Site", "same-site")
	s.expect(http.StatusForbidden, "cross-origin", "jobs", form, "Origin", "https://other.example")
	s.expect(http.StatusBadRequest, "no action", "jobs?"+form, "x=1")
	s.get("jobs?" + form)
	readOnly := s.serve(s.pool, dashboard.Config{ReadOnly: true})
	readOnly.expect(http.StatusForbidden, "read-only", "jobs", form)
	for _, path := range []string{"", "jobs", "job?id=" + id} {
		assert.NotContains(t, readOnly.get(path).html, `method="post"`)
	}
	assert.Equal(t, "pending", s.state(id))

	page := s.expect(http.StatusOK, "was cancelled", "jobs", form, "Sec-Fetch-Site", "same-origin")
	policy := page.header.Get("Content-Security-Policy")
	assert.Contains(t, policy, "default-src 'none'")
	assert.Contains(t, policy, "frame-ancestors 'none'")
	assert.NotContains(t, policy, "unsafe")
}

func TestARoleSeesAndDoesOnlyWhatItsAccessAllows(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.drive(s.enqueue(`'a', '{"secret": 1}', unique_key => 'secret'`), failForGood)
	hidden := s.enqueue("'a', queue => 'secret'")
	s.sql(`SELECT fenceq.set_schedule('hourly', 'a', every => '1 h', args => '{"secret": 1}')`)

	monitor := s.as("monitor", "default")
	for path, text := range map[string]string{
		"": "Dead letters 1", "jobs": "#" + id, "job?id=" + id: "worker failed", "schedules": "hourly a in default every 1 h", "metrics": `queue="default"`,
		"queue?name=default": "Dead letters 1", "dead-letters": "1 job", "workers": "No worker", "search?q=" + id: "needs reader access",
	} {
		page := monitor.expect(http.StatusOK, text, path, "")
		assert.NotContains(t, page.html, "secret", path)
		assert.NotContains(t, page.html, `method="post"`, path)
	}
	monitor.expect(http.StatusOK, "only monitor access", "job?id="+id, "")
	monitor.expect(http.StatusForbidden, "changes need operator", "jobs", "do=retry&id="+id)
	monitor.expect(http.StatusForbidden, "The database refused", "job?id="+hidden, "")
	s.as("reader").expect(http.StatusOK, `"secret": 1`, "job?id="+id, "")
	s.as("worker").expect(http.StatusForbidden, "Viewing needs monitor", "", "")
	assert.Equal(t, "failed", s.state(id))
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	for _, c := range []struct {
		status           int
		text, path, form string
	}{
		{404, "no such page", "nowhere", ""},
		{404, "no job 999", "job?id=999", ""},
		{400, "is not a job id", "job?id=99999999999999999999", ""},
		{400, "must be one of", "jobs?state=bogus", ""},
		{400, "next_cursor", "jobs?after=bogus", ""},
		{400, "invalid byte sequence", "jobs?queue=%00", ""},
		{400, "invalid byte sequence", "jobs?kind=%ff", ""},
		{400, "1h, 24h or 7d", "?period=1y", ""},
		{400, `no action "drop"`, "jobs", "do=drop&id=" + id},
		{400, `"x" is not a job id`, "jobs", "do=cancel&id=" + id + "&id=x"},
		{400, "Choose 1 to 50", "jobs", "do=cancel" + strings.Repeat("&id="+id, 51)},
		{400, "too large", "jobs", "do=cancel&id=" + id + "&x=" + strings.Repeat("x", 20_000)},
		{400, "queue", "", "do=pause"},
		{404, `no schedule "x"`, "schedules", "do=pause-schedule&name=x"},
		{409, "its state is pending", "jobs", "do=delivered&id=" + id},
	} {
		s.expect(c.status, c.text, c.path, c.form)
	}
	assert.Equal(t, "pending", s.state(id))
}

func TestDatabaseTroubleIsExplained(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	s := site{t: t}.serve(pool, dashboard.Config{})
	s.expect(http.StatusServiceUnavailable, "run fenceq migrate", "", "")
	s.expect(http.StatusServiceUnavailable, "run fenceq migrate", "metrics", "")
	pool.Close()
	s.expect(http.StatusServiceUnavailable, "cannot be reached", "", "")
}

func TestLinksStayWithinAnyPrefix(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a'")
	handler := dashboard.New(s.pool, dashboard.Config{})
	for prefix, mounted := range map[string]http.Handler{
		"/":        handler,
		"/x/jobs/": handler,
		"/a/b/":    http.StripPrefix("/a/b/", handler),
		"/c":       http.StripPrefix("/c", handler),
	} {
		server := httptest.NewServer(mounted)
		t.Cleanup(server.Close)
		s.url = server.URL + prefix
		s.url = s.get("").url
		assert.Equal(t, server.URL+strings.TrimSuffix(prefix, "/")+"/", s.url)
		for _, link := range s.get("job?id=" + id).all(`(?:href|src)="([^"#]+)"`) {
			assert.NotRegexp(t, `^/|:|\.\.`, link)
			s.get(strings.TrimPrefix(link, "./"))
		}
		assert.Equal(t, s.url+"?did=resume&named=default", s.send("", "do=resume&name=default").url)
	}
}

func TestPagesWorkBehindATransactionPooler(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.drive(s.enqueue("'a'"), failForGood)
	s, _ = s.command([]string{"DATABASE_URL=" + testdb.PgBouncer(t, s.pool.Config().ConnString())}, "ui")
	for _, path := range []string{"", "jobs", "schedules", "metrics"} {
		s.get(path)
	}
	s.expect(http.StatusOK, "was queued to run", "job?id="+id, "do=retry&id="+id)
}

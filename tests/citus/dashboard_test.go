package citus_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testcitus"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

func pages(c *testcitus.Cluster) http.Handler {
	return dashboard.New(c.Pool(), dashboard.Config{Logger: slog.New(slog.DiscardHandler)})
}

// request checks the status, and returns the body. With a form it is a POST.
func request(t *testing.T, h http.Handler, status int, path string, form url.Values) string {
	t.Helper()
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, strings.NewReader(form.Encode()))
	if form != nil {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	answer := httptest.NewRecorder()
	h.ServeHTTP(answer, r)
	require.Equal(t, status, answer.Code, "%s\n%s", path, answer.Body)
	return answer.Body.String()
}

func addDeadLetters(t *testing.T, node testcitus.Node, n int) []int64 {
	ids := addJobs(t, node, n)
	for _, id := range ids {
		testdb.Exec(t, node.Pool, `SELECT fenceq.fail_job($1, $2, 'no stock', permanent => true)`, id, claim(t, node.Pool, id))
	}
	return ids
}

func retryAll() url.Values {
	return url.Values{"do": {"retry"}, "seen": {time.Now().Format(time.RFC3339Nano)}}
}

const countFailed = countJobs + ` WHERE state = 'failed'`

func TestTheDashboardShowsAndSteersTheWholeCluster(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		h := pages(c)
		ids := append(addDeadLetters(t, c.Nodes[1], 2), addDeadLetters(t, c.Nodes[2], 3)...)
		list := request(t, h, http.StatusOK, "/jobs", nil)
		for _, id := range ids {
			assert.Contains(t, list, fmt.Sprintf("job?id=%d", id))
		}
		assert.NotContains(t, list, "is missing")
		assert.Contains(t, request(t, h, http.StatusOK, "/dead-letters", nil), `name="total" value="5"`)
		request(t, h, http.StatusBadRequest, "/jobs?after=nonsense", nil)

		last := fmt.Sprint(ids[4])
		request(t, h, http.StatusSeeOther, "/job?id="+last, url.Values{"do": {"retry"}, "id": {last}})
		assert.Equal(t, []int{0, 2, 2}, onEachNode[int](t, c, countFailed))
		assert.Contains(t, request(t, h, http.StatusOK, "/job?id="+last, nil), "no stock", "the attempt is in the timeline")

		request(t, h, http.StatusOK, "/bulk", retryAll())
		assert.Equal(t, []int{0, 0, 0}, onEachNode[int](t, c, countFailed))
	})
}

func TestTheDashboardAndMetricsNameAMissingNode(t *testing.T) {
	bothWays(t, func(t *testing.T, c *testcitus.Cluster) {
		h, metrics := pages(c), dashboard.Metrics(c.Pool())
		addDeadLetters(t, c.Nodes[1], 2)
		addDeadLetters(t, c.Nodes[2], 3)
		scraped := request(t, metrics, http.StatusOK, "/", nil)
		assert.Contains(t, scraped, `fenceq_jobs{queue="default",state="failed"} 5`)
		assert.Contains(t, scraped, `fenceq_node_up{node="1"} 1`)

		c.Nodes[1].Crash()
		scraped = request(t, metrics, http.StatusOK, "/", nil)
		assert.Contains(t, scraped, `fenceq_jobs{queue="default",state="failed"} 3`)
		assert.Contains(t, scraped, `fenceq_node_up{node="1"} 0`)
		assert.Contains(t, scraped, `fenceq_node_up{node="2"} 1`)
		for _, path := range []string{"/", "/queue?name=default", "/jobs", "/dead-letters", "/workers", "/search?q=stock"} {
			assert.Contains(t, request(t, h, http.StatusOK, path, nil), "Node 1 of the cluster is missing", path)
		}
		assert.Contains(t, request(t, h, http.StatusServiceUnavailable, "/bulk", retryAll()), "Node 1 of the cluster is missing")
	})
}

func TestOutsideAClusterMetricsNameNoNode(t *testing.T) {
	assert.NotContains(t, request(t, dashboard.Metrics(testdb.New(t)), http.StatusOK, "/", nil), "node")
}

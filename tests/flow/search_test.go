package flow

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// finds pages through find_jobs with those arguments, and requires exactly these jobs.
func (c *client) finds(arguments string, want ...int64) (pages int) {
	c.t.Helper()
	var found []int64
	for cursor := (*string)(nil); pages == 0 || cursor != nil; pages++ {
		var ids []int64
		err := c.conn.QueryRow(c.t.Context(), "SELECT job_ids, next_cursor FROM find_jobs("+arguments+", after => $1)", cursor).Scan(&ids, &cursor)
		require.NoError(c.t, err, arguments)
		found = append(found, ids...)
		require.Less(c.t, pages, 100, arguments)
	}
	require.Equal(c.t, want, found, arguments)
	return pages
}

func TestATagFindsLiveAndEndedJobsNewestFirst(t *testing.T) {
	c := start(t)
	done := c.end(c.enqueue("tags => '{order:4711,b,a,b}'"), "done")
	c.enqueue("tags => '{order:47110,order:471}'")
	elsewhere := c.enqueue("tags => '{order:4711}'", "queue => 'other'", "delay => '1 h'")
	failed := c.end(c.enqueue("tags => '{order:4711}'", key("x")), "failed")
	due := c.many(1, `{"kind": "mail", "tags": ["order:4711"]}`)[0]

	const tag = "tag => 'order:4711'"
	c.finds(tag, due, failed, elsewhere, done)
	c.finds(tag+", max_jobs => 1", due, failed, elsewhere, done)
	c.finds(tag+", queue => 'other'", elsewhere)
	c.finds(tag+", kind => 'mail'", due)
	c.finds(tag+", concurrency_key => 'x'", failed)
	c.finds(tag+", state => 'unfinished'", due, elsewhere)
	c.finds(tag+", state => 'due'", due)
	c.finds(tag+", state => 'done'", done)
	c.finds("tag => 'none'")
	c.holds("tags = '{a,b,order:4711}' FROM jobs WHERE id = $1", done)

	c.holds("retry_job($1) AND update_job($1, queue => 'other')", failed)
	c.finds(tag+", queue => 'other'", failed, elsewhere)
	c.do("SELECT set_retention('default', 'done', '0'); SELECT maintain()")
	c.holds("NOT EXISTS (SELECT FROM job_tag WHERE job_id = $1)", done)
}

func TestKeysAndTextFindJobs(t *testing.T) {
	c := start(t)
	byArgs := c.end(c.enqueue(`'{"to": "Ann \"100%\" Lee"}'`, "unique_key => 'u'"), "done")
	byOldError := c.enqueue(key("a"))
	for _, text := range []string{"'ANN is away'", "'timeout'"} {
		c.gets(byID(byOldError), byOldError)
		c.write("fail_job", byOldError, text)
		c.holds("retry_job($1)", byOldError)
	}
	other := c.enqueue(`'{"to": "Bo"}'`, key("a"), "tags => '{t}'")

	c.finds("unique_key => 'u'", byArgs)
	c.finds("concurrency_key => 'a'", other, byOldError)
	c.finds("search => 'ann'", byOldError, byArgs)
	c.finds("search => 'ann', max_jobs => 1", byOldError, byArgs)
	c.finds("search => 'timeout'", byOldError)
	c.finds(`search => '"100%"'`, byArgs)
	c.finds("search => 'a_n'")
	c.finds("search => 'to', tag => 't'", other)
}

func TestPagesOfABoundedSearchMissNothing(t *testing.T) {
	c := start(t)
	var needles []int64
	for _, queue := range []string{"a", "b", "a"} {
		needles = append(needles, c.many(1, `{"kind": "needle", "args": "needle", "tags": ["t"], "queue": "`+queue+`"}`)...)
		c.many(3500, `{"kind": "hay", "tags": ["t"], "queue": "`+queue+`"}`)
	}
	slices.Reverse(needles)
	require.Greater(t, c.finds("tag => 't', kind => 'needle'", needles...), 1)
	require.Greater(t, c.finds("search => 'needle'", needles...), 1)

	// Not even the cursor tells of the jobs of a queue that the caller may not read.
	require.Equal(t, 1, c.as("monitor", "a", "reader", "b").finds("tag => 't', kind => 'needle'", needles[1]))
}

func TestAMonitorCanProbeNoTagKeyOrText(t *testing.T) {
	c := start(t)
	id := c.enqueue(`'"x"'`, "tags => '{x}'", key("x"), "unique_key => 'x'")
	monitor := c.as("monitor", "default")
	mixed := c.as("monitor", "default", "reader", "other")
	reader := c.as("reader", "default")
	for _, filter := range []string{"tag => 'x'", "unique_key => 'x'", "concurrency_key => 'x'", "search => 'x'"} {
		monitor.refuses("42501", "reader access", "find_jobs("+filter+")")
		mixed.refuses("42501", "reader access", "find_jobs('default', "+filter+")")
		mixed.finds(filter)
		reader.finds(filter, id)
	}
	monitor.holds("tags IS NULL FROM jobs")
	monitor.holds("NOT EXISTS (SELECT FROM jobs WHERE tags @> '{x}')")
	monitor.refuses("42501", "permission denied", "FROM job_tag")
}

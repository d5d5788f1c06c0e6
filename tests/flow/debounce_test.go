package flow

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

// editCall debounces the edit with that number, with any further arguments of enqueue_job.
func editCall(n int, more string) string {
	return fmt.Sprintf(`enqueue_job('k', '{"edit": %d}', metadata => '{"by": %[1]d}', unique_key => 'doc',
		unique_while => 'pending', on_duplicate => 'replace', %s)`, n, more)
}

func (c *client) edit(n int, more string) int64 {
	c.t.Helper()
	return get[int64](c, editCall(n, more))
}

func (c *client) hasEdit(id int64, n int) {
	c.t.Helper()
	c.holds("(args ->> 'edit')::int = $2 AND (metadata ->> 'by')::int = $2 FROM jobs WHERE id = $1", id, n)
}

const atOnce = "delay => '0'"

func TestFortyEditsMakeOneJobWithTheNewestArgs(t *testing.T) {
	c := start(t)
	id := c.edit(1, "delay => '5 s'")
	for n := 2; n < 40; n++ {
		require.Equal(t, id, c.edit(n, "delay => '5 s'"))
	}
	before := get[string](c, "clock_timestamp()::text")
	require.Equal(t, id, c.edit(40, "delay => '5 s'"))
	c.hasEdit(id, 40)
	c.holds("count(*) = 1 AND min(run_at) - '5 s'::interval BETWEEN $1::text::timestamptz AND now() FROM jobs", before)
}

func TestMaxDelayCountsFromTheFirstEdit(t *testing.T) {
	c := start(t)
	id := c.edit(1, "delay => '1 min', max_delay => '1 h'")
	c.holds("run_at = created_at + '1 min' FROM jobs")
	c.edit(2, "delay => '1 h', max_delay => '1 h'")
	c.holds("run_at = created_at + '1 h' FROM jobs")
	c.edit(3, "delay => '1 h', max_delay => '1 microsecond'")
	c.gets(single, id)
	c.hasEdit(id, 3)
}

func TestAnEditDuringARunGetsOneMoreRun(t *testing.T) {
	c := start(t)
	first := c.edit(1, atOnce)
	claim := c.begin("READ COMMITTED")
	claim.gets(single, first)
	edited := claim.blocks(c, editCall(2, atOnce))
	claim.do("COMMIT")
	second := edited()
	require.Equal(t, second, fmt.Sprint(c.edit(3, atOnce)))
	c.hasEdit(first, 1)
	runs := c.drain(single)
	require.Equal(t, "["+second+"]", fmt.Sprint(runs))
	c.hasEdit(runs[0], 3)
}

func TestAJobDoesNotStartWhileAnEditIsUncommitted(t *testing.T) {
	c := start(t)
	id := c.edit(1, "run_at => now() + '1 h'")
	c.holds("retry_job($1)", id)
	editor := c.begin("READ COMMITTED")
	editor.edit(2, atOnce)
	c.gets(single)
	editor.do("ROLLBACK")
	c.gets(single, id)
	c.hasEdit(id, 1)
}

func TestConcurrentEditorsDoNotDeadlock(t *testing.T) {
	t.Parallel()
	for _, while := range []string{"pending", "unfinished"} {
		t.Run(while, func(t *testing.T) {
			c := start(t)
			var editors errgroup.Group
			for _, docs := range []string{"{a,b,c}", "{c,b,a}", "{b,b}", "{c,a}"} {
				editor := c.another()
				editors.Go(func() (err error) {
					for n := 0; n < 25 && err == nil; n++ {
						err = editor.try(`SELECT enqueue_jobs(jsonb_agg(jsonb_build_object('kind', 'k', 'unique_key', doc,
							'unique_while', $2::text, 'on_duplicate', 'replace', 'delay', '1 h'))) FROM unnest($1::text::text[]) doc`, docs, while)
					}
					return err
				})
			}
			require.NoError(t, editors.Wait())
			c.holds("count(*) = 3 FROM jobs")
		})
	}
}

func TestTwoEditorsThatWaitedForAReaderGoOneAfterTheOther(t *testing.T) {
	c := start(t)
	id := c.edit(1, atOnce)
	duplicate := c.begin("READ COMMITTED")
	duplicate.enqueue("unique_key => 'doc'")
	first := c.another()
	firstDone := duplicate.blocks(first, editCall(2, atOnce))
	secondDone := c.sees(first, c.another(), editCall(3, atOnce))
	duplicate.do("COMMIT")
	require.Equal(t, []string{fmt.Sprint(id), fmt.Sprint(id)}, []string{firstDone(), secondDone()})
}

func TestOfSeveralEditsInOneBatchTheLastWins(t *testing.T) {
	c := start(t)
	c.do(`SELECT enqueue_jobs(jsonb_agg(jsonb_build_object('kind', 'k', 'unique_key', 'doc', 'on_duplicate', 'replace', 'args', n)))
		FROM generate_series(1, 3) n`)
	require.Equal(t, []string{"3"}, list[string](c, "SELECT args::text FROM jobs"))
}

func TestAReplaceLeavesAJobThatHasStarted(t *testing.T) {
	c := start(t)
	id := c.enqueue("'1'", "unique_key => 'doc'")
	c.gets(single, id)
	c.write("fail_job", id, "'boom'")
	require.Equal(t, id, c.enqueue("'2'", "unique_key => 'doc'", "on_duplicate => 'replace'"))
	c.holds("args = '1' FROM jobs")
}

func TestAnEditPostponesAParkedJob(t *testing.T) {
	c := start(t)
	c.limit(fair)
	first := c.enqueue()
	id := c.edit(1, atOnce)
	c.gets(single, first)
	c.edit(2, "delay => '1 h'")
	require.Empty(t, c.work(single))
	c.edit(3, atOnce)
	c.gets(single, id)
}

func TestAReplaceCannotTouchTheJobOfAnotherQueue(t *testing.T) {
	c := start(t)
	id := c.edit(1, "queue => 'theirs'")
	c.as("producer", "ours").refuses("42501", "no producer access", editCall(2, "queue => 'ours'"))
	c.hasEdit(id, 1)
}

func TestBadControlsAreRefusedByName(t *testing.T) {
	c := start(t)
	c.refuses("22023", "keep or replace", "enqueue_job('k', unique_key => 'u', on_duplicate => 'merge')")
	c.refuses("22023", "needs a unique_key", "enqueue_job('k', on_duplicate => 'replace')")
	c.refuses("22023", "max_delay", "enqueue_job('k', max_delay => '-1 s')")
	c.refuses("22023", "start_by", "enqueue_job('k', start_by => 'infinity')")
	c.refuses("22023", "a tag", "enqueue_job('k', tags => '{a,NULL}')")
	c.refuses("22023", "a tag", `enqueue_job('k', tags => '{""}')`)
	c.refuses("22023", "bad tags", `enqueue_jobs('[{"kind": "k", "tags": 7}]')`)
	c.refuses("54000", "the limit is 16", "enqueue_job('k', tags => ARRAY(SELECT generate_series(1, 17)::text))")
	c.holds("NOT EXISTS (TABLE jobs)")
}

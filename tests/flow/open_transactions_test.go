package flow

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnOpenProducerThatHoldsADependentHoldsUpNoEnd(t *testing.T) {
	t.Parallel()
	for end, want := range map[string]string{
		"finish_job(id, epoch)":                          "pending waiting",
		"finish_jobs(ARRAY[id], ARRAY[epoch])":           "pending waiting",
		"fail_job(id, epoch, 'boom', permanent => true)": "cancelled cancelled",
		"cancel_job(id)":                                 "cancelled cancelled",
	} {
		t.Run(end, func(t *testing.T) {
			c := start(t)
			c.do("SET lock_timeout = '2s'")
			a, b := c.enqueue(), c.enqueue()
			sum, free := c.enqueue(after(a, b), "queue => 'sums'"), c.enqueue(after(a, b), "queue => 'sums'")
			c.gets(batch, a, b)
			producer := c.begin("READ COMMITTED")
			report := producer.enqueue(after(sum))

			for _, part := range []int64{a, b} {
				c.do("SELECT "+end+" FROM live_job WHERE id = $1", part)
			}
			c.holds("count(*) = 2 FROM ended_job WHERE id IN ($1, $2)", a, b)
			c.holds("state <> 'waiting' FROM jobs WHERE id = $1", free)
			unrelated := c.enqueue()
			c.gets(batch, unrelated)
			c.are("waiting", sum)

			producer.do("COMMIT")
			c.await("(SELECT count(*) FROM " + batch + ") = 0 AND NOT EXISTS (SELECT FROM uncounted_dependency)")
			c.are(want, sum, report)
		})
	}
}

func TestAHeldDependentCostsOtherCallsLittleAndHoldsBackNoOtherDependent(t *testing.T) {
	c := start(t)
	parts := c.many(2000, `{"kind": "k"}`)
	sum := c.enqueue(after(parts...), "queue => 'sums'")
	c.many(1500, fmt.Sprintf(`{"kind": "k", "queue": "others", "depends_on": [%d]}`, parts[0]))
	producer := c.begin("READ COMMITTED")
	producer.enqueue(after(sum))
	c.do("SELECT finish_jobs(array_agg(job_id), array_agg(epoch)) FROM " + batch)
	require.Equal(t, 1, c.count("jobs WHERE state = 'waiting'"))

	const idle = "SELECT count(*) FROM claim_job('w', 'idle')"
	c.do(idle)
	c.do("BEGIN")
	require.Less(t, c.pages(idle), 100)
	c.holds("NOT queue_busy('idle') AND pg_current_xact_id_if_assigned() IS NULL")
	c.do("COMMIT")
	c.holds("NOT bool_or(more) FROM maintain()")

	producer.do("COMMIT")
	c.gets("claim_jobs('w', 'sums')", sum)
}

func TestAJobThatIsCancelledAndRetriedForgetsWhatItMissed(t *testing.T) {
	c := start(t)
	a, b := c.enqueue(), c.enqueue()
	child := c.enqueue(after(a, b))
	c.gets(byID(a), a)
	producer := c.begin("READ COMMITTED")
	producer.enqueue(after(child))
	c.write("finish_job", a)
	producer.do("COMMIT")
	c.holds("cancel_job($1) AND retry_job($1)", child)

	c.do("SELECT maintain()")
	c.are("waiting", child)
	c.end(b, "done")
	c.are("pending", child)
}

func TestAJobThatIsRetriedBeforeItsDependentsWereToldTellsThemWhenItEndsAgain(t *testing.T) {
	c := start(t)
	parent := c.enqueue()
	child := c.enqueue(after(parent))
	other := c.begin("READ COMMITTED")
	other.do("SELECT FROM dependency FOR UPDATE") // as a finish that has its turn does
	c.end(parent, "failed")
	c.holds("retry_job($1)", parent)
	other.do("COMMIT")

	c.do("SELECT maintain()")
	c.are("waiting", child)
	c.end(parent, "done")
	c.are("pending", child)
}

func TestAClaimOnALimitedQueueThatWaitsForAPauseObeysIt(t *testing.T) {
	c := start(t)
	c.limit("max_running => 1")
	id := c.enqueue()
	c.do("BEGIN; SELECT pause_queue('default')")
	claimed := c.blocks(c.another(), "SELECT count(*) FROM "+single)
	c.holds("cancel_job($1) AND retry_job($1)", id)
	c.do("COMMIT")
	require.Equal(t, "0", claimed())
}

func TestOverlappingDuplicatesDoNotKeepClaimsOffAJob(t *testing.T) {
	c := start(t)
	job := c.enqueue(unique("K", "pending"), "run_at => now() - interval '1 s'")
	first, second := c.begin("READ COMMITTED"), c.begin("READ COMMITTED")
	require.Equal(t, job, first.enqueue(unique("K", "pending")))
	require.Equal(t, job, second.enqueue(unique("K", "pending")), "no claim has asked for it yet")
	first.do("COMMIT; BEGIN")
	c.gets(batch)

	next := first.enqueue(unique("K", "pending"))
	require.NotEqual(t, job, next)
	first.do("COMMIT; BEGIN")
	second.do("COMMIT; BEGIN")
	require.Equal(t, next, first.enqueue(unique("K", "pending")))
	require.Equal(t, next, second.enqueue(unique("K", "pending")))
	c.gets(batch, job)
}

func TestAClaimThatIsRolledBackCostsAJobNotItsKey(t *testing.T) {
	c := start(t)
	job := c.enqueue(unique("K", "pending"), "run_at => now() - interval '1 s'")
	other := c.begin("READ COMMITTED")
	other.gets(batch, job)
	c.gets(batch)
	other.do("ROLLBACK")
	require.Equal(t, job, c.enqueue(unique("K", "pending")))
}

func TestAClaimWaitsForItsQueueNoLongerThanItsLease(t *testing.T) {
	c := start(t)
	c.enqueue()
	c.begin("READ COMMITTED").limit("max_running => 1")
	require.Equal(t, "55P03", code(c.try("SELECT claim_job('w', lease => '100 ms')")))
}

func TestARetryAndAnEnqueueOfItsKeyAndDependencyDoNotDeadlock(t *testing.T) {
	c := start(t)
	parent := c.enqueue()
	job := c.enqueue(after(parent), "unique_key => 'K'")
	c.holds("cancel_job($1)", job)

	c.do("BEGIN")
	c.enqueue(after(parent)) // stops the retry at the dependency
	retrier := c.another()
	retried := c.blocks(retrier, "retry_job($1)", job)
	enqueued := c.sees(retrier, c.another(), "enqueue_job('k', unique_key => 'K', "+after(parent)+")")
	c.do("COMMIT")
	require.Equal(t, fmt.Sprint("true ", job), retried()+" "+enqueued())
}

func TestCancelJobsLocksInTheOrderOfIDs(t *testing.T) {
	c := start(t)
	low, high := c.enqueue(), c.enqueue()
	c.do("BEGIN")
	c.enqueue(after(low))
	cancelled := c.blocks(c.another(), "cancel_jobs($1)", []int64{high, low})
	c.enqueue(after(high))
	c.do("COMMIT")
	require.Equal(t, fmt.Sprintf("{%d,%d}", low, high), cancelled())
}

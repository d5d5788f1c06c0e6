package sweep

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// A transaction gets its id when it first writes or locks a row, even at a savepoint that is rolled back.
func TestG11ACallOverALimitIsRefusedBeforeItTouchesARow(t *testing.T) {
	const (
		ids   = "array_fill(:running::bigint, '{1000000}')"
		kinds = "array_fill('mine'::text, '{1000000}')"
		long  = "repeat('x', 2000000)"
		large = "jsonb_build_object('k', " + long + ")"
	)
	s := newSite(t, testdb.URL(t), nil)
	s.do("SELECT nextval('job_id_seq')") // which would give an id to the first transaction that calls it
	for _, call := range []string{
		"enqueue_job(" + long + ")",
		"enqueue_job('k', " + large + ")",
		"enqueue_job('k', metadata => " + large + ")",
		"enqueue_job('k', queue => " + long + ")",
		"enqueue_job('k', unique_key => " + long + ")",
		"enqueue_job('k', concurrency_key => " + long + ")",
		"enqueue_job('k', depends_on => " + ids + ")",
		"enqueue_job('k', max_attempts => 1000001)",
		"enqueue_job('k', delay => '1001 years')",
		"enqueue_jobs(to_jsonb(array_fill(1, '{10001}')))",
		"enqueue_each('k', to_jsonb(array_fill(1, '{10001}')))",
		"claim_job(" + long + ")",
		"claim_job('w', lease => '25 h')",
		"claim_job('w', kinds => " + kinds + ")",
		"claim_job('w', kinds => " + kinds + ", job_id => :pending)",
		"claim_jobs('w', max_jobs => 10001)",
		"next_due(kinds => " + kinds + ")",
		"queue_busy(kinds => " + kinds + ")",
		"renew_jobs(" + ids + ", " + ids + ")",
		"finish_jobs(" + ids + ", " + ids + ")",
		"finish_jobs('{:running}', '{:epoch}', ARRAY[" + large + "])",
		"finish_job(:running, :epoch, " + large + ")",
		"checkpoint_job(:running, :epoch, " + large + ")",
		"checkpoint_jobs('{:running}', '{:epoch}', ARRAY[" + large + "])",
		"save_step(:running, :epoch, " + long + ")",
		"save_step(:running, :epoch, 's', " + large + ")",
		"save_steps(" + ids + ", " + ids + ", " + kinds + ")",
		"save_steps('{:running}', '{:epoch}', '{s}', ARRAY[" + large + "])",
		"set_step_results(" + ids + ", " + kinds + ", array_fill('1'::jsonb, '{1000000}'))",
		"set_step_results('{:running}', '{first}', ARRAY[" + large + "])",
		"step_key(:running, :epoch, " + long + ")",
		"await_timer(:running, :epoch, 's', '1001 years')",
		"await_signal(:running, :epoch, 's', " + long + ")",
		"await_signal(:running, :epoch, 's', 'go', '1001 years')",
		"await_children(:running, :epoch, " + long + ")",
		"send_signal(:running, " + long + ")",
		"send_signal(:running, 'go', " + large + ")",
		"send_signal(:running, 'go', unique_key => " + long + ")",
		"find_jobs(max_jobs => 10001)",
		"set_schedule(" + long + ", 'k', every => '1 h')",
		"set_schedule('s', 'k', cron => " + long + ")",
		"set_schedule('s', 'k', every => '3661 days')",
		"set_retention('default', 'done', '1001 years')",
	} {
		s.do("BEGIN; SAVEPOINT before")
		_, err := s.conn.Exec(t.Context(), "SELECT "+s.subjects.Replace(call))
		assert.ErrorContains(t, err, "SQLSTATE 54000", call)
		s.do("ROLLBACK TO before")
		assert.True(t, testdb.Get[bool](t, s.conn, "SELECT pg_current_xact_id_if_assigned() IS NULL"), call)
		s.do("ROLLBACK")
	}
}

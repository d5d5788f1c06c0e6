package contract

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

const declineShortcuts = `
	CREATE OR REPLACE FUNCTION fenceq.has_plain_grant(access text, queue text) RETURNS boolean RETURN false;
	CREATE OR REPLACE FUNCTION fenceq.add_plain_job(spec fenceq.new_job) RETURNS bigint RETURN NULL::bigint;
	CREATE OR REPLACE FUNCTION fenceq.pick_plain_jobs(queue text, kinds text[], max_jobs int) RETURNS tid[] RETURN NULL::tid[];
	CREATE OR REPLACE FUNCTION fenceq.add_new_step(job tid, step text, result jsonb, saved_before int) RETURNS timestamptz RETURN NULL::timestamptz;
	CREATE OR REPLACE FUNCTION fenceq.finish_plain_job(job_id bigint, epoch bigint, result jsonb) RETURNS boolean RETURN false`

// everyRow prints every column of every job, so a column that a shortcut forgets shows. Of times
// and epochs it says only whether they are set.
const everyRow = `
	SELECT regexp_replace(j, '"\d{4}-[^"]*"|\d{16}|"ended_by": "\d+"', 'set', 'g')
	FROM (SELECT id, to_jsonb(l)::text || (run_at > now()) FROM live_job l
	      UNION ALL SELECT id, to_jsonb(e)::text FROM ended_job e
	      UNION ALL SELECT job_id, to_jsonb(s)::text FROM saved_step s
	      UNION ALL SELECT job_id, to_jsonb(c)::text FROM past_claim c) AS r (id, j) ORDER BY id, 1`

func TestTheShortcutsAgreeWithTheGeneralPaths(t *testing.T) {
	short := start(t)
	general := connect(t, testdb.URL(t))
	general.do(declineShortcuts)
	short.do("SET track_functions = 'pl'; BEGIN")
	general.do("BEGIN")

	const oldest = " FROM (SELECT id, epoch, steps FROM live_job WHERE lease_until > clock_timestamp() ORDER BY id LIMIT 1) j"
	calls := []string{
		`enqueue_job('k')`,
		`enqueue_job('k', '{"a": 1}', max_attempts => 2, metadata => '{"m": 1}', run_regardless => true)`,
		`enqueue_job('k', unique_key => 'u', unique_while => 'unfinished')`,
		`enqueue_job('k', NULL, 'later', delay => '1 h', priority => 3, concurrency_key => 'c')`,
		`count(*) FROM claim_job('w', lease => '1 h')`,
		`count(*) FROM claim_job('w', 'later')`,
		`array_agg(job_id) FROM claim_jobs('w', lease => '1 h', kinds => '{k}', max_jobs => 3)`,
		`array_agg(job_id) FROM claim_jobs('w', lease => '1 h', kinds => '{x,y}')`,
		`count(finish_job(id, epoch))` + oldest,
		`count(finish_job(id, epoch, '{"r": 1}'))` + oldest,
		`count(checkpoint_job(id, epoch, '1')), count(fail_job(id, epoch, 'boom', '0'))` + oldest,
		`count(save_step(id, epoch, 'step' || coalesce(steps, 0), '1', steps))` + oldest,
		`count(expire_lease(id))` + oldest,
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		call := fmt.Sprintf("SELECT c::text FROM (SELECT %s) c", calls[random.IntN(len(calls))])
		require.Equal(t, get[string](general, call), get[string](short, call), call)
	}
	assert.Equal(t, list[string](general, everyRow), list[string](short, everyRow))

	for shortcut, fallback := range map[string]string{
		"add_plain_job": "insert_jobs", "pick_plain_jobs": "pick_in_line", "finish_plain_job": "move_to_history",
		"add_new_step": "add_step",
	} {
		assert.True(t, short.is("pg_stat_get_xact_function_calls($1::text::regproc) > coalesce(pg_stat_get_xact_function_calls($2::text::regproc), 0)",
			shortcut, fallback), "%s was never taken", shortcut)
	}
}

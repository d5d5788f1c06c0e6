package flow

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var modes = []string{"pending", "unfinished", "retained"}

func unique(key, mode string) string {
	return fmt.Sprintf("unique_key => '%s', unique_while => '%s'", key, mode)
}

func TestAKeyIsHeldAsLongAsItsModeSays(t *testing.T) {
	c := start(t)
	for _, stage := range []struct {
		name, heldBy string
		reach        func(id int64)
	}{
		{"new", "pending unfinished retained", func(int64) {}},
		{"running", "unfinished retained", func(id int64) { c.gets(byID(id), id) }},
		{"retrying", "unfinished retained", func(id int64) { c.do("SELECT fail_job(job_id, epoch, 'boom') FROM " + byID(id)) }},
		{"done", "retained", func(id int64) { c.end(id, "done") }},
		{"failed", "retained", func(id int64) { c.end(id, "failed") }},
		{"cancelled unclaimed", "retained", func(id int64) { c.holds("cancel_job($1)", id) }},
		{"retried by hand", "pending unfinished retained", func(id int64) { c.holds("retry_job($1)", c.end(id, "failed")) }},
		{"pruned", "", func(id int64) { c.age("8 days", c.end(id, "done")); c.prune() }},
	} {
		for _, mode := range modes {
			k := stage.name + " " + mode
			holder := c.enqueue(unique(k, mode))
			stage.reach(holder)
			// The holder's mode counts, and the queue does not.
			next := c.enqueue(unique(k, "unfinished"), "queue => 'other'")
			require.Equal(t, strings.Contains(stage.heldBy, mode), next == holder, k)
		}
	}
}

func TestABatchReportsDuplicatesInInputOrder(t *testing.T) {
	c := start(t)
	c.enqueue("unique_key => 'held'")
	c.do(`CREATE TABLE added AS SELECT * FROM enqueue_jobs('[
		{"kind": "k", "unique_key": "z", "args": {"n": 1}}, {"kind": "k", "unique_key": "held", "args": {"n": 2}},
		{"kind": "other", "unique_key": "z", "args": {"n": 3}}, {"kind": "k", "unique_key": "z", "args": {"n": 4}},
		{"kind": "k", "args": {"n": 5}}]') WITH ORDINALITY`)
	require.Equal(t, []string{"f z 1", "t held", "f z 3", "t z 1", "f 5"}, list[string](c, `
		SELECT concat_ws(' ', a.duplicate, j.unique_key, j.args ->> 'n') FROM added a JOIN jobs j ON j.id = a.job_id ORDER BY a.ordinality`))
	c.holds("count(*) = 4 FROM jobs")
}

func TestRacingProducersMakeOneJob(t *testing.T) {
	c := start(t)
	other := c.another()
	for _, mode := range modes {
		for _, history := range []string{"new key", "used key"} {
			for _, end := range []string{"COMMIT", "ROLLBACK"} {
				k := mode + " " + history + " " + end
				if history == "used key" {
					c.end(c.enqueue(unique(k, "unfinished")), "done")
				}
				c.do("BEGIN")
				first := c.enqueue(unique(k, mode))
				second := c.blocks(other, "enqueue_job('k', "+unique(k, mode)+")")
				c.do(end)
				require.Equal(t, end == "COMMIT", second() == fmt.Sprint(first), k)
				c.holds("count(*) = 1 FROM jobs WHERE unique_key = $1 AND state = 'pending'", k)
			}
		}
	}
	old := c.begin("REPEATABLE READ")
	c.enqueue("unique_key => 'late'")
	require.Equal(t, "40001", code(old.try("SELECT enqueue_job('k', unique_key => 'late')")))
}

func TestBatchesWithKeysInOppositeOrderDoNotDeadlock(t *testing.T) {
	c := start(t)
	added := func(keys string) string {
		return `SELECT count(*) FILTER (WHERE NOT duplicate) FROM enqueue_jobs((
			SELECT jsonb_agg(jsonb_build_object('kind', 'k', 'unique_key', k)) FROM unnest('` + keys + `'::text[]) k))`
	}
	c.do("BEGIN")
	c.enqueue("unique_key => 'a'")
	other := c.blocks(c.another(), added("{c,b,a}"))
	c.holds("(" + added("{a,b,c}") + ") = 2")
	c.do("COMMIT")
	require.Equal(t, "0", other())
}

func TestARetryIsRefusedWhileAnotherJobHoldsTheKey(t *testing.T) {
	c := start(t)
	for _, mode := range modes[:2] {
		a := c.end(c.enqueue(unique(mode, mode)), "failed")
		c.do("BEGIN")
		b := c.enqueue(unique(mode, mode))
		retried := c.blocks(c.another(), "retry_job($1)", a)
		c.do("COMMIT")
		require.Equal(t, "false", retried())
		c.are("failed pending", a, b)

		c.end(b, "done")
		c.do("BEGIN")
		c.holds("retry_job($1)", a)
		duplicate := c.blocks(c.another(), "enqueue_job('k', "+unique(mode, mode)+")")
		c.do("COMMIT")
		require.Equal(t, fmt.Sprint(a), duplicate())
	}
}

func TestThreeChangesDuringARunMakeOneMoreRunThatSeesTheLast(t *testing.T) {
	c := start(t)
	c.do(`CREATE TABLE doc (version int PRIMARY KEY);
		CREATE FUNCTION reindex() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN PERFORM fenceq.enqueue_job('k', unique_key => 'K', unique_while => 'pending'); RETURN NULL; END $$;
		CREATE TRIGGER reindex AFTER INSERT OR UPDATE ON doc EXECUTE FUNCTION reindex();
		INSERT INTO doc VALUES (0)`)
	writer := c.another()
	running := get[int64](c, "job_id FROM "+single)
	writer.do("UPDATE doc SET version = 1")
	writer.do("UPDATE doc SET version = 2")
	writer.do("BEGIN; UPDATE doc SET version = 3")
	c.write("finish_job", running)
	c.getsNone()
	writer.do("COMMIT")

	// A change that comes during the claim is too late for that run, and gets its own.
	c.do("BEGIN")
	next := get[int64](c, "job_id FROM "+batch)
	c.holds("version = 3 AND (SELECT count(*) FROM jobs) = 2 FROM doc")
	enqueued := c.blocks(writer, "enqueue_job('k', "+unique("K", "pending")+")")
	c.do("COMMIT")
	c.holds("state = 'pending' AND id > $2 FROM jobs WHERE id::text = $1", enqueued(), next)
}

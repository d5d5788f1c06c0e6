package contract

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

const (
	unfenced  = "QF003"
	anyEffect = "INSERT INTO effects VALUES (0, 'x')"
)

func (c *client) guard(table, each, roles string) {
	c.do("CREATE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON " + table +
		" FOR EACH " + each + " EXECUTE FUNCTION fenceq.require_fence(" + roles + ")")
}

func guarded(t *testing.T) *client {
	c := start(t)
	c.guard("effects", "STATEMENT", "")
	return c
}

// outcome is the statement's SQLSTATE, or "ok".
func (c *client) outcome(sql string, args ...any) string {
	if err := c.try(sql, args...); err != nil {
		return pgError(err).Code
	}
	return "ok"
}

func TestG12AGuardedTableTakesWritesOnlyAfterAnAcceptedFence(t *testing.T) {
	c := guarded(t)
	for _, sql := range []string{anyEffect, "UPDATE effects SET value = ''", "DELETE FROM effects"} {
		assert.Equal(t, unfenced, c.outcome(sql), sql)
	}
	refusal := pgError(c.try(anyEffect))
	assert.Equal(t, "INSERT on effects in a transaction that has not passed the fence", refusal.Message)
	assert.Contains(t, refusal.Hint, "fenceq.finish_job")

	for _, w := range writes {
		cl := c.running()
		c.do("BEGIN")
		c.expect("accepted", w, cl)
		assert.Equal(t, "ok", c.outcome(anyEffect), w)
		c.do("COMMIT")
		assert.Equal(t, unfenced, c.outcome(anyEffect), "the mark ends with the transaction: %s", w)
	}
	cl := c.running()
	assert.Equal(t, "ok", c.outcome("INSERT INTO effects SELECT id, 'x' FROM finish_job($1, $2) id", cl.ID, cl.Epoch))
}

func TestG12TheGuardCatchesWhatEscapesTheFence(t *testing.T) {
	a := guarded(t)
	b := a.another()
	for name, escape := range map[string]func(live, stale claim) string{
		"a write on another connection": func(live, _ claim) string {
			a.do("BEGIN")
			a.expect("accepted", finish, live)
			return b.outcome(anyEffect)
		},
		"a fence in autocommit": func(live, _ claim) string {
			a.expect("accepted", finish, live)
			return a.outcome(anyEffect)
		},
		"a refusal caught at a savepoint": func(_, stale claim) string {
			a.do("BEGIN; SAVEPOINT s")
			a.expect("expired", finish, stale)
			return a.outcome("ROLLBACK TO s; " + anyEffect)
		},
		"a fence that is rolled back to a savepoint": func(live, _ claim) string {
			a.do("BEGIN; SAVEPOINT s")
			a.expect("accepted", finish, live)
			return a.outcome("ROLLBACK TO s; " + anyEffect)
		},
		"a fence in a CTE that nothing reads": func(_, stale claim) string {
			return a.outcome("WITH fence AS (SELECT finish_job($1, $2)) "+anyEffect, stale.ID, stale.Epoch)
		},
		"a fence in a join that is never evaluated": func(_, stale claim) string {
			return a.outcome("INSERT INTO effects SELECT 0, 'x' FROM (SELECT) one LEFT JOIN finish_job($1, $2) ON false", stale.ID, stale.Epoch)
		},
		"check_job, which is no fence": func(live, _ claim) string {
			a.do("BEGIN")
			a.expect("accepted", check, live)
			return a.outcome(anyEffect)
		},
		"a batch of no jobs": func(_, _ claim) string {
			return a.outcome("BEGIN; SELECT finish_jobs('{}', '{}'); " + anyEffect)
		},
	} {
		live, stale := a.running(), a.running()
		a.expire(stale.ID)
		assert.Equal(t, unfenced, escape(live, stale), name)
		a.do("ROLLBACK")
	}
	assert.Empty(t, a.effects(0))
}

func TestG12ABatchPassesTheGuardOnlyIfEveryVerdictIsAccepted(t *testing.T) {
	c := guarded(t)
	for _, call := range []string{"renew_jobs($1, $2)", "finish_jobs($1, $2)", "checkpoint_jobs($1, $2, '{1,2}')", "save_steps($1, $2, '{a,b}')"} {
		earlier, live, stale := c.running(), c.running(), c.running()
		c.expire(stale.ID)
		c.do("BEGIN")
		c.expect("accepted", finish, earlier)
		c.do("SELECT FROM "+call, []int64{live.ID, stale.ID}, []int64{live.Epoch, stale.Epoch})
		assert.Equal(t, unfenced, c.outcome(anyEffect), call)
		c.do("ROLLBACK")
	}
}

func TestG12TheGuardCoversCopyAndPartitions(t *testing.T) {
	c := start(t)
	c.do(`CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE one PARTITION OF parted FOR VALUES IN (1)`)
	c.guard("effects", "STATEMENT", "")
	c.guard("parted", "ROW", "")
	c.do("CREATE TABLE two PARTITION OF parted FOR VALUES IN (2)")
	copyTo := func(table, row string) error {
		_, err := c.conn.PgConn().CopyFrom(t.Context(), strings.NewReader(row), "COPY "+table+" FROM STDIN")
		return err
	}
	rows := map[string]string{"effects": "0\tx\n", "parted": "1\n", "one": "1\n", "two": "2\n"}
	for table, row := range rows {
		assert.Equal(t, unfenced, pgError(copyTo(table, row)).Code, table)
	}
	cl := c.running()
	c.do("BEGIN")
	c.expect("accepted", finish, cl)
	for table, row := range rows {
		assert.NoError(t, copyTo(table, row), table)
	}
}

func TestG12TheGuardCanNameRoles(t *testing.T) {
	c := start(t)
	group, _ := testdb.Role(t, c.url)
	member, memberURL := testdb.Role(t, c.url)
	other, otherURL := testdb.Role(t, c.url)
	c.do("GRANT ALL ON effects TO PUBLIC; GRANT " + group + " TO " + member)
	c.guard("effects", "STATEMENT", "'"+group+"'")

	assert.Equal(t, unfenced, connect(t, memberURL).outcome(anyEffect), "it needs no access to fenceq to be refused")
	assert.Equal(t, "ok", connect(t, otherURL).outcome(anyEffect))
	assert.Equal(t, "ok", c.outcome(anyEffect), "a superuser is no member")
	assert.Equal(t, unfenced, c.outcome("SET LOCAL ROLE "+group+"; "+anyEffect))

	c.do("DROP TRIGGER fenced ON effects")
	c.guard("effects", "STATEMENT", "'"+other+"x'")
	assert.ErrorContains(t, c.try(anyEffect), "names the role '"+other+"x', which does not exist")
}

func TestG12TheGuardLetsRowsThroughAsABeforeTrigger(t *testing.T) {
	c := start(t)
	c.do("CREATE TRIGGER fenced BEFORE INSERT OR DELETE ON effects FOR EACH ROW EXECUTE FUNCTION require_fence()")
	cl := c.running()
	c.do("BEGIN")
	c.expect("accepted", finish, cl)
	c.do("INSERT INTO effects VALUES (0, 'kept'), (0, 'gone'); DELETE FROM effects WHERE value = 'gone'")
	assert.Equal(t, []string{"kept"}, c.effects(0))
}

func TestG12TheMarkDoesNotPassToTheNextClientOfAPooler(t *testing.T) {
	c := guarded(t)
	url := testdb.PgBouncer(t, c.url, "default_pool_size = 1")
	worker, next := testdb.Connect(t, url), testdb.Connect(t, url)
	cl := c.running()
	_, err := worker.Exec(t.Context(), "BEGIN; SELECT fenceq.finish_job($1, $2); "+anyEffect+"; COMMIT",
		pgx.QueryExecModeSimpleProtocol, cl.ID, cl.Epoch)
	require.NoError(t, err)
	_, err = next.Exec(t.Context(), anyEffect, pgx.QueryExecModeSimpleProtocol)
	assert.Equal(t, unfenced, pgError(err).Code)
}

func TestWhatEscapesTheGuard(t *testing.T) {
	c := guarded(t)
	c.do(`CREATE TABLE parted (n int) PARTITION BY LIST (n); CREATE TABLE one PARTITION OF parted FOR VALUES IN (1)`)
	c.guard("parted", "STATEMENT", "")
	for _, sql := range []string{
		"SET LOCAL fenceq.fenced = on; " + anyEffect,
		"SET LOCAL session_replication_role = replica; " + anyEffect,
		"SELECT finish_job(job_id, epoch) FROM enqueue_job('another job') id, claim_job('w', job_id => id); " + anyEffect,
		"INSERT INTO one VALUES (1)",
		"TRUNCATE effects",
	} {
		assert.Equal(t, "ok", c.outcome(sql), sql)
	}
}

package dba

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

const validUUID = `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`

func TestEveryTableCanBePublishedAndRestoredWithoutItsRoles(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	assert.Empty(t, s.column(`
		SELECT relname::text FROM pg_class c WHERE relnamespace = 'fenceq'::regnamespace AND relkind = 'r'
		AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`))
	assert.Equal(t, []string{"role_access"}, s.column(`
		SELECT relname::text FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
		WHERE relnamespace = 'fenceq'::regnamespace AND relkind = 'r' AND atttypid::regtype::text LIKE 'reg%'`), "which stays empty")

	s.exec("CREATE PUBLICATION everything FOR ALL TABLES", "SELECT fenceq.set_queue_limits('mail', ordered => true)")
	s.deliver()
	s.finds()
}

func TestAFullRestoreNeedsNoRepairAndAHealthyDatabaseIsNotWritten(t *testing.T) {
	t.Parallel()
	old, s := migrated(t), empty(t)
	role, _ := old.role()
	s.restore(old.dump("-Fc"))
	s.finds()
	s.as(role).deliver()

	assert.Equal(t, "the schema is up to date\n", s.fenceq("migrate"))
	assert.Equal(t, "0\nt\n", s.psql("SELECT count(*) FROM fenceq.repair(); SELECT pg_current_xact_id_if_assigned() IS NULL;", "-1"))
}

func TestADumpOfTheSchemaAloneBecomesAWorkingQueue(t *testing.T) {
	t.Parallel()
	for name, repair := range map[string]func(site){
		"migrate":        func(s site) { s.fenceq("migrate") },
		"schema.Migrate": func(s site) { require.NoError(s.t, schema.Migrate(s.t.Context(), s.pool)) },
		"repair":         func(s site) { s.exec("SELECT fenceq.repair()") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, s := migrated(t), empty(t)
			role, _ := old.role()
			s.psql(old.dump("--schema-only"))
			s.finds("lost_records", "no_access")
			s.fenceq("grant", role, "producer")
			s.fenceq("grant", role, "worker")
			assert.True(t, s.as(role).mayEnqueue("mail"), "a grant works even before the repair")

			repair(s)

			s.finds()
			s.fenceq("migrate", "status", "--check")
			assert.Regexp(t, validUUID, s.as(role).deliver())
		})
	}
}

func TestADumpOfSchema18AloneIsUpgraded(t *testing.T) {
	t.Parallel()
	old, s := migrated(t), empty(t)
	old.fenceq("migrate", "down", "--to", "18")
	s.psql(old.dump("--schema-only"))
	assert.Contains(t, s.fenceq("migrate"), "applied 00019_")
	s.finds()
	s.deliver()
}

func TestARestoreWithoutPrivilegesIsClosedToPublicAndOpenedToItsRoles(t *testing.T) {
	t.Parallel()
	old, s := migrated(t), empty(t)
	role, _ := old.role()
	s.restore(old.dump("-Fc"), "--no-acl")
	s.finds("open_to_public", "missing_privilege")

	assert.Contains(t, s.fenceq("migrate"), "repaired open_to_public: PUBLIC may execute")

	s.finds()
	s.as(role).deliver()
	assert.False(t, s.as(role).mayEnqueue("other"))
}

func TestARestoreSucceedsWhereTheRolesDoNotExist(t *testing.T) {
	t.Parallel()
	old, s := migrated(t), empty(t)
	gone, _ := testdb.Role(t, old.url)
	old.fenceq("grant", gone, "worker")
	old.exec("SELECT fenceq.enqueue_job('k')")
	archive := old.dump("-Fc")
	old.exec("DROP OWNED BY "+gone, "DROP ROLE "+gone)
	owner, url := testdb.Role(t, s.url)
	s.exec("GRANT CREATE ON DATABASE " + s.pool.Config().ConnConfig.Database + " TO " + owner)
	s = open(t, url)

	s.exec("CREATE SCHEMA fenceq")
	s.restore(archive, "-1", "--no-owner", "--no-acl", "--schema=fenceq")

	s.finds("open_to_public", "stale_grant")
	s.fenceq("migrate")
	s.finds()
	assert.Equal(t, old.key("1"), s.key("1"))
}

func TestDataAloneIsRestoredIntoAMigratedDatabase(t *testing.T) {
	t.Parallel()
	old, s := migrated(t), empty(t)
	role, _ := old.role()
	old.exec("SELECT fenceq.enqueue_job('k')")
	s.fenceq("migrate")

	s.psql(old.dump("--data-only", "--exclude-table-data=fenceq.goose_db_version*", "--exclude-table-data=fenceq.public_object"))

	s.finds("lost_records", "missing_privilege")
	s.fenceq("migrate")
	s.finds()
	assert.Equal(t, old.key("1"), s.key("1"))
	s.as(role).deliver()
}

func TestAGrantFollowsARenameAndDoesNotOutliveItsRole(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	role, _ := s.role()
	renamed := role + "_renamed"
	s.exec("ALTER ROLE " + role + " RENAME TO " + renamed)
	s.as(renamed).deliver()
	s.finds("stale_grant")
	s.fenceq("migrate")
	s.finds()
	s.as(renamed).deliver()

	for _, drop := range []string{"DROP OWNED BY $", "DROP OWNED BY $; DROP ROLE $; CREATE ROLE $"} {
		s.fenceq("grant", renamed, "producer")
		s.exec(strings.ReplaceAll(drop, "$", renamed))
		s.deliver()
		s.finds("stale_grant")
		s.fenceq("migrate")
		s.finds()
		assert.False(t, s.as(renamed).mayEnqueue("mail"), drop)
	}
}

func TestARepairDoesNotGiveBackAccessThatWasRemovedOnPurpose(t *testing.T) {
	t.Parallel()
	check := func(s site, removed, kept string) {
		assert.Equal(s.t, []string{"stale_grant"}, s.column("SELECT finding FROM fenceq.repair() WHERE detail LIKE '%"+removed+", whose privileges were all revoked.'"))
		s.finds()
		assert.False(s.t, s.as(removed).mayEnqueue("mail"))
		s.as(kept).deliver()
	}
	t.Run("after a full restore", func(t *testing.T) {
		t.Parallel()
		old, s := migrated(t), empty(t)
		removed, _ := old.role()
		kept, _ := old.role()
		old.exec("DROP OWNED BY " + removed)
		s.psql(old.dump())
		check(s, removed, kept)
	})
	t.Run("from a grant of schema 18", func(t *testing.T) {
		t.Parallel()
		s := migrated(t)
		s.fenceq("migrate", "down", "--to", "18")
		removed, _ := s.role()
		kept, _ := s.role()
		s.psql(run(t, "", testdb.Fenceq(t), "migrate", "--print", "--from", "18"))
		s.exec("DROP OWNED BY " + removed)
		check(s, removed, kept)
	})
}

func TestRevokeSaysWhenNothingWasHeld(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	role, _ := s.role()
	assert.Equal(t, "revoked worker access from "+role+"\n", s.fenceq("revoke", role, "worker"))
	assert.Equal(t, role+" held no worker access\n", s.fenceq("revoke", role, "worker"))
}

func TestJobsWhoseIdsWereGivenOutTwiceCanEndAfterARepair(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	s.deliver()
	s.deliver()
	s.exec("ALTER SEQUENCE fenceq.job_id_seq RESTART", "SELECT fenceq.enqueue_job('again')")
	s.finds("sequence_behind", "duplicate_id")

	require.NoError(t, schema.Migrate(t.Context(), s.pool))

	s.finds()
	s.exec("SELECT fenceq.finish_job(job_id, epoch) FROM fenceq.claim_job('w')")
	assert.Equal(t, []string{"1 again done", "2 k done", "3 k done"}, s.column("SELECT concat_ws(' ', id, kind, state) FROM fenceq.jobs ORDER BY id"))
}

func TestAJobWhoseIdWasGivenOutTwiceInheritsNoStepsAfterARepair(t *testing.T) {
	t.Parallel()
	s := migrated(t)
	s.exec("SELECT fenceq.enqueue_job('k')",
		`SELECT fenceq.save_step(job_id, epoch, 'nap'), fenceq.send_signal(job_id, 'go'), fenceq.finish_job(job_id, epoch)
		 FROM fenceq.claim_job('w')`,
		"ALTER SEQUENCE fenceq.job_id_seq RESTART", "SELECT fenceq.enqueue_job('again')", "SELECT fenceq.repair()")

	assert.Equal(t, []string{"2"}, s.column("SELECT job_id::text FROM fenceq.steps"))
	assert.Equal(t, []string{"suspended"}, s.column("SELECT status FROM fenceq.claim_job('w'), fenceq.await_signal(job_id, epoch, 'nap', 'go')"))
}

func TestWorkflowsGoOnInARestoredDatabase(t *testing.T) {
	t.Parallel()
	s, restored := migrated(t), empty(t)
	const wait = "SELECT status || ' ' || coalesce(result, '0') FROM fenceq.claim_job('w'), fenceq.await_signal(job_id, epoch, 'wait', 'go')"
	s.exec("CREATE PUBLICATION everything FOR ALL TABLES", "SELECT fenceq.enqueue_job('k')", wait, "SELECT fenceq.send_signal(1, 'go', '7')")

	restored.psql(s.dump())

	restored.finds()
	assert.Equal(t, []string{"done 7"}, restored.column(wait))
}

func TestAnUpgradeKeepsOldKeysAndGrantsAndNewKeysAreUUIDs(t *testing.T) {
	t.Parallel()
	s, restored := migrated(t), empty(t)
	s.fenceq("migrate", "down", "--to", "18")
	role, worker := s.role()
	ids := s.column("SELECT fenceq.enqueue_job('k')::text FROM generate_series(1, 5)")
	keys := func(s site) (keys []string) {
		for _, id := range ids {
			keys = append(keys, s.key(id))
		}
		return keys
	}
	before := keys(s)

	s.psql(run(t, "", testdb.Fenceq(t), "migrate", "--print", "--from", "18"))
	worker.deliver()
	s.finds("stale_grant")
	s.fenceq("migrate")
	s.finds()

	restored.psql(s.dump())
	assert.Equal(t, before, keys(s))
	assert.Equal(t, before, keys(restored))
	for range 5 {
		assert.Regexp(t, validUUID, restored.as(role).deliver())
	}

	s.fenceq("migrate", "down", "--to", "18")
	assert.Equal(t, before, keys(s))
	s.as(role).deliver()
}

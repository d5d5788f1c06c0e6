package access

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

const (
	enqueueMine   = "SELECT fenceq.enqueue_job('k', queue => 'mine')"
	enqueueTheirs = "SELECT fenceq.enqueue_job('k', queue => 'theirs')"
)

func TestAGrantReplacesItsQueuesAndARevokeLeavesOtherAccess(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.role("producer", "reader")
	w.owner.do("SELECT grant_access($1::text::regrole, 'producer', '{theirs}')", s.name)
	assert.Equal(t, []string{denied, ""}, []string{s.try(enqueueMine), s.try(enqueueTheirs)})
	w.owner.do("SELECT grant_access($1::text::regrole, 'producer')", s.name)
	assert.Equal(t, []string{"", ""}, []string{s.try(enqueueMine), s.try(enqueueTheirs)})

	w.owner.do("SELECT revoke_access($1::text::regrole, 'producer')", s.name)
	assert.Equal(t, denied, s.try(enqueueMine))
	assert.Empty(t, s.try(w.claims["mine"].Replace("SELECT get_job($job)")))
	w.owner.do("SELECT revoke_access($1::text::regrole, 'reader')", s.name)
	w.admin.do("DROP ROLE " + s.name) // refused while it holds any privilege

	for _, args := range []string{"NULL, 'worker'", "'pg_monitor', 'admin'", "'pg_monitor', 'worker', '{}'", `'pg_monitor', 'worker', '{""}'`} {
		assert.Equal(t, "22023", w.owner.try("SELECT grant_access("+args+")"), args)
	}
}

func TestAPlainGrantOfEveryFunctionOpensNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, worker := w.role(), w.role("worker")
	w.owner.do("GRANT USAGE ON SCHEMA fenceq TO " + s.name + "; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA fenceq TO " + s.name)
	for _, call := range []string{enqueueMine, "SELECT grant_access('" + s.name + "', 'operator')", "SELECT revoke_access('" + worker.name + "', 'worker')"} {
		assert.Equal(t, denied, s.try(call), call)
	}
}

func TestOnlyTheOwnerMayUpgradeSoNoFunctionRunsAsASuperuser(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const lastStep = "SELECT fenceq.publish('{worker}', 'next_due')"
	assert.Equal(t, "55000", w.admin.try(lastStep))
	assert.Empty(t, w.admin.try("SET LOCAL ROLE "+w.owner.name+"; "+lastStep))
}

func TestARoleNameStaysText(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	name := pgx.Identifier{`a"; %s ` + w.owner.name}.Sanitize()
	w.admin.do("CREATE ROLE " + name)
	w.owner.do("SELECT grant_access($1::text::regrole, 'producer')", name)
	assert.Empty(t, w.admin.try("SET LOCAL ROLE "+name+"; "+enqueueMine))
}

func TestTheRoleThatCountsIsTheOneSetElseTheOneLoggedIn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	group, member := w.role("producer"), w.role()
	assert.Equal(t, denied, w.admin.try("SET LOCAL ROLE "+group.name+"; "+enqueueTheirs), "SET ROLE gives up a superuser's access")
	assert.Equal(t, denied, member.try(enqueueMine))
	w.admin.do("GRANT " + group.name + " TO " + member.name)
	assert.Empty(t, member.try(enqueueMine), "access is inherited")

	// In a SECURITY DEFINER trigger, its owner needs the function and the session's role needs the queue.
	user := w.role()
	w.admin.do("CREATE SCHEMA app AUTHORIZATION " + group.name)
	group.do(`CREATE TABLE app.orders (id int);
		CREATE FUNCTION app.placed() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
		AS $$ BEGIN PERFORM fenceq.enqueue_job('k', queue => 'mine'); RETURN NULL; END $$;
		CREATE TRIGGER placed AFTER INSERT ON app.orders EXECUTE FUNCTION app.placed();
		GRANT USAGE ON SCHEMA app TO PUBLIC; GRANT INSERT ON app.orders TO PUBLIC`)
	assert.Equal(t, denied, user.try("INSERT INTO app.orders VALUES (1)"))
	w.owner.do("SELECT grant_access($1::text::regrole, 'producer', '{mine}')", user.name)
	assert.Empty(t, user.try("INSERT INTO app.orders VALUES (1)"))
}

func TestGrantsSurviveAnUpgradeThatRecreatesAFunction(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	worker, producer := w.role("worker"), w.role("producer")
	definition := w.owner.texts("SELECT pg_get_functiondef('next_due'::regproc)")[0]
	w.owner.do("DROP FUNCTION next_due; " + definition + "; SELECT publish('{worker}', 'next_due')")
	assert.Empty(t, worker.try("SELECT next_due('mine')"))
	assert.Equal(t, denied, worker.try("SELECT next_due('theirs')"))
	assert.Equal(t, []string{"false"}, w.owner.texts("SELECT has_function_privilege($1::name, 'next_due'::regproc, 'EXECUTE')::text", producer.name))
}

func TestARestoreBringsBackJobsClaimsKeysAndGrants(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	worker, claim := w.role("worker", "producer"), w.claims["mine"]
	dump, restored := filepath.Join(t.TempDir(), "dump"), testdb.EmptyURL(t)
	run := func(program string, args ...string) {
		out, err := exec.CommandContext(t.Context(), testdb.Server(t).Bin(program), args...).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	run("pg_dump", "--format=custom", "--schema=fenceq", "--file="+dump, w.admin.url)
	begin := claim.Replace("SELECT idempotency_key FROM fenceq.begin_delivery($job, $epoch)")
	key := worker.texts(begin)
	run("pg_restore", "--exit-on-error", "--dbname="+restored, dump)

	s := session{t, worker.name, restored, testdb.Connect(t, restored)}
	s.do("SET ROLE " + worker.name)
	assert.Equal(t, key, s.texts(begin))
	assert.Equal(t, []string{"3"}, s.texts(enqueueMine+"::text"))
	assert.Equal(t, denied, s.try(enqueueTheirs))
}

func TestTheRuntimeNeedsWorkerAccessAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.owner.do(w.claims["mine"].Replace("SELECT expire_lease($job)"))
	kind := jobs.Define[string]("k", jobs.Queue("mine"))
	require.NoError(t, jobs.Run(t.Context(), testdb.Open(t, w.role("worker").url), jobs.Config{UntilEmpty: true},
		kind.Handle(func(context.Context, *jobs.Job[string]) error { return nil })))
	assert.Equal(t, []string{"done"}, w.owner.texts(w.claims["mine"].Replace("SELECT state FROM jobs WHERE id = $job")))
}

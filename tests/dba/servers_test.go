package dba

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func start(t *testing.T, settings map[string]string) *localpg.Server {
	server, err := localpg.Start(t.Context(), localpg.Options{Settings: settings})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	return server
}

func TestAnEnqueueCanBePreparedWithNotifyOff(t *testing.T) {
	t.Parallel()
	s := open(t, start(t, map[string]string{"max_prepared_transactions": "2"}).URL())
	s.fenceq("migrate")
	prepare := func(first string) error {
		s.exec("SELECT fenceq.claim_jobs('idle', 'mail', kinds => '{other}')")
		_, err := testdb.Connect(t, s.url).Exec(t.Context(),
			"BEGIN; "+first+"; SELECT fenceq.enqueue_job('k', queue => 'mail'); PREPARE TRANSACTION 'x'")
		if err == nil {
			s.exec("COMMIT PREPARED 'x'")
		}
		return err
	}
	require.ErrorContains(t, prepare(""), "NOTIFY")
	require.NoError(t, prepare("SET LOCAL fenceq.notify = off"))
	for _, scope := range []string{"ROLE CURRENT_USER", "DATABASE postgres"} {
		s.exec("ALTER " + scope + " SET fenceq.notify = off")
		require.NoError(t, prepare(""), scope)
		s.exec("ALTER " + scope + " RESET ALL")
	}
	assert.Len(t, s.column("SELECT kind FROM fenceq.claim_jobs('w', 'mail')"), 3)
}

func TestAMoveByLogicalReplication(t *testing.T) {
	t.Parallel()
	old := open(t, start(t, map[string]string{"wal_level": "logical", "max_wal_senders": "10"}).URL())
	s := open(t, start(t, map[string]string{"wal_retrieve_retry_interval": "10ms"}).URL())
	old.fenceq("migrate")
	old.exec("CREATE ROLE mailer", "SELECT fenceq.grant_access('mailer', a) FROM unnest('{producer,worker}'::text[]) a",
		"SELECT fenceq.set_queue_limits('mail', ordered => true)", "SELECT fenceq.enqueue_job('k')")
	key := old.key("1")

	s.exec("CREATE ROLE first", "CREATE ROLE mailer")
	s.psql(old.dump("--schema-only"))
	old.exec("CREATE PUBLICATION move FOR ALL TABLES")
	s.exec("CREATE SUBSCRIPTION move CONNECTION '" + old.url + "' PUBLICATION move")
	old.deliver()
	testdb.Eventually(t, "the copy", func() bool {
		return testdb.Get[bool](t, s.pool, `SELECT EXISTS (SELECT FROM fenceq.ended_job)
			AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r'))`)
	})
	s.exec("DROP SUBSCRIPTION move")

	s.finds("sequence_behind")
	assert.Contains(t, s.fenceq("migrate"), "repaired sequence_behind: Sequence fenceq.job_id_seq")
	s.finds()
	assert.Equal(t, key, s.key("1"))
	s.as("mailer").deliver()
	assert.Equal(t, []string{"1", "2", "3"}, s.column("SELECT id::text FROM fenceq.jobs ORDER BY 1"))
}

// CI upgrades from the oldest version to each. Elsewhere both servers have the same version.
// The test is not parallel, because it changes the environment.
func TestPgUpgrade(t *testing.T) {
	next := start(t, nil)
	testdb.Server(t)
	t.Setenv("FENCEQ_PG_BIN", cmp.Or(os.Getenv("FENCEQ_TEST_OLD_PG_BIN"), filepath.Dir(next.Bin("initdb"))))
	first := start(t, nil)
	old := open(t, first.URL())
	old.fenceq("migrate")
	old.exec("CREATE ROLE mailer", "SELECT fenceq.grant_access('mailer', a) FROM unnest('{producer,worker}'::text[]) a",
		"SELECT fenceq.enqueue_job('k') FROM generate_series(1, 2)")
	old.deliver()
	key := old.key("1")
	claim := old.column("SELECT job_id || ', ' || epoch FROM fenceq.claim_job('w', lease => '1 h', job_id => 2)")[0]
	old.pool.Close()
	first.Shutdown()
	next.Shutdown()

	command := func(program string, args ...string) {
		cmd := next.Command(program, args...)
		cmd.Dir = next.Dir()
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	// pg_upgrade signs in through a socket in the server's folder, and needs checksums alike on both sides.
	for _, server := range []*localpg.Server{first, next} {
		require.NoError(t, os.WriteFile(filepath.Join(server.DataDir(), "pg_hba.conf"),
			[]byte("local all all trust\nhost all all 127.0.0.1/32 md5\n"), 0o600))
		_ = server.Command(server.Bin("pg_checksums"), "--disable", "--no-sync", server.DataDir()).Run() // fails if they are off
	}
	command(next.Bin("pg_upgrade"), "--link", "-U", old.pool.Config().ConnConfig.User,
		"-b", filepath.Dir(first.Bin("initdb")), "-d", first.DataDir(), "-D", next.DataDir(),
		"-p", strconv.Itoa(first.Port()), "-P", strconv.Itoa(next.Port()))
	require.NoError(t, next.Restart(t.Context()))

	s := open(t, first.URL()+"&port="+strconv.Itoa(next.Port()))
	s.finds()
	assert.Equal(t, key, s.key("1"))
	s.as("mailer").exec("SELECT fenceq.finish_job(" + claim + ")")
	s.as("mailer").deliver()
}

// Package access tests least privilege, in a schema that an ordinary role owns.
package access

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/schema"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const denied = "42501"

var accesses = []string{"producer", "worker", "monitor", "reader", "operator"}

// A session is one role's own connection.
type session struct {
	t         *testing.T
	name, url string
	*pgx.Conn
}

// A world has the queues mine and theirs. Each has a schedule and one job, which
// is running its second attempt and has a secret in every payload column. A worker reports both.
type world struct {
	admin, owner session
	claims       map[string]*strings.Replacer // fills in $queue, $job, $epoch and $revision
}

func newWorld(t *testing.T) world {
	url := testdb.EmptyURL(t)
	w := world{admin: session{t, "", url, testdb.Connect(t, url)}, claims: map[string]*strings.Replacer{}}
	w.owner = w.role()
	w.admin.do("CREATE SCHEMA fenceq AUTHORIZATION " + w.owner.name)
	require.NoError(t, schema.Migrate(t.Context(), testdb.Open(t, w.owner.url)))
	for _, queue := range []string{"mine", "theirs"} {
		w.owner.do(strings.ReplaceAll(`
			SELECT set_schedule($queue, 'k', every => '1 h', args => '"secret"', queue => $queue);
			SELECT enqueue_job('k', '"secret"', $queue, unique_key => 'secret' || $queue, metadata => '{"a": "secret"}', concurrency_key => 'secret');
			SELECT checkpoint_job(job_id, epoch, '"secret"'), save_step(job_id, epoch, 'first', '"secret"'),
			       send_signal(job_id, 'go', '"secret"', 'secret'), fail_job(job_id, epoch, 'secret', '0')
			FROM claim_job('w', $queue)`,
			"$queue", "'"+queue+"'"))
		var job, epoch, revision int64
		require.NoError(t, w.owner.QueryRow(t.Context(),
			"SELECT job_id, epoch, revision FROM claim_job('w', $1, '1 h'), due_schedules('1 day') WHERE name = $1", queue).Scan(&job, &epoch, &revision))
		w.claims[queue] = strings.NewReplacer("$queue", "'"+queue+"'", "$job", fmt.Sprint(job), "$epoch", fmt.Sprint(epoch), "$revision", fmt.Sprint(revision))
	}
	w.owner.do("SELECT report_worker('w', '{mine,theirs}'), report_worker('other', '{theirs}')")
	return w
}

// role makes a role with these kinds of access to the queue mine.
func (w world) role(accesses ...string) session {
	t := w.admin.t
	name, url := testdb.Role(t, w.admin.url)
	s := session{t, name, url, testdb.Connect(t, url)}
	s.do("SET search_path = fenceq, public")
	for _, access := range accesses {
		w.owner.do("SELECT grant_access($1::text::regrole, $2, '{mine}')", name, access)
	}
	return s
}

func (s session) do(sql string, args ...any) {
	s.t.Helper()
	_, err := s.Exec(s.t.Context(), sql, args...)
	require.NoError(s.t, err, sql)
}

// try returns the statement's SQLSTATE, or "", and undoes it.
func (s session) try(sql string) string {
	s.t.Helper()
	s.do("BEGIN")
	defer s.do("ROLLBACK")
	_, err := s.Exec(s.t.Context(), sql)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	require.NoError(s.t, err)
	return ""
}

func (s session) texts(sql string, args ...any) []string {
	s.t.Helper()
	rows, _ := s.Query(s.t.Context(), sql, args...)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(s.t, err, sql)
	return texts
}

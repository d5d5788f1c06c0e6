package operate_test

import (
	"os"
	"os/user"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func (s site) with(env ...string) site {
	s.env = env
	return s
}

func TestEveryChangeNamesItsUserBehindPgBouncer(t *testing.T) {
	s := newSite(t, enqueue(4, "'k'"), start(1), hold(2), fail(3)).with("FENCEQ_ACTOR=ana")
	s.url = testdb.PgBouncer(t, s.url, "default_pool_size = 1")
	for _, line := range []string{
		"expire 1", "resolve 2 --delivered", "dismiss 3", "retry 3", "move 4 --priority 1", "cancel 4", "delete 4",
		"pause default", "resume default", "limits default --max-running 1", "retention default --done 1h",
		"schedules set s k --every 1h", "schedules run s", "schedules pause s", "schedules resume s", "schedules delete s",
	} {
		s.says(0, line)
		assert.Equal(t, "ana", s.column("SELECT string_agg(coalesce(actor, 'nobody'), ' ') FROM fenceq.operator_actions"), line)
		s.exec("DELETE FROM fenceq.action_record")
	}

	// The next client gets the same backend.
	_, err := testdb.Connect(t, s.url).PgConn().Exec(t.Context(), "SELECT fenceq.pause_queue('default')").ReadAll()
	require.NoError(t, err)
	assert.Equal(t, "NULL", s.column("SELECT actor FROM fenceq.operator_actions"))
}

func TestTheActorIsTheSystemsUserUnlessTheEnvironmentKnowsBetter(t *testing.T) {
	s := newSite(t)
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	s.with("FENCEQ_ACTOR=", "SUDO_USER=").says(0, "pause q")
	s.with("FENCEQ_ACTOR=", "SUDO_USER=bo").says(0, "resume q")
	s.with("FENCEQ_ACTOR=o'neil\x1b[2J\xff", "SUDO_USER=bo").says(0, "pause q")
	assert.Equal(t, name+" bo o'neil\x1b[2J?", s.column("SELECT coalesce(actor, '') FROM fenceq.operator_actions ORDER BY at"))
	s.says(0, "actions", `o'neil\x1b[2J? (role `)
}

func TestActionsListsTheRecordNewestFirst(t *testing.T) {
	s := newSite(t, enqueue(1, "'k', queue => 'mail'")).with("FENCEQ_ACTOR=ana")
	s.says(0, "actions", "no action is on record")
	assert.Equal(t, "[]\n", s.says(0, "actions --json"))
	s.says(0, "move 1 --priority 5")
	s.exec("SELECT fenceq.pause_queue('other')")
	s.says(0, "cancel 1")
	s.says(0, "delete 1")

	listed := func(flags string) (names []string) {
		for _, a := range decode[[]struct{ Action string }](s, 0, "actions "+flags) {
			names = append(names, a.Action)
		}
		return names
	}
	assert.Equal(t, []string{"delete_job", "cancel_job", "pause_queue", "update_job"}, listed(""))
	assert.Equal(t, []string{"pause_queue"}, listed("--queue other"))
	assert.Equal(t, []string{"delete_job", "cancel_job"}, listed("--job 1 -n 2"))
	s.says(0, "actions -n 3", "there are earlier ones")
	text := s.says(0, "actions -n 4")
	assert.NotContains(t, text, "earlier")
	assert.Regexp(t, `ana \(role \w+\) +update_job +mail +1 +{"priority": 5}`, text)
	assert.Regexp(t, `  role \w+ +pause_queue +other`, text)
	s.says(1, "show 1", "job 1 is unknown: ana (role ", ") erased it at 20")

	s.says(2, "actions --job x", "not a job id")
	s.says(2, "actions --queue=", "queue must not be empty")
	s.says(2, "actions -n 0", "--limit")
	s.says(2, "actions --job 1 --queue mail")

	role, url := testdb.Role(t, s.url)
	s.says(0, "grant "+role+" monitor --queue other")
	s.url = url
	assert.Equal(t, []string{"pause_queue"}, listed(""))
	s.says(1, "actions --queue mail", "has no", "access to queue 'mail'")
}

func TestShowGivesADeliverysKeyAndWhoDidWhat(t *testing.T) {
	s := newSite(t, enqueue(2, "'k'"), start(1)).with("FENCEQ_ACTOR=ana")
	key := s.column("SELECT (fenceq.begin_delivery(id, epoch)).idempotency_key FROM fenceq.live_job WHERE id = 1")
	s.says(0, "expire 1")
	s.exec(hold(1))
	assert.Regexp(t, "idempotency key +"+key, s.says(0, "show 1"))
	s.says(0, "show 1 --json", `"idempotency_key":"`+key+`"`)
	s.says(0, "show 2 --json", `"idempotency_key":null`, `"actions":[]`)

	s.with("FENCEQ_ACTOR=bo").says(0, "resolve 1 --delivered")
	text := s.says(0, "show 1", "an operator ended it")
	assert.Regexp(t, `ana \(role \w+\) +expire_lease\n.*bo \(role \w+\) +resolve_delivery +{"delivered": true}`, text)
	s.says(0, "show 1 --json", `"action":"expire_lease","actor":"ana"`)
}

package sweep

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

// With sequential scans turned off, one that cannot be avoided looks dear enough to share among
// processes. Starting them takes many milliseconds, and shows in no count of pages.
func TestNoCallPlansToStartParallelWorkers(t *testing.T) {
	s := newSite(t, testdb.URL(t), nil)
	parallel := false
	config := s.conn.Config()
	config.OnNotice = func(_ *pgconn.PgConn, plan *pgconn.Notice) {
		parallel = parallel || strings.Contains(plan.Detail, "{GATHER")
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(context.Background())
	testdb.Exec(t, conn, "SET search_path = fenceq; SET client_min_messages = log; SET debug_pretty_print = off; SET debug_print_plan = on")
	testdb.Exec(t, conn, "ANALYZE")
	for _, c := range calls {
		parallel = false
		testdb.Exec(t, conn, "BEGIN; "+s.subjects.Replace(c.query)+"; ROLLBACK")
		assert.False(t, parallel && c.name != "repair", c.name) // which reads whole tables, and seldom runs
	}
}
